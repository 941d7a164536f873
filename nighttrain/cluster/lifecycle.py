"""Getting a run its cluster, and making sure that none outlives its run."""

import os
import pkgutil
import time
from typing import NamedTuple, Protocol

from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.lease import Lease, our_leases
from nighttrain.cluster.plan import ClusterPlan
from nighttrain.cluster.providers.state import start_detached
from nighttrain.errors import InfrastructureError, InputError, NighttrainError
from nighttrain.home import home
from nighttrain.storage import Location, make_folder

PROVIDERS = {
    "local": "nighttrain.cluster.providers.local.provider:LocalProvider",
    "attach": "nighttrain.cluster.providers.attach.provider:AttachProvider",
    "aws": "nighttrain.cluster.providers.aws.provider:AwsProvider",
}


class Provider(Protocol):
    def launch(self, lease: Lease, plan: ClusterPlan, timeout_s: float) -> JobsApi:
        """Returns once each group has its minimum of nodes."""

    def status(self, lease: Lease, timeout_s: float) -> JobsApi | None:
        """The way in, if the cluster is up."""

    def terminate(self, lease: Lease) -> None:
        """Works on a cluster in any state, and raises an error that names whatever is left."""

    def list(self, lease: Lease) -> list[str]:
        """The nodes that exist."""


class ReapResult(NamedTuple):
    removed: list[Lease]
    failures: list[str]


def provider_of(lease: Lease) -> Provider:
    provider: Provider = pkgutil.resolve_name(PROVIDERS[lease.provider])()
    return provider


def ensure_cluster(
    run_id: str, plan: ClusterPlan, storage: Location, *, timeout_s: float, lifetime_s: float
) -> JobsApi:
    """Finds the run's cluster, or replaces whatever is left of it with a new one."""
    refuse_if_running(run_id, None)
    deadline = time.monotonic() + timeout_s
    for lease in _leases_of(run_id, None):
        if not lease.is_orphaned() and (api := provider_of(lease).status(lease, timeout_s)):
            return api
        end(lease)
    if (timeout_s := deadline - time.monotonic()) <= 0:
        raise InfrastructureError("the Ray head does not answer, and the deadline leaves no time for a new cluster")
    lease = Lease.take(run_id, plan.settings.provider, storage, lifetime_s, **plan.place)
    try:
        if lease.provider != "local":  # local nodes watch their owner themselves
            start_guard(lease)
        return provider_of(lease).launch(lease, plan, timeout_s)
    except BaseException as error:
        try:
            end(lease)  # or the next try would take half a cluster for a whole one
        except NighttrainError as leak:
            error.add_note(str(leak))  # the lease remains, and the run's teardown tries again
        if isinstance(error, InfrastructureError) and time.monotonic() > deadline:
            error.args = (f"the deadline has passed: {error}",)
        raise


def start_guard(lease: Lease) -> None:
    make_folder(home() / "logs")
    start_detached(["nighttrain.cluster.guard", lease.cluster_id], os.environ, home() / "logs" / "guard.log")


def refuse_if_running(run_id: str, storage: Location | None) -> None:
    for lease in filter(_is_anothers, _leases_of(run_id, storage)):
        raise InputError(f"run {run_id} is still going, as process {lease.owner.pid} on {lease.owner.host}")


def why_nodes_are_missing(run_id: str) -> str:
    """What a cloud has said about nodes that it refused; empty if nothing."""
    providers = ((provider_of(lease), lease) for lease in _leases_of(run_id, None))
    return "".join(provider.explain(lease) for provider, lease in providers if hasattr(provider, "explain"))


def tear_down(run_id: str, storage: Location) -> None:
    # The local copy comes first, so that unreachable storage cannot delay the teardown.
    for lease in _leases_of(run_id, None) or _leases_of(run_id, storage):
        if not _is_anothers(lease):
            end(lease)


def reap(storage: Location | None = None) -> ReapResult:
    """Ends the clusters whose owner has died or whose lease has expired. One that will not go spares no other."""
    result = ReapResult([], [])
    for lease in our_leases(storage):
        if lease.is_orphaned():
            try:
                end(lease)
                result.removed.append(lease)
            except NighttrainError as error:
                result.failures.append(str(error))
    return result


def end(lease: Lease) -> None:
    try:
        provider_of(lease).terminate(lease)
    except NighttrainError as error:
        raise InfrastructureError(
            f"cluster {lease.cluster_id} of run {lease.run_id} was not removed: {error}. Run: nighttrain cluster reap"
        ) from error
    lease.release()


def _is_anothers(lease: Lease) -> bool:
    return not lease.is_orphaned() and (lease.owner.pid, lease.owner.is_here) != (os.getpid(), True)


def _leases_of(run_id: str, storage: Location | None) -> list[Lease]:
    return [lease for lease in our_leases(storage) if lease.run_id == run_id]
