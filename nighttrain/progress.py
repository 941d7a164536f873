"""How a job reports to its task while it runs: typed events, one a line, in a file on the Ray head.

The job's main process and its children append to the file. Ray's workers, on any node, send to an actor that does.
"""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

FILE_VARIABLE = "NIGHTTRAIN_EVENTS"
WRITER_NAME = "nighttrain-events"


class Event(BaseModel):
    def emit(self) -> None:
        """Does not wait for the head. Outside a job it does nothing."""
        if file := os.environ.get(FILE_VARIABLE):
            EventWriter(file).append(self.model_dump_json())
        elif (ray := sys.modules.get("ray")) and ray.is_initialized():
            with contextlib.suppress(ValueError):  # there is no such actor
                _writer(ray).append.remote(self.model_dump_json())


class Progress(Event):
    """A sign of life. The task ends a stage that gives none for `deadlines.stall_s`."""

    kind: Literal["progress"] = "progress"
    text: str = ""
    fraction: float | None = None
    step: int | None = None
    metrics: dict[str, float] = {}
    """Training or validation metrics at `step`."""
    checkpoint: str | None = None
    """The new state of the checkpoint at `step`."""
    variant: str = ""


class RankStatus(Event):
    """Where a rank runs, and what it waits for. It is no sign of life."""

    kind: Literal["rank"] = "rank"
    rank: int | None
    """None for a script that is no rank, such as a driver."""
    node: str
    frames: tuple[str, ...] = ()
    """Outermost first. Empty in the event with which a rank starts."""
    gpu: dict[str, Any] | None = None
    """In that event, the fields of the rank's Gpu."""


_EVENT: TypeAdapter[Progress | RankStatus] = TypeAdapter(Annotated[Progress | RankStatus, Field(discriminator="kind")])


def parse_events(lines: bytes) -> Iterator[Progress | RankStatus]:
    for line in lines.splitlines():
        with contextlib.suppress(ValidationError):  # cut short by a full disk
            yield _EVENT.validate_json(line)


def events_folder() -> Path:
    """Ray's folder of logs on this node. Only a job's main process knows it."""
    return Path(os.environ[FILE_VARIABLE]).parent


class EventWriter:
    def __init__(self, file: str) -> None:
        self._file = file

    def append(self, line: str) -> None:
        # One unbuffered write, so that the lines of two processes never interleave.
        with contextlib.suppress(OSError), open(self._file, "ab", buffering=0) as file:  # noqa: PTH123
            file.write(f"{line}\n".encode())


@functools.cache
def _writer(ray: Any) -> Any:
    """Ray is passed in, since the flow's process imports this module and must not import Ray."""
    return ray.get_actor(WRITER_NAME)


class Ticker:
    """Reports progress from a hot loop, at most once in `every_s`."""

    def __init__(self, every_s: float = 1) -> None:
        self._every_s, self._next = every_s, 0.0

    def __call__(self, fraction: float | None = None, text: str = "") -> None:
        if (now := time.monotonic()) >= self._next:
            self._next = now + self._every_s
            Progress(fraction=fraction, text=text).emit()
