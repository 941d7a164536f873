from prefect import flow

from nighttrain.flows.night import night
from nighttrain.flows.parameters import Config, Overrides, Project
from nighttrain.record import RunRecord
from nighttrain.tasks import stages


@flow(persist_result=False)
def validate(overrides: Overrides = None, config: Config = None, project: Project = None) -> RunRecord:
    """Scores the stored checkpoint that `validation.checkpoint` names."""
    with night("validate/checkpoint", config, project, overrides) as run:
        run.stage(stages.validate_checkpoint)
    return run.record
