import time
from datetime import UTC, datetime

from nighttrain.cluster.attach.access import headers
from nighttrain.cluster.jobs_api import JobsApi
from nighttrain.cluster.lease import Lease
from nighttrain.cluster.order import Order
from nighttrain.cluster.readiness import missing_nodes
from nighttrain.errors import InfrastructureError

STOP_TIMEOUT_S = 20
RECONNECT_S = 60


class AttachProvider:
    def launch(self, lease: Lease, order: Order, timeout_s: float) -> JobsApi:
        api, deadline = _api(lease), time.monotonic() + timeout_s
        while missing := missing_nodes(api, order.layout):
            if time.monotonic() > deadline:
                raise InfrastructureError(f"the cluster was not ready within {timeout_s:g} s: {missing}")
            time.sleep(2)
        return api

    def status(self, lease: Lease) -> JobsApi | None:
        """A head that does not answer is not ours to replace, but a tunnel to it may come back."""
        deadline = time.monotonic() + RECONNECT_S
        while not self.list(lease) and time.monotonic() < deadline:
            time.sleep(2)
        return _api(lease)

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
