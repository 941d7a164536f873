from typing import Annotated, Literal

from prefect import flow

from nighttrain.flows.graph import Outcome, run_deployment
from nighttrain.flows.parameters import OPTIONS, PRESET, Config, Only, Overrides, Project, Rerun, request_of


@flow(**OPTIONS)
def train(
    preset: Annotated[Literal["async", "compare", "lm"], PRESET] = "async",
    overrides: Overrides = None,
    only: Only = None,
    rerun: Rerun = None,
    config: Config = None,
    project: Project = None,
) -> Outcome:
    """Training with checkpoints and their validation: once, once for each way to do them, or of a language model."""
    return run_deployment(request_of(f"train/{preset}", overrides, rerun, config, project, only))
