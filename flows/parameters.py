"""What every flow has in common: its parameters, as the Prefect UI's form describes them, and its options."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from nighttrain.configs.loader import Request
from nighttrain.flows.names import run_name
from nighttrain.tasks.dead_runs import after_a_kill

Overrides = Annotated[
    dict[str, Any] | None, Field(description='Settings for this run only, such as {"train.epochs": 5}.')
]
Only = Annotated[list[str] | None, Field(description='The stages to run, such as ["sendrecv"]. Default: all.')]
Rerun = Annotated[
    str | None, Field(description="The id of an earlier run to continue. Its passed stages are not run again.")
]
Config = Annotated[str | None, Field(description="The settings file. Default: nighttrain.yaml in the project folder.")]
Project = Annotated[str | None, Field(description="The folder with your code. Relative paths start here.")]
PRESET = Field(description="The preset, which decides the stages and their default settings.")


def request_of(
    name: str, overrides: Overrides, rerun: Rerun, config: Config, project: Project, only: Only = None
) -> Request:
    folder = Path(project or ".").absolute()
    return Request(name, folder, Path(config) if config else None, overrides or {}, only=only or (), rerun=rerun)


OPTIONS: dict[str, Any] = {
    "persist_result": False,
    "flow_run_name": run_name,
    "on_crashed": [after_a_kill],
    "on_cancellation": [after_a_kill],
}
