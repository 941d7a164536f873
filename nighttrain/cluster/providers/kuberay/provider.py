"""Launches, finds and ends clusters on Kubernetes."""

import contextlib
import time
from datetime import UTC, datetime

from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.lease import Lease
from nighttrain.cluster.plan import ClusterPlan
from nighttrain.cluster.providers import Provider
from nighttrain.cluster.providers.kuberay import diagnosis
from nighttrain.cluster.providers.kuberay.api import Kubernetes, name_of
from nighttrain.cluster.providers.kuberay.launch import Launch, jobs_api
from nighttrain.cluster.providers.kuberay.losses import losses_of, watch_for_losses
from nighttrain.cluster.providers.kuberay.planning import plan_launch
from nighttrain.cluster.providers.readiness import is_reachable
from nighttrain.cluster.providers.state import ClusterState
from nighttrain.errors import InfrastructureError, NighttrainError

RECONNECT_S = 60.0
TERMINATION_S = 120.0
POLL_S = 1.0
EXPIRY_MARGIN_S = 3600


class _StillThere(InfrastructureError):
    """Kubernetes answers, and still lists something of the cluster."""


def launch(lease: Lease, plan: ClusterPlan, timeout_s: float) -> JobsApi:
    return Launch(lease, plan, timeout_s).run()


def connect(lease: Lease, timeout_s: float) -> JobsApi | None:
    """None has the cluster replaced, so an API server that is silent is an error."""
    if not ClusterState(lease.cluster_id).token_file.exists():
        return None
    kubernetes = Kubernetes.of(lease)
    seen = diagnosis.look(kubernetes, lease.cluster_id)
    if seen is None or not seen.pods or seen.cluster["spec"].get("suspend"):
        return None
    watch_for_losses(kubernetes, lease.cluster_id)
    api = jobs_api(kubernetes, lease.cluster_id, seen.cluster, lease.place["python"])
    return api if is_reachable(api, min(timeout_s, RECONNECT_S)) else None


def terminate(lease: Lease) -> None:
    try:
        _delete(Kubernetes.of(lease), lease.cluster_id)
    except _StillThere:
        raise
    except NighttrainError:
        # Long after its expiry Kubernetes has ended it, so a lost login or a deleted namespace keeps no lease for ever.
        if (datetime.now(UTC) - lease.expires_at).total_seconds() < EXPIRY_MARGIN_S:
            raise
    finally:
        ClusterState(lease.cluster_id).remove()


def _delete(kubernetes: Kubernetes, cluster_id: str) -> None:
    """Only what has the lease's own label. The rest goes with its owner."""
    deadline = time.monotonic() + TERMINATION_S
    while True:
        # The Job goes last, so that it still ends a cluster that we fail to delete.
        left = {resource: kubernetes.labelled(resource, cluster_id) for resource in ("rayclusters", "jobs", "pods")}
        for resource in ("rayclusters", "jobs"):
            for found in left[resource]:
                kubernetes.delete(resource, found)
        names = [f"{resource}/{name_of(one)}" for resource, found in left.items() for one in found]
        if not names:
            return
        if time.monotonic() > deadline:
            raise _StillThere(
                f"the namespace {kubernetes.namespace} still has {', '.join(names[:10])}, "
                f"{TERMINATION_S:g} s after their deletion"
            )
        time.sleep(POLL_S)


def list_nodes(lease: Lease) -> list[str]:
    """A cluster that waits in a queue has no pod yet, and is listed by its own name."""
    kubernetes = Kubernetes.of(lease)
    found = kubernetes.labelled("pods", lease.cluster_id) or kubernetes.labelled("rayclusters", lease.cluster_id)
    return [name_of(one) for one in found]


def why_nodes_are_missing(lease: Lease) -> str:
    with contextlib.suppress(NighttrainError):
        kubernetes = Kubernetes.of(lease)
        if (seen := diagnosis.look(kubernetes, lease.cluster_id)) is None:
            return f"In Kubernetes, {diagnosis.deleted(lease.cluster_id)}"
        if seen.cluster["spec"].get("suspend"):
            return "The RayCluster has been suspended, as when its queue preempts it"
        if found := diagnosis.problems(kubernetes, lease.cluster_id, seen):
            return f"In Kubernetes, {'; '.join(problem.text for problem in found)}"
    return ""


def lost_nodes(lease: Lease) -> list[str]:
    return [f"In Kubernetes, {loss.text.rstrip('. ')}." for loss in losses_of(lease.cluster_id)]


def observe(lease: Lease) -> dict[str, str]:
    """A tag such as `latest` can be another image each night."""
    facts = {}
    for pod in Kubernetes.of(lease).labelled("pods", lease.cluster_id):
        for container in pod["status"].get("containerStatuses", []):
            if container["name"] == pod["spec"]["containers"][0]["name"] and container.get("imageID"):
                facts[f"image of {diagnosis.group_of(pod)}"] = container["imageID"]
    return facts


KUBERAY = Provider(
    plan_launch, launch, connect, terminate, list_nodes, why_nodes_are_missing, observe, lost_nodes=lost_nodes
)
