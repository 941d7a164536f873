from nighttrain.cli.options import Assignments, Config, Name, Only, Rerun, request_of
from nighttrain.cli.output import echo


def check(
    name: Name, config: Config = None, assignments: Assignments = None, only: Only = None, rerun: Rerun = None
) -> None:
    """Check a deployment without starting a cluster, and print what a run would do.

    This checks the settings, the data, your code, the storage and the cluster's shape. It costs nothing.
    """
    from nighttrain.configs.describe import describe_changes, describe_limits, describe_plan
    from nighttrain.configs.plan import make_plan
    from nighttrain.deployments.schedule import check_schedule_offline

    plan = make_plan(request_of(name, config, assignments, only, rerun))
    check_schedule_offline(plan.settings.schedule)
    echo("\n".join([*describe_plan(plan), describe_limits(plan), *describe_changes(plan), "Ready to run."]))
