from datetime import UTC, datetime

from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.lease import Lease
from nighttrain.cluster.plan import ClusterPlan
from nighttrain.cluster.providers.attach.access import headers
from nighttrain.cluster.providers.readiness import answers, wait_for_nodes
from nighttrain.errors import InfrastructureError

STOP_TIMEOUT_S = 20
RECONNECT_S = 60


class AttachProvider:
    def launch(self, lease: Lease, plan: ClusterPlan, timeout_s: float) -> JobsApi:
        wait_for_nodes(api := _api(lease), plan.layout, timeout_s)
        return api

    def status(self, lease: Lease, timeout_s: float) -> JobsApi | None:
        """A head that does not answer is not ours to replace, but a tunnel to it may come back."""
        answers(api := _api(lease), min(timeout_s, RECONNECT_S))
        return api

    def terminate(self, lease: Lease) -> None:
        if datetime.now(UTC) > lease.expires_at and not self.list(lease):
            return  # every job ends itself at its deadline, so a cluster that has gone needs no answer
        _api(lease).stop_all(STOP_TIMEOUT_S)

    def list(self, lease: Lease) -> list[str]:
        try:
            return [node["node_id"] for node in _api(lease).live_nodes()]
        except InfrastructureError:
            return []


def _api(lease: Lease) -> JobsApi:
    place = lease.place
    return JobsApi(place["address"], headers(), python=place["python"], prefix=f"nighttrain-{lease.cluster_id}-")
