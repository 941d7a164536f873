"""Getting a run its cluster."""

import time

from nighttrain.cluster.guard import start_guard
from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.lease import Lease, our_leases
from nighttrain.cluster.plan import ClusterPlan
from nighttrain.cluster.providers import provider_named
from nighttrain.cluster.teardown import end, leases_of
from nighttrain.errors import InfrastructureError, InputError, NighttrainError
from nighttrain.storage import Location


def ensure_cluster(
    run_id: str, plan: ClusterPlan, storage: Location, *, timeout_s: float, lifetime_s: float
) -> JobsApi:
    """Finds the run's cluster, or replaces whatever is left of it with a new one."""
    refuse_if_running(run_id, None)
    deadline, provider = time.monotonic() + timeout_s, provider_named(plan.settings.provider)
    for lease in leases_of(run_id):
        if not lease.is_orphaned() and (api := provider.connect(lease, timeout_s)):
            return api
        end(lease)
    if (timeout_s := deadline - time.monotonic()) <= 0:
        raise InfrastructureError("the Ray head does not answer, and the deadline leaves no time for a new cluster")
    held = (lease for lease in our_leases() if lease.run_id == run_id and lease.is_ours and lease.storage == storage)
    lease = next(held, Lease(run_id=run_id, storage=storage))
    lease = lease.add_cluster(plan.settings.provider, lifetime_s, plan.place)
    try:
        if not provider.rehearses:
            start_guard(lease)
        return provider.launch(lease, plan, timeout_s)
    except BaseException as error:
        try:
            end(lease)  # or the next try would take half a cluster for a whole one
        except NighttrainError as leak:
            error.add_note(str(leak))  # the lease remains, and the run's teardown tries again
        if isinstance(error, InfrastructureError) and time.monotonic() > deadline + plan.queue_s:
            error.args = (f"the deadline has passed: {error}",)
        raise


def refuse_if_running(run_id: str, storage: Location | None) -> None:
    for lease in leases_of(run_id, storage):
        if not (lease.is_ours or lease.is_orphaned()):
            raise InputError(
                f"run {run_id} is still going, as process {lease.owner.pid} on {lease.owner.host}. "
                "Wait for it to end, or cancel it."
            )


def why_nodes_are_missing(run_id: str) -> str:
    return "".join(provider_named(lease.provider).why_nodes_are_missing(lease) for lease in leases_of(run_id))


def lost_nodes(run_id: str) -> list[str]:
    return [loss for lease in leases_of(run_id) for loss in provider_named(lease.provider).lost_nodes(lease)]


def observe_cluster(run_id: str) -> dict[str, str]:
    return {
        key: one for lease in leases_of(run_id) for key, one in provider_named(lease.provider).observe(lease).items()
    }
