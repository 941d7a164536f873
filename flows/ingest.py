from typing import Literal

from prefect import flow

from nighttrain.flows.night import night
from nighttrain.flows.parameters import Config, Overrides, Project
from nighttrain.record import RunRecord
from nighttrain.tasks import stages


@flow(persist_result=False)
def ingest(
    preset: Literal["fixed", "autoscaling", "gpu-only"] = "fixed",
    overrides: Overrides = None,
    config: Config = None,
    project: Project = None,
) -> RunRecord:
    """The ingest benchmark, on one of three cluster shapes."""
    with night(f"ingest/{preset}", config, project, overrides) as run:
        run.stage(stages.ingest)
    return run.record
