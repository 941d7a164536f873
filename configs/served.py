"""Where the Prefect server of a running `nighttrain serve` is. It can be asked before Prefect is imported."""

import contextlib
from pathlib import Path

from pydantic import BaseModel, ValidationError

from nighttrain.cluster.processes import ProcessId
from nighttrain.common.home import home


class Served(BaseModel):
    url: str
    """Of its API."""
    process: ProcessId

    def announce(self) -> None:
        _file().write_text(self.model_dump_json())


def running_server() -> Served | None:
    with contextlib.suppress(OSError, ValidationError):
        served = Served.model_validate_json(_file().read_bytes())
        if served.process.is_here and served.process.is_alive():
            return served
    return None


def _file() -> Path:
    return home() / "prefect" / "served.json"
