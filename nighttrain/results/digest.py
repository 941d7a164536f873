"""What lists and exports need of a run: no samples, checks or tables."""

import array
import contextlib
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json

from nighttrain.common.verdict import Alert
from nighttrain.errors import NighttrainError
from nighttrain.record import SCHEMA_VERSION, Better, RunRecord, Status
from nighttrain.results.attempts import Attempt, run_folder
from nighttrain.results.history import History, utc
from nighttrain.results.series import series_id
from nighttrain.results.shape import well_formed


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

    @classmethod
    def read(cls, history: History, run_id: str) -> Self | None:
        with contextlib.suppress(IndexError, FileNotFoundError, NighttrainError, ValidationError):
            attempts = Attempt.all_of(run_folder(history.storage, run_id))
            lean = _LeanRecord.model_validate_json(attempts[-1].record_file.read_bytes())
            if "schema_version" in lean.model_fields_set and lean.schema_version <= SCHEMA_VERSION:
                return cls._of(well_formed(lean))
        record = history.read(run_id)  # it pieces an unfinished run together, and names a damaged one
        return cls._of(record) if record else None

    @classmethod
    def _of(cls, record: RunRecord) -> Self:
        stages = [
            StageDigest(name=s.name, status=s.status, summary=s.summary, conditions=series_id(record, s.name))
            for s in record.stages
        ]
        metrics = [(its, metric) for its, stage in zip(stages, record.stages, strict=True) for metric in stage.metrics]
        return cls(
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
