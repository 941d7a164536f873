from typing import Annotated, Literal

from prefect import flow

from nighttrain.flows.night import night
from nighttrain.flows.parameters import OPTIONS, PRESET, Config, Overrides, Project, Rerun, request_of
from nighttrain.record import RunRecord
from nighttrain.tasks import stages


@flow(**OPTIONS)
def p2p(
    preset: Annotated[Literal["sendrecv", "signal"], PRESET] = "sendrecv",
    overrides: Overrides = None,
    rerun: Rerun = None,
    config: Config = None,
    project: Project = None,
) -> RunRecord:
    """One of the two point-to-point benchmarks."""
    with night(request_of(f"p2p/{preset}", overrides, rerun, config, project)) as run:
        run.stage(stages.sendrecv if preset == "sendrecv" else stages.signal)
    return run.record
