"""The tasks around the stages. None persists its result: a cached cluster is a cluster that has gone."""

from contextvars import ContextVar

from prefect import task
from prefect.runtime import flow_run

from nighttrain.cluster.lifecycle import reap, tear_down
from nighttrain.configs.describe import describe_plan
from nighttrain.configs.loader import Request
from nighttrain.configs.plan import Plan, make_plan
from nighttrain.results.summary import duration
from nighttrain.tasks.artifacts import publish_run
from nighttrain.tasks.listener import say, show_progress
from nighttrain.tasks.run import Run
from nighttrain.train.checkpoints.transfer import abort_uploads

checked_plan: ContextVar[Plan | None] = ContextVar("checked plan", default=None)
"""Set by a caller that has just made the checks itself, since listing a large data set takes time."""


@task(persist_result=False)
def check(request: Request) -> Run:
    """Settings, data, storage and the cluster's shape, before anything starts."""
    plan = checked_plan.get() or make_plan(request)
    say("\n".join(describe_plan(plan)))
    run = Run(str(flow_run.get_id()), plan, request.project)
    run.attempt.write_start(run.record)
    if plan.catalog:
        plan.catalog.save(run.attempt.folder / "data")
    return run


@task(persist_result=False)
def provision(run: Run) -> None:
    """Ends clusters that dead runs left, then starts this run's."""
    show_progress("provision", None, "starting the cluster")
    for lease in reap(run.settings.storage.location):
        say(f"Removed cluster {lease.cluster_id}, which run {lease.run_id} had left behind.")
    api = run.cluster("provision")
    run.record.cluster["provision_s"] = round(run.seconds_in("provision"), 1)
    say(f"{len(api.live_nodes())} nodes are up after {duration(run.seconds_in('provision'))}. Logs: {run.log_folder}")


@task(persist_result=False)
def teardown(run: Run) -> None:
    """Ends the cluster, whatever state it is in."""
    show_progress("teardown", None, "ending the cluster")
    tear_down(run.id, run.settings.storage.location)
    if any(stage.name == "train" and stage.status != "completed" for stage in run.record.stages):
        abort_uploads(run.attempt.run_folder / "checkpoints")


@task(persist_result=False)
def record(run: Run) -> None:
    """Stores the run's record, and shows it in the UI."""
    run.attempt.write_end(run.record)
    publish_run(run.record)
