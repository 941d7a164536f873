"""Each series of a run over the nights up to it, for people to look at."""

import statistics
from dataclasses import dataclass
from datetime import datetime

from nighttrain.record import RunRecord
from nighttrain.results.alerts.watch import Watch, new_levels
from nighttrain.results.history import History
from nighttrain.results.series import Series, is_comparable
from nighttrain.results.settings import AlertSettings
from nighttrain.results.stage_history import StageHistory, stage_histories

NIGHTS_OF_A_LEVEL = 10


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
    """Those of the alerts, so that a chart never shows a change that the verdict did not."""
    detectable: float | None
    """The smallest lasting relative change that the detector would find. None with too little history, or at 0."""


def trends_in(history: History, record: RunRecord) -> list[Trend]:
    min_change = record.settings.get("alerts", {}).get("min_change", AlertSettings().min_change)
    stages = [nights for nights in stage_histories(record, history) if is_comparable(record.stage(nights.stage))]
    return [trend for nights in stages for trend in _trends(nights, min_change)]


def _trends(nights: StageHistory, min_change: float) -> list[Trend]:
    measured, alerts = list(nights.tonight.series.values()), nights.tonight.alerts or []
    sizes = Watch(nights, measured, alerts, min_change).detector.detectable()
    levels = new_levels(nights, alerts, unless=("suspect", "accepted"))  # accepting a level changes no figure
    return [
        Trend(
            series,
            [Point(night.run_id, night.at, night.values[series.key]) for night in nights.having(series.key)],
            _changes(series, nights.values(series.key), levels.get(series.key, []), min_change),
            size,
        )
        for series, size in zip(measured, sizes, strict=True)
    ]


def _changes(series: Series, values: list[float], places: list[int], min_change: float) -> list[ChangePoint]:
    edges = [0, *(place for place in places if place), len(values)]
    found = []
    for start, place, end in zip(edges, edges[1:], edges[2:], strict=False):
        before = statistics.median(values[start:place][-NIGHTS_OF_A_LEVEL:])
        after = statistics.median(values[place:end][:NIGHTS_OF_A_LEVEL])
        if abs(after - before) > min_change * abs(before):
            found.append(ChangePoint(place, before, after, worse=(after < before) == (series.better == "higher")))
    return found
