from typing import Annotated, Literal

from prefect import flow

from nighttrain.flows.night import night
from nighttrain.flows.parameters import OPTIONS, PRESET, Config, Overrides, Project, Rerun, request_of
from nighttrain.record import RunRecord
from nighttrain.tasks import stages


@flow(**OPTIONS)
def ingest(
    preset: Annotated[Literal["fixed", "autoscaling", "gpu-only", "sizing"], PRESET] = "fixed",
    overrides: Overrides = None,
    rerun: Rerun = None,
    config: Config = None,
    project: Project = None,
) -> RunRecord:
    """The ingest benchmark on one of three cluster shapes, or advice on how many data nodes to have."""
    with night(request_of(f"ingest/{preset}", overrides, rerun, config, project)) as run:
        run.stage(stages.sizing if preset == "sizing" else stages.ingest)
    return run.record
