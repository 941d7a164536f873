from typing import Literal

from prefect import flow

from nighttrain.flows.night import night
from nighttrain.flows.parameters import Config, Overrides, Project
from nighttrain.record import RunRecord
from nighttrain.tasks import stages


@flow(persist_result=False)
def p2p(
    preset: Literal["sendrecv", "signal"] = "sendrecv",
    overrides: Overrides = None,
    config: Config = None,
    project: Project = None,
) -> RunRecord:
    """One of the two point-to-point benchmarks."""
    with night(f"p2p/{preset}", config, project, overrides) as run:
        run.stage(stages.sendrecv if preset == "sendrecv" else stages.signal)
    return run.record
