"""The runs in storage, newest first.

Records are the truth. Beside them, each attempt leaves an empty file under `history/` whose name says when it began
and for which deployment, so that one listing puts all runs in order. A run without one is looked at instead.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeVar
from urllib.parse import quote, unquote

from pydantic import BaseModel, ValidationError

from nighttrain.common.run_ids import is_named_by
from nighttrain.common.text import count
from nighttrain.errors import InfrastructureError, InputError
from nighttrain.record import RunRecord
from nighttrain.results.attempts import Attempt, read_run, run_folder
from nighttrain.results.record_check import check_record
from nighttrain.storage import Location

T = TypeVar("T")
R = TypeVar("R")

S3_THREADS = 32
MOST_DAMAGED_NAMED = 3


class _Start(BaseModel):
    name: str
    started_at: datetime


@dataclass(frozen=True, order=True, slots=True)
class RunEntry:
    started_at: datetime
    run_id: str
    name: str


def remember(record: RunRecord, storage: Location) -> None:
    began = f"{utc(record.started_at):%Y%m%dT%H%M%S.%fZ}"
    (storage / "history" / ",".join([began, quote(record.name, safe=""), record.run_id])).write_bytes(b"")


def utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


class History:
    def __init__(self, storage: Location) -> None:
        self.storage = storage
        self.damaged: dict[str, str] = {}
        """By run id, why a run that was asked for has been skipped."""
        self._runs: list[RunEntry] | None = None

    def runs(self, name: str | None = None) -> list[RunEntry]:
        if self._runs is None:
            marked = {run.run_id: run for run in sorted(self._marked())}  # the last attempt wins
            ids = [folder.name for folder in (self.storage / "runs").children()]
            looked_at = self.map(self._look_at, [run_id for run_id in ids if run_id not in marked])
            found = [*(marked[run_id] for run_id in ids if run_id in marked), *filter(None, looked_at)]
            self._runs = sorted(found, reverse=True)
        return [run for run in self._runs if name in (None, run.name)]

    def records(self, runs: Sequence[RunEntry]) -> Iterator[RunRecord]:
        """Reads little more than the caller takes."""
        return filter(None, self.map(self.read, [run.run_id for run in runs]))

    def read(self, run_id: str) -> RunRecord | None:
        """The run's last attempt. None if it is damaged, or has written nothing yet."""
        try:
            record = check_record(read_run(self.storage, run_id))
            record.started_at = utc(record.started_at)
            return record
        except FileNotFoundError:
            pass
        except (InputError, InfrastructureError) as error:
            if isinstance(error, InfrastructureError) and self.storage.is_s3:
                raise  # an outage must not pass for a short history
            if not isinstance(error.__cause__, NotADirectoryError):  # which is a stray file among the runs
                self.damaged[run_id] = str(error)
        return None

    def find(self, reference: str) -> RunRecord:
        """By the start or the end of its id; or `latest`, or `previous`: the run of the same deployment before that."""
        runs = self.runs()
        if reference in ("latest", "previous"):
            if runs and reference == "previous":
                runs = self.runs(runs[0].name)[1:]
            if record := next(self.records(runs), None):
                return record
            raise InputError(f"{self.storage} has no {reference} run. `nighttrain history` lists the runs.")
        ids = [one for one in {*(run.run_id for run in runs), *self.damaged} if is_named_by(one, reference)]
        if len(ids) > 1 and reference not in ids:
            raise InputError(f"the ids of {len(ids)} runs start or end with {reference!r}. Give more of the id.")
        if ids and (record := self.read(min(ids))):
            return record
        missing = f"{self.storage} has no run {reference}. `nighttrain history` lists the runs."
        raise InputError(self.damaged.get(min(ids, default=""), missing))

    def warnings(self, most: int | None = None) -> list[str]:
        named = [f"Skipped run {run_id}: {why}" for run_id, why in sorted(self.damaged.items())][:most]
        more = len(self.damaged) - len(named)
        return [*named, f"Skipped {count(more, 'more damaged run')}"] if more else named

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """In order. On S3 many requests wait at once; in a folder, threads would only fight over the GIL."""
        if not self.storage.is_s3:
            yield from map(function, items)
            return
        with ThreadPoolExecutor(S3_THREADS) as pool:
            for first in range(0, len(items), 2 * S3_THREADS):
                yield from pool.map(function, items[first : first + 2 * S3_THREADS])

    def _marked(self) -> Iterator[RunEntry]:
        for marker in (self.storage / "history").children():
            with contextlib.suppress(ValueError):
                began, name, run_id = marker.name.split(",", 2)
                yield RunEntry(utc(datetime.fromisoformat(began)), run_id, unquote(name))

    def _look_at(self, run_id: str) -> RunEntry | None:
        start: _Start | RunRecord | None
        try:  # the start is far smaller than the record
            attempt = Attempt.all_of(run_folder(self.storage, run_id))[-1]
            start = _Start.model_validate_json((attempt.folder / "start.json").read_bytes())
        except (IndexError, FileNotFoundError, ValidationError, InfrastructureError):
            start = self.read(run_id)
        return RunEntry(utc(start.started_at), run_id, start.name) if start else None
