"""What every flow has in common: its parameters, as the Prefect UI's form describes them, and its options."""

import textwrap
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from prefect.runtime import flow_run
from pydantic import Field

from nighttrain.common.redaction import without_passwords
from nighttrain.common.run_ids import short_id
from nighttrain.configs.loader import Request
from nighttrain.tasks.context import scheduled_time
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
PRESET = Field(description="Which of the flow's deployments this is.")


def request_of(
    name: str, overrides: Overrides, rerun: Rerun, config: Config, project: Project, only: Only = None
) -> Request:
    folder = Path(project or ".").absolute()
    return Request(name, folder, Path(config) if config else None, overrides or {}, only=only or (), rerun=rerun)


def run_name() -> str:
    """Such as `ingest fixed 2027-01-04 04:00 ingest.loader=torch`."""
    given = flow_run.get_parameters()
    changes = [f"{key}={value}" for key, value in (given.get("overrides") or {}).items() if "notify" not in key]
    words = [
        flow_run.get_flow_name(),
        given.get("preset"),
        f"{scheduled_time() or datetime.now(UTC):%Y-%m-%d %H:%M}",
        given.get("rerun") and f"rerun of {short_id(given['rerun'])}",
        given.get("only") and f"only {', '.join(given['only'])}",
        *changes,
    ]
    return textwrap.shorten(without_passwords(" ".join(filter(None, words))), 80, placeholder=" …")


OPTIONS: dict[str, Any] = {
    "persist_result": False,
    "flow_run_name": run_name,
    "on_crashed": [after_a_kill],
    "on_cancellation": [after_a_kill],
}
