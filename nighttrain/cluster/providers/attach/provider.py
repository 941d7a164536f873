from datetime import UTC, datetime

from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.lease import Lease
from nighttrain.cluster.plan import ClusterPlan
from nighttrain.cluster.providers import Provider
from nighttrain.cluster.providers.attach.access import headers
from nighttrain.cluster.providers.attach.planning import plan_attached
from nighttrain.cluster.providers.readiness import is_reachable, wait_for_nodes
from nighttrain.cluster.settings import ClusterSettings
from nighttrain.errors import InfrastructureError

STOP_TIMEOUT_S = 20
RECONNECT_S = 60


def require_address(settings: ClusterSettings) -> None:
    if settings.address is None:
        raise ValueError("cluster.provider is attach, so set cluster.address, such as http://head:8265")


def launch(lease: Lease, plan: ClusterPlan, timeout_s: float) -> JobsApi:
    api = _api(lease)
    wait_for_nodes(api, plan.layout, timeout_s)
    return api


def connect(lease: Lease, timeout_s: float) -> JobsApi | None:
    """A head that does not answer is not ours to replace, but a tunnel to it may come back."""
    api = _api(lease)
    is_reachable(api, min(timeout_s, RECONNECT_S))
    return api


def terminate(lease: Lease) -> None:
    if datetime.now(UTC) > lease.expires_at and not list_nodes(lease):
        return  # every job ends itself at its deadline, so a cluster that has gone needs no answer
    _api(lease).stop_all(STOP_TIMEOUT_S)


def list_nodes(lease: Lease) -> list[str]:
    try:
        return [node["node_id"] for node in _api(lease).live_nodes()]
    except InfrastructureError:
        return []


def _api(lease: Lease) -> JobsApi:
    place = lease.place
    prefix = f"nighttrain-{lease.cluster_id}-"
    return JobsApi(place["address"], headers(), python=place["python"], prefix=prefix, renew_headers=headers)


ATTACH = Provider(
    plan_attached,
    launch,
    connect,
    terminate,
    list_nodes,
    check_settings=require_address,
    shared_hardware=lambda settings: settings.address,
)
