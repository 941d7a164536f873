from prefect import flow

from nighttrain.flows.graph import Outcome, run_deployment
from nighttrain.flows.parameters import OPTIONS, Config, Overrides, Project, Rerun, request_of


@flow(**OPTIONS)
def validate(
    overrides: Overrides = None, rerun: Rerun = None, config: Config = None, project: Project = None
) -> Outcome:
    """Scores the stored checkpoint that `validation.checkpoint` names."""
    return run_deployment(request_of("validate/checkpoint", overrides, rerun, config, project))
