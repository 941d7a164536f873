from typing import Literal

from prefect import flow

from nighttrain.flows.night import night
from nighttrain.flows.parameters import Config, Overrides, Project
from nighttrain.record import RunRecord
from nighttrain.tasks import stages


@flow(persist_result=False)
def train(
    preset: Literal["async", "compare"] = "async",
    overrides: Overrides = None,
    config: Config = None,
    project: Project = None,
) -> RunRecord:
    """Training with checkpoints and their validation: once, or once for each way to do them."""
    with night(f"train/{preset}", config, project, overrides) as run:
        run.stage(stages.train_each_way if preset == "compare" else stages.train)
        run.stage(stages.validate_each_way if preset == "compare" else stages.validate, needs="train")
    return run.record
