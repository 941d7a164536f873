"""The reports that `nighttrain serve` shows, by name. A request gives only a name, so it can reach no other file."""

import contextlib
import hashlib
from datetime import datetime

from pydantic import BaseModel, ValidationError

from nighttrain.common.home import home
from nighttrain.errors import InputError
from nighttrain.record import RunRecord
from nighttrain.results.attempts import Attempt
from nighttrain.storage import Location


class Published(BaseModel):
    file: Location
    began: datetime | None = None
    """When the run's first attempt started. Only the entry for a deployment's latest run has it."""
    emulated: bool = False

    def save(self, name: str) -> None:
        # The server may not have this process's AWS_ENDPOINT_URL.
        file = self.file.model_copy(update={"endpoint": self.file.s3_endpoint})
        _entry(name).write_bytes(self.model_copy(update={"file": file}).model_dump_json().encode())


def published(name: str) -> Published | None:
    with contextlib.suppress(FileNotFoundError, ValidationError):
        return Published.model_validate_json(_entry(name).read_bytes())
    return None


def mark_latest(deployment: str, record: RunRecord, attempt: Attempt) -> None:
    """A Retry of an older night does not take the newer one's place, nor does a rehearsal that was started by hand."""
    began, name = record.started_at, f"latest/{deployment}"
    with contextlib.suppress(FileNotFoundError, InputError):
        began = Attempt(attempt.run_folder, 1).read().started_at
    if last := published(name):
        is_trial = record.emulated and not last.emulated and "scheduled_for" not in record.environment
        if is_trial or (last.began and last.began > began):
            return
    Published(file=attempt.folder / "report.html", began=began, emulated=record.emulated).save(name)


def _entry(name: str) -> Location:
    return Location(uri=str(home())) / "reports" / f"{hashlib.sha256(name.encode()).hexdigest()[:32]}.json"
