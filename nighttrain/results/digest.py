"""What lists and exports need of a run: no samples, checks or tables.

A record is large, so its digest is cached in NIGHTTRAIN_HOME, and used while the run's files are as they were.
Whatever goes wrong with the cache only costs time: zlib notices a file that is damaged or half written.
"""

import array
import contextlib
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from pyarrow import fs
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json

from nighttrain.common.home import home
from nighttrain.common.verdict import Alert
from nighttrain.errors import NighttrainError
from nighttrain.record import SCHEMA_VERSION, Better, RunRecord, Status
from nighttrain.results.attempts import Attempt, run_folder
from nighttrain.results.history import History, RunEntry, utc
from nighttrain.results.record_check import check_record
from nighttrain.results.series import series_id, short_digest
from nighttrain.storage import make_folder

FORMAT = 5
"""Of the cache. Raise it when a digest's fields, or what makes a series, change."""


@dataclass(slots=True)
class _LeanMetric:
    name: str
    value: float
    unit: str
    better: Better
    labels: dict[str, str | int] = field(default_factory=dict)


class _LeanStage(BaseModel):
    name: str
    status: Status = "completed"
    summary: str = ""
    metrics: list[_LeanMetric] = []
    details: dict[str, Any] = {}


class _LeanRecord(RunRecord):
    """Several times as quick to read, since most of a record never becomes Python objects."""

    stages: list[_LeanStage] = []  # type: ignore[assignment]


class StageDigest(BaseModel):
    name: str
    status: Status
    summary: str
    conditions: str
    """Stages that share this id have comparable figures."""


class Digest(BaseModel):
    run_id: str
    name: str
    status: Status
    regressed: bool
    attempt: int
    emulated: bool
    started_at: datetime
    seconds: float
    git_commit: str | None
    verdict: str | None
    stages: list[StageDigest]
    alerts: list[Alert]
    columns: bytes = Field(default=b"[]", exclude=True)
    """JSON: for each metric, its stage's and its own columns of an export. Most runs share one such text."""
    values: bytes = Field(default=b"", exclude=True)
    """A float64 for each of the columns."""

    @property
    def outcome(self) -> str:
        if self.status == "crashed" and not self.seconds:
            return "unfinished"
        return "regressed" if self.regressed else self.status


def digests(history: History, runs: Sequence[RunEntry]) -> Iterator[Digest]:
    """In the order of `runs`, without the damaged."""
    folder = home() / "cache" / f"history-{FORMAT}-{short_digest(f'{history.storage.s3_endpoint} {history.storage}')}"
    with contextlib.suppress(OSError):
        make_folder(folder)
    return filter(None, history.map(partial(_cached, history, folder), [run.run_id for run in runs]))


def _cached(history: History, folder: Path, run_id: str) -> Digest | None:
    stamp = None
    with contextlib.suppress(OSError, zlib.error, ValueError):
        stamp = _stamp(history, run_id)
        made_from, text, columns, values = zlib.decompress((folder / run_id).read_bytes()).split(b"\n", 3)
        if made_from == stamp:
            return Digest.model_validate_json(text).model_copy(update={"columns": columns, "values": values})
    digest = _read(history, run_id)
    if digest and stamp:
        parts = [stamp, digest.model_dump_json().encode(), digest.columns, digest.values]
        with contextlib.suppress(OSError):
            (folder / run_id).write_bytes(zlib.compress(b"\n".join(parts)))
    return digest


def _stamp(history: History, run_id: str) -> bytes:
    """Changes whenever the run's record would. On S3 it takes one request."""
    attempts = run_folder(history.storage, run_id) / "attempts"
    listed = history.storage.filesystem.get_file_info(fs.FileSelector(attempts.path, recursive=True))
    return short_digest(repr(sorted((file.path, file.size, file.mtime_ns) for file in listed if file.is_file))).encode()


def _read(history: History, run_id: str) -> Digest | None:
    with contextlib.suppress(IndexError, FileNotFoundError, NighttrainError, ValidationError):
        attempts = Attempt.all_of(run_folder(history.storage, run_id))
        lean = _LeanRecord.model_validate_json(attempts[-1].record_file.read_bytes())
        if "schema_version" in lean.model_fields_set and lean.schema_version <= SCHEMA_VERSION:
            return _digest_of(check_record(lean))
    record = history.read(run_id)  # it pieces an unfinished run together, and names a damaged one
    return _digest_of(record) if record else None


def _digest_of(record: RunRecord) -> Digest:
    stages = [
        StageDigest(name=s.name, status=s.status, summary=s.summary, conditions=series_id(record, s.name))
        for s in record.stages
    ]
    metrics = [(its, metric) for its, stage in zip(stages, record.stages, strict=True) for metric in stage.metrics]
    return Digest(
        **record.model_dump(include={"run_id", "name", "status", "attempt", "emulated", "seconds"}),
        regressed=record.regressed,
        started_at=utc(record.started_at),
        git_commit=record.environment.get("git_commit"),
        verdict=record.verdict.summary if record.verdict else None,
        stages=stages,
        alerts=record.verdict.alerts if record.verdict else [],
        columns=to_json([(s.name, s.status, s.conditions, m.name, m.labels, m.unit, m.better) for s, m in metrics]),
        values=array.array("d", [metric.value for _, metric in metrics]).tobytes(),
    )
