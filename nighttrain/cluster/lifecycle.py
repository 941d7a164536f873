"""Getting a run its cluster, and making sure that none outlives its run."""

from typing import Protocol

from nighttrain.cluster.jobs_api import JobsApi
from nighttrain.cluster.lease import Lease, our_leases
from nighttrain.cluster.local.provider import LocalProvider
from nighttrain.cluster.model import Layout
from nighttrain.storage import Location


class Provider(Protocol):
    def launch(self, lease: Lease, layout: Layout, timeout_s: float) -> JobsApi:
        """Returns once each group has its minimum of nodes."""

    def status(self, lease: Lease) -> JobsApi | None:
        """The way in, if the cluster is up."""

    def terminate(self, lease: Lease) -> None:
        """Works on a cluster in any state, and raises if something is left."""

    def list(self, lease: Lease) -> list[str]:
        """The nodes that exist."""


PROVIDERS: dict[str, Provider] = {"local": LocalProvider()}


def ensure_cluster(
    run_id: str, provider: str, layout: Layout, storage: Location, *, timeout_s: float, lifetime_s: float
) -> JobsApi:
    """Finds the run's cluster, or replaces whatever is left of it with a new one."""
    for lease in _leases_of(run_id, None):
        if not lease.is_orphaned() and (api := PROVIDERS[lease.provider].status(lease)):
            return api
        end(lease)
    lease = Lease.take(run_id, provider, storage, lifetime_s)
    try:
        return PROVIDERS[provider].launch(lease, layout, timeout_s)
    except BaseException:
        end(lease)  # or the next try would take half a cluster for a whole one
        raise


def tear_down(run_id: str, storage: Location) -> None:
    # The local copy comes first, so that unreachable storage cannot delay the teardown.
    for lease in _leases_of(run_id, None) or _leases_of(run_id, storage):
        end(lease)


def reap(storage: Location | None = None) -> list[Lease]:
    """Ends the clusters whose owner has died or whose lease has expired."""
    orphans = [lease for lease in our_leases(storage) if lease.is_orphaned()]
    for lease in orphans:
        end(lease)
    return orphans


def end(lease: Lease) -> None:
    PROVIDERS[lease.provider].terminate(lease)
    lease.release()


def _leases_of(run_id: str, storage: Location | None) -> list[Lease]:
    return [lease for lease in our_leases(storage) if lease.run_id == run_id]
