from typing import Any

from prefect import State, flow

from nighttrain.flows.night import night
from nighttrain.flows.parameters import OPTIONS, Config, Only, Overrides, Project, Rerun, request_of
from nighttrain.record import RunRecord
from nighttrain.tasks import stages
from nighttrain.tasks.admission import skip_if_too_late


@flow(**OPTIONS)
def nightly(
    overrides: Overrides = None, only: Only = None, rerun: Rerun = None, config: Config = None, project: Project = None
) -> RunRecord | State[Any]:
    """Every stage on one cluster, one after another, so that none disturbs another's figures."""
    request = request_of("nightly/full", overrides, rerun, config, project, only)
    if skipped := skip_if_too_late(request):
        return skipped
    with night(request) as run:
        run.stage(stages.ingest)
        run.stage(stages.train)
        run.stage(stages.validate, needs="train")
        run.stage(stages.sendrecv)
        run.stage(stages.signal)
        for name in run.settings.code.benchmarks:
            run.stage(stages.own_benchmark(name))
    return run.record
