from prefect import flow

from nighttrain.flows.night import night
from nighttrain.flows.parameters import Config, Overrides, Project
from nighttrain.record import RunRecord
from nighttrain.tasks import stages


@flow(persist_result=False)
def nightly(overrides: Overrides = None, config: Config = None, project: Project = None) -> RunRecord:
    """Every stage on one cluster, one after another, so that none disturbs another's figures."""
    with night("nightly/full", config, project, overrides) as run:
        run.stage(stages.ingest)
        run.stage(stages.train)
        run.stage(stages.validate, needs="train")
        run.stage(stages.sendrecv)
        run.stage(stages.signal)
    return run.record
