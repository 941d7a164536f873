from prefect import flow

from nighttrain.flows.night import night
from nighttrain.flows.parameters import OPTIONS, Config, Overrides, Project, Rerun, request_of
from nighttrain.record import RunRecord
from nighttrain.tasks import stages


@flow(**OPTIONS)
def validate(
    overrides: Overrides = None, rerun: Rerun = None, config: Config = None, project: Project = None
) -> RunRecord:
    """Scores the stored checkpoint that `validation.checkpoint` names."""
    with night(request_of("validate/checkpoint", overrides, rerun, config, project)) as run:
        run.stage(stages.validate_checkpoint)
    return run.record
