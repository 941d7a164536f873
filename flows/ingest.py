from typing import Annotated, Literal

from prefect import flow

from nighttrain.flows.graph import Outcome, run_deployment
from nighttrain.flows.parameters import OPTIONS, PRESET, Config, Overrides, Project, Rerun, request_of


@flow(**OPTIONS)
def ingest(
    preset: Annotated[Literal["fixed", "autoscaling", "gpu-only", "sizing"], PRESET] = "fixed",
    overrides: Overrides = None,
    rerun: Rerun = None,
    config: Config = None,
    project: Project = None,
) -> Outcome:
    """The ingest benchmark on one of three cluster shapes, or advice on how many data nodes to have."""
    return run_deployment(request_of(f"ingest/{preset}", overrides, rerun, config, project))
