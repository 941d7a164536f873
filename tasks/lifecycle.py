"""The tasks that come before the stages, and the teardown."""

import contextlib
from collections.abc import Callable

from nighttrain.cluster.jobs.inspection import inspect_nodes, try_nodes
from nighttrain.cluster.provision import observe_cluster, refuse_if_running
from nighttrain.cluster.teardown import reap, tear_down
from nighttrain.configs.describe import describe_plan
from nighttrain.configs.loader import Request
from nighttrain.configs.plan import Plan, make_plan
from nighttrain.errors import InfrastructureError, Unreachable
from nighttrain.results.summary import duration
from nighttrain.storage import Location, retry
from nighttrain.tasks.context import Cluster, RunContext
from nighttrain.tasks.steps import step_task, vital_step
from nighttrain.train.checkpoints.uploads import abort_uploads


@step_task()
def check(run: RunContext, planner: Callable[[Request], Plan]) -> RunContext:
    """Checks the settings, the data, the storage and the cluster's shape before anything is started."""
    with vital_step(run, "check"):
        plan = retry(lambda: planner(run.request))
        refuse_if_running(plan.rerun or run.id, None)
        run.say("\n".join(describe_plan(plan)))
        run.begin(plan)
    return run


def plan_unattended(request: Request) -> Plan:
    try:
        return make_plan(request)
    except Unreachable as error:  # at night, an address that worked yesterday is more likely down than wrong
        raise InfrastructureError(str(error)) from error


@step_task()
def provision(run: RunContext) -> Cluster:
    """Removes any cluster that a killed run left behind, and then starts this run's cluster."""
    with vital_step(run, "provision"):
        run.show_progress("provision", None, "starting the cluster")
        removed, run.troubles = reap(run.storage)
        for lease in removed:
            run.say(f"Removed cluster {lease.cluster_id}, which run {lease.run_id} had left behind.")
        api = run.connect("provision")
        if not (api.has_our_code and run.plan.layout.emulated):
            run.show_progress("provision", None, "reading the nodes' hardware and package versions")
            node, here = inspect_nodes(api, run.plan.cluster, run.seconds_left("provision")), run.record.environment
            here |= node | {"packages": here["packages"] | node["packages"]}
            run.show_progress("provision", None, "trying the storage, the data and the GPUs on every node")
            folder, data = run.attempt.folder / "probes", _a_data_file(run.plan)
            try_nodes(api, run.plan.cluster, folder, data, run.seconds_left("provision"))
        run.record.cluster["observed"] = observe_cluster(run.id)
        seconds = run.seconds_in("provision") - run.queued_s
        if run.queued_s:
            run.record.cluster["queue_s"] = round(run.queued_s, 1)
            run.say(f"The cluster waited {duration(run.queued_s)} in its queue.")
        run.record.cluster["provision_s"] = round(seconds, 1)
        run.say(f"{len(api.live_nodes())} nodes are up after {duration(seconds)}. Logs: {run.log_folder}")
    return Cluster(run)


def _a_data_file(plan: Plan) -> Location | None:
    """One that is there, since a table may name a few that are not."""
    for rows in plan.catalog.splits.values() if plan.catalog else []:
        for path in rows["path"].slice(0, 10).to_pylist():
            with contextlib.suppress(ValueError):  # it is not the URL of an object
                if (file := Location(uri=path, endpoint=plan.settings.data.endpoint)).exists():
                    return file
    return plan.corpus.location(plan.corpus.files[0]) if plan.corpus else None


@step_task()
def teardown(run: RunContext) -> None:
    """Tears down the cluster, whatever state it is in. On an attached cluster, it only stops this run's jobs."""
    with vital_step(run, "teardown"):
        run.show_progress("teardown", None, "tearing down the cluster")
        tear_down(run.id, run.storage)
        if any(stage.status != "completed" for stage in run.record.stages):
            abort_uploads(run.attempt.run_folder / "checkpoints")
