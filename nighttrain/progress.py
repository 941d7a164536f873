"""How a stage talks to its task while it runs: marked lines in the job's log, from any of its processes."""

import os
import time

from pydantic import BaseModel, ValidationError

MARK = "@nighttrain "


class Progress(BaseModel):
    """A sign of life. The task ends a stage that gives none for `deadlines.stall_s`."""

    text: str = ""
    fraction: float | None = None
    step: int | None = None
    metrics: dict[str, float] = {}
    """Training or validation metrics at `step`."""
    checkpoint: str | None = None
    """The new state of the checkpoint at `step`."""
    variant: str = ""

    def emit(self) -> None:
        # One write, past Ray Train's patched `print`, so that lines from two threads never interleave.
        os.write(1, f"\n{MARK}{self.model_dump_json(exclude_defaults=True)}\n".encode())


def parse_progress(line: str) -> Progress | None:
    _, mark, payload = line.partition(MARK)
    try:
        return Progress.model_validate_json(payload) if mark else None
    except ValidationError:
        return None


class Ticker:
    """Reports progress from a hot loop, at most once a second."""

    def __init__(self) -> None:
        self._next = 0.0

    def __call__(self, fraction: float | None, text: str) -> None:
        if (now := time.monotonic()) >= self._next:
            self._next = now + 1
            Progress(fraction=fraction, text=text).emit()
