"""The tasks that come before the stages, and the teardown. None persists its result: a cached cluster has gone."""

from contextvars import ContextVar

from prefect import task
from prefect.runtime import flow_run

from nighttrain.cluster.inspection import inspect_nodes
from nighttrain.cluster.lifecycle import reap, refuse_if_running, tear_down
from nighttrain.configs.describe import describe_plan
from nighttrain.configs.loader import Request
from nighttrain.configs.plan import Plan, make_plan
from nighttrain.errors import InfrastructureError, Unreachable
from nighttrain.results.summary import duration
from nighttrain.storage import retry
from nighttrain.tasks.listener import say, show_progress
from nighttrain.tasks.run import Run
from nighttrain.train.checkpoints.transfer import abort_uploads

already_checked: ContextVar[tuple[Request, Plan] | None] = ContextVar("already checked", default=None)
"""Set by a caller that has just made the checks itself, since listing a large data set takes time."""


@task(persist_result=False)
def check(request: Request) -> Run:
    """Settings, data, storage and the cluster's shape, before anything starts."""
    request, plan = already_checked.get() or (request, retry(lambda: _plan(request)))
    refuse_if_running(plan.rerun or str(flow_run.get_id()), None)
    say("\n".join(describe_plan(plan)))
    run = Run(plan.rerun or str(flow_run.get_id()), plan, request)
    if plan.catalog:
        plan.catalog.save(run.attempt.folder / "data")
    retry(lambda: run.attempt.write_start(run.record))
    return run


def _plan(request: Request) -> Plan:
    try:
        return make_plan(request)
    except Unreachable as error:  # at night, an address that worked yesterday is more likely down than wrong
        raise InfrastructureError(str(error)) from error


@task(persist_result=False)
def provision(run: Run) -> None:
    """Ends clusters that dead runs left, then starts this run's."""
    show_progress("provision", None, "starting the cluster")
    removed, failures = reap(run.storage)
    for lease in removed:
        say(f"Removed cluster {lease.cluster_id}, which run {lease.run_id} had left behind.")
    run.troubles = failures
    api = run.cluster("provision")
    if not api.has_our_code:
        show_progress("provision", None, "asking the nodes what they have")
        node, here = inspect_nodes(api, run.plan.cluster, run.seconds_left("provision")), run.record.environment
        here |= node | {"packages": here["packages"] | node["packages"]}
    run.record.cluster["provision_s"] = round(run.seconds_in("provision"), 1)
    say(f"{len(api.live_nodes())} nodes are up after {duration(run.seconds_in('provision'))}. Logs: {run.log_folder}")


@task(persist_result=False)
def teardown(run: Run) -> None:
    """Ends the cluster, whatever state it is in. Of an attached cluster, it ends only our jobs."""
    show_progress("teardown", None, "ending the cluster")
    tear_down(run.id, run.storage)
    if any(stage.name == "train" and stage.status != "completed" for stage in run.record.stages):
        abort_uploads(run.attempt.run_folder / "checkpoints")
