"""A launch: first the Job that will end the cluster on time, then what it owns, then the wait for the pods."""

import math
import time
from collections import Counter
from datetime import UTC, datetime

import httpx

from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.lease import Lease
from nighttrain.cluster.plan import ClusterPlan
from nighttrain.cluster.providers.kuberay import diagnosis, manifest
from nighttrain.cluster.providers.kuberay.api import Kubernetes, Object, Refused
from nighttrain.cluster.providers.kuberay.diagnosis import Cause, Problem, Snapshot
from nighttrain.cluster.providers.kuberay.losses import losses_of, watch_for_losses
from nighttrain.cluster.providers.readiness import missing_nodes
from nighttrain.cluster.providers.state import ClusterState
from nighttrain.common.redaction import keep_secret
from nighttrain.errors import InfrastructureError

POLL_S = 2.0
TIMER_START_S = 60.0
SILENT_SERVER_S = 120.0
MOST_CRASHES = 2  # in a group, and one more for each further pod. So few may be bad luck
PATIENCE_S: dict[Cause, float] = {
    "invalid": 0,
    "refused": 30,  # the last cluster's pods may still count against a quota
    "image": 60,  # the kubelet has tried three times by then
    "operator": 120,
    "mount": 300,  # a disk may have to be detached from another node
    "scaling up": math.inf,
}


def jobs_api(kubernetes: Kubernetes, cluster_id: str, cluster: Object, python: str) -> JobsApi:
    """From a pod, straight to the head. From elsewhere through the API server, which keeps Authorization for itself."""
    keep_secret(token := ClusterState(cluster_id).token_file.read_text())
    status, port = cluster.get("status", {}), manifest.dashboard_port(cluster["spec"]["headGroupSpec"])
    if kubernetes.login.kubeconfig:
        client = kubernetes.client_at(
            kubernetes.path("services", f"{manifest.cluster_name(cluster_id)}-head-svc:{port}", "proxy")
        )
    elif host := status.get("head", {}).get("serviceIP"):
        port = int(status.get("endpoints", {}).get("dashboard", port))
        client = httpx.Client(base_url=httpx.URL(scheme="http", host=host, port=port), trust_env=False)
    else:
        raise InfrastructureError("KubeRay has not given the head an address")
    return JobsApi(str(client.base_url).rstrip("/"), {"X-Ray-Authorization": f"Bearer {token}"}, python, client=client)


class Launch:
    def __init__(self, lease: Lease, plan: ClusterPlan, timeout_s: float) -> None:
        self._lease, self._plan, self._timeout_s, self._id = lease, plan, timeout_s, lease.cluster_id
        self._started, self._queued_s = time.monotonic(), 0.0
        self._kubernetes = Kubernetes.of(lease)
        self._first_seen: dict[tuple[Cause, str], float] = {}

    def run(self) -> JobsApi:
        try:
            self._create()
        except Refused as error:  # the dry run passed, so something has changed since, or a quota is used up
            raise InfrastructureError(f"Kubernetes refused the cluster: {error}") from None
        api = self._await_nodes()
        if (unused_s := int(self._plan.queue_s - self._queued_s)) > 0:
            deadline = {"spec": {"activeDeadlineSeconds": max(1, self._lifetime_s - unused_s)}}
            self._kubernetes.patch("jobs", manifest.cluster_name(self._id), deadline)
        return api

    def _create(self) -> None:
        kubernetes, plan, state = self._kubernetes, self._plan, ClusterState(self._id)
        assert plan.file, "only an attached cluster has no file"
        state.create()
        keep_secret(token := state.token_file.read_text())
        self._lifetime_s = math.ceil((self._lease.expires_at - datetime.now(UTC)).total_seconds())
        job = kubernetes.create("jobs", manifest.expiry_job(self._id, self._lifetime_s))
        self._await_timer()
        watch_for_losses(kubernetes, self._id)
        kubernetes.create("secrets", manifest.owned_by(job, manifest.token_secret(self._id, token)))
        for config_map in manifest.config_maps(self._id, plan.file):
            kubernetes.create("configmaps", manifest.owned_by(job, config_map))
        cluster = manifest.ray_cluster(self._id, plan.file, plan.layout, plan.options)
        kubernetes.create("rayclusters", manifest.owned_by(job, cluster))

    def _await_timer(self) -> None:
        while not any(job["status"].get("startTime") for job in self._kubernetes.labelled("jobs", self._id)):
            if time.monotonic() - self._started > min(TIMER_START_S, self._timeout_s):
                raise InfrastructureError(
                    "Kubernetes has not started the Job that would end the cluster on time, so none was launched. "
                    "If a queue holds every Job in this namespace, exempt those with the label nighttrain/cluster"
                )
            time.sleep(POLL_S / 10)

    def _await_nodes(self) -> JobsApi:
        last_answer = time.monotonic()
        missing, found = "the API server did not answer", list[Problem]()
        while True:
            try:
                seen = diagnosis.look(self._kubernetes, self._id)
                found = diagnosis.problems(self._kubernetes, self._id, seen) if seen else []
            except InfrastructureError:
                if time.monotonic() - last_answer > SILENT_SERVER_S:
                    raise
            else:
                if seen is None:
                    raise diagnosis.deleted(self._id)
                if seen.is_queued:
                    self._plan.on_queued(waited_s := time.monotonic() - last_answer)
                    self._queued_s += waited_s
                last_answer = time.monotonic()
                api, missing = self._missing(seen)
                if api and not missing:
                    return api
                self._raise_if_hopeless(found, seen)
            if time.monotonic() - self._started > self._timeout_s + min(self._queued_s, self._plan.queue_s):
                reasons = "; ".join([missing, *(problem.text for problem in found)])
                waited_s = time.monotonic() - self._started
                raise InfrastructureError(f"the cluster was not up within {waited_s:.0f} s: {reasons}")
            time.sleep(POLL_S)

    def _missing(self, seen: Snapshot) -> tuple[JobsApi | None, str]:
        if seen.is_queued:
            queue = seen.cluster["metadata"]["labels"].get(manifest.QUEUE_LABEL, "of its namespace")
            return None, f"it has waited {self._queued_s:.0f} s in the queue {queue} (deadlines.queue_s)"
        if not seen.has_head:
            return None, "the head's pod is not ready"
        try:
            api = jobs_api(self._kubernetes, self._id, seen.cluster, self._plan.settings.python)
        except InfrastructureError as error:
            return None, str(error)
        return api, missing_nodes(api, self._plan.layout)

    def _raise_if_hopeless(self, found: list[Problem], seen: Snapshot) -> None:
        now, patience_s = time.monotonic(), PATIENCE_S | {"unschedulable": self._plan.options.capacity_wait_s}
        self._first_seen = {
            (one.cause, one.subject): self._first_seen.get((one.cause, one.subject), now) for one in found
        }
        for problem in found:
            if now - self._first_seen[problem.cause, problem.subject] >= patience_s[problem.cause]:
                raise InfrastructureError(problem.text)
        losses = [loss for loss in losses_of(self._id) if loss.container]  # an eviction is no crash
        sizes = Counter(map(diagnosis.group_of, seen.pods))
        for group, times in Counter(loss.group for loss in losses).items():
            if times > MOST_CRASHES + max(sizes[group] - 1, 0):
                last = [loss for loss in losses if loss.group == group][-1]
                log = f". Its log ends:\n{last.log_end.strip()}" if last.log_end.strip() else ""
                raise InfrastructureError(f"pods are in a crash loop: {last.text}{log}")
