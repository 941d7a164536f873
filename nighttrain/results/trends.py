"""Each series of a run over the nights up to it, for people to look at."""

from dataclasses import dataclass
from datetime import datetime

from nighttrain.record import RunRecord
from nighttrain.results.series import Series, is_comparable
from nighttrain.storage import Location


@dataclass(frozen=True)
class Point:
    run_id: str
    at: datetime
    value: float


@dataclass(frozen=True)
class ChangePoint:
    index: int
    """Of the first point at the new level."""
    before: float
    after: float
    worse: bool


@dataclass(frozen=True)
class Trend:
    series: Series
    points: list[Point]
    """Oldest first. The last is the run's own."""
    changes: list[ChangePoint]
    detectable: float | None
    """The smallest lasting relative change that would be found within ten nights. None with too little history."""


def trends(record: RunRecord, storage: Location) -> list[Trend]:
    return [
        Trend(Series.of(stage.name, metric), [Point(record.run_id, record.started_at, metric.value)], [], None)
        for stage in record.stages
        if is_comparable(stage)
        for metric in stage.metrics
    ]
