from typing import Annotated, Literal

from prefect import flow

from nighttrain.flows.graph import Outcome, run_deployment
from nighttrain.flows.parameters import OPTIONS, PRESET, Config, Overrides, Project, Rerun, request_of


@flow(**OPTIONS)
def p2p(
    preset: Annotated[Literal["sendrecv", "signal", "collectives"], PRESET] = "sendrecv",
    overrides: Overrides = None,
    rerun: Rerun = None,
    config: Config = None,
    project: Project = None,
) -> Outcome:
    """One of the benchmarks of the links between ranks."""
    return run_deployment(request_of(f"p2p/{preset}", overrides, rerun, config, project))
