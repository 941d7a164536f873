"""Ending clusters, from their leases."""

from typing import NamedTuple

from nighttrain.cluster.lease import Lease, cluster_leases
from nighttrain.cluster.providers import provider_named
from nighttrain.errors import InfrastructureError, NighttrainError
from nighttrain.storage import Location


class ReapResult(NamedTuple):
    removed: list[Lease]
    failures: list[str]


def leases_of(run_id: str, storage: Location | None = None) -> list[Lease]:
    return [lease for lease in cluster_leases(storage) if lease.run_id == run_id]


def tear_down(run_id: str, storage: Location) -> None:
    # The local copy comes first, so that unreachable storage cannot delay the teardown.
    for lease in leases_of(run_id) or leases_of(run_id, storage):
        if lease.is_ours or lease.is_orphaned():
            end(lease)


def reap(storage: Location | None = None) -> ReapResult:
    """Ends the clusters whose owner has died or whose lease has expired. One that will not go spares no other."""
    result = ReapResult([], [])
    for lease in filter(Lease.is_orphaned, cluster_leases(storage)):
        try:
            end(lease)
            result.removed.append(lease)
        except NighttrainError as error:
            result.failures.append(str(error))
    return result


def end(lease: Lease) -> None:
    try:
        provider_named(lease.provider).terminate(lease)
    except NighttrainError as error:
        raise InfrastructureError(
            f"cluster {lease.cluster_id} of run {lease.run_id} was not removed: {str(error).rstrip('.')}. "
            "To try again, run: nighttrain cluster reap"
        ) from error
    lease.release_cluster()
