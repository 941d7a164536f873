from typing import Annotated, Literal

from prefect import flow

from nighttrain.flows.night import night
from nighttrain.flows.parameters import OPTIONS, PRESET, Config, Only, Overrides, Project, Rerun, request_of
from nighttrain.record import RunRecord
from nighttrain.tasks import stages


@flow(**OPTIONS)
def train(
    preset: Annotated[Literal["async", "compare"], PRESET] = "async",
    overrides: Overrides = None,
    only: Only = None,
    rerun: Rerun = None,
    config: Config = None,
    project: Project = None,
) -> RunRecord:
    """Training with checkpoints and their validation: once, or once for each way to do them."""
    with night(request_of(f"train/{preset}", overrides, rerun, config, project, only)) as run:
        run.stage(stages.train_each_way if preset == "compare" else stages.train)
        run.stage(stages.validate_each_way if preset == "compare" else stages.validate, needs="train")
    return run.record
