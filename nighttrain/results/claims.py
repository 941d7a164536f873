"""The runs that processes of this installation have begun, so that one whose process was killed can be closed."""

import contextlib
import os
import uuid
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError

from nighttrain.home import home
from nighttrain.processes import ProcessId
from nighttrain.record import Failure, RunRecord
from nighttrain.results.attempts import Attempt
from nighttrain.results.retention import note_end
from nighttrain.storage import Location

KILLED = Failure(kind="infrastructure", message="the run's process was killed, or its machine went down")


class Claim(BaseModel):
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    owner: ProcessId = Field(default_factory=lambda: ProcessId.of(os.getpid()))
    flow_run_id: str
    flow_run_count: int
    """Tells this process's try from a later Retry of the same flow run."""
    request: dict[str, Any]
    storage: Location | None = None
    run_folder: Location | None = None
    attempt: int = 0
    unstored: RunRecord | None = None
    """The record of a run that ended while storage would not take it."""

    def save(self) -> None:
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)  # an override may be a secret
        Location(uri=str(self.file)).write_bytes(self.model_dump_json().encode())

    @property
    def file(self) -> Path:
        return _folder() / f"{self.id}.json"

    def release(self) -> bool:
        """False if another process has done so."""
        with contextlib.suppress(FileNotFoundError):
            self.file.unlink()
            return True
        return False

    @classmethod
    def abandoned(cls) -> list[Self]:
        claims = []
        for file in sorted(_folder().glob("*.json")):
            with contextlib.suppress(FileNotFoundError, ValidationError):
                claims.append(cls.model_validate_json(file.read_bytes()))
        return [claim for claim in claims if claim.owner.is_here and not claim.owner.is_alive()]

    def close_attempt(self) -> RunRecord | None:
        """Ends the attempt as crashed, with the stages that it finished.

        None if it had not begun, or if its record was only waiting for storage.
        """
        if self.storage is None or self.run_folder is None:
            return None
        attempt = Attempt(self.run_folder, self.attempt)
        if self.unstored:
            if not attempt.record_file.exists():
                attempt.write_end(self.unstored)
                note_end(self.unstored, self.storage, self.unstored.status)
            return None
        try:
            record = attempt.read()
        except FileNotFoundError:
            return None
        if not attempt.record_file.exists():
            ends = [stage.started_at.timestamp() + stage.seconds for stage in record.stages if stage.started_at]
            began = record.started_at.timestamp()
            record.failure, record.seconds = KILLED, max(0, max(ends, default=began) - began)
            attempt.write_end(record)
            note_end(record, self.storage, record.status)
        return record


def _folder() -> Path:
    return home() / "running"
