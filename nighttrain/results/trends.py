"""Each series of a run over the nights up to it, for people to look at."""

import statistics
from dataclasses import dataclass
from datetime import datetime

from nighttrain.record import RunRecord
from nighttrain.results.alerts.stage_detector import StageDetector, new_levels
from nighttrain.results.history import History
from nighttrain.results.series import Series, is_comparable, setting
from nighttrain.results.settings import AlertSettings
from nighttrain.results.stage_history import StageHistory, stage_histories
from nighttrain.results.wording import relative_change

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
    usual: float | None
    """The level before an open regression, or else of the last nights. None for a series' first run."""

    @property
    def against_usual(self) -> float | None:
        return None if self.usual is None else relative_change(self.usual, self.points[-1].value)


def trends_in(history: History, record: RunRecord) -> list[Trend]:
    stated = setting(record, "alerts.min_change")
    min_change = AlertSettings().min_change if stated is None else stated
    stages = [nights for nights in stage_histories(record, history) if is_comparable(record.stage(nights.stage))]
    return [trend for nights in stages for trend in _trends(nights, min_change)]


def _trends(nights: StageHistory, min_change: float) -> list[Trend]:
    measured, alerts = list(nights.tonight.series.values()), nights.tonight.alerts or []
    sizes = StageDetector(nights, measured, alerts, min_change).detectable()
    levels = new_levels(nights, alerts, unless=("suspect", "accepted"))  # accepting a level changes no figure
    regressions = [alert for alert in alerts if (alert.kind, alert.state) == ("regression", "open")]
    before = {member.series: member.before for alert in reversed(regressions) for member in alert.members}
    trends = []
    for series, size in zip(measured, sizes, strict=True):
        values = nights.values(series.key)
        points = [Point(night.run_id, night.at, night.values[series.key]) for night in nights.having(series.key)]
        recent = statistics.median(values[:-1][-NIGHTS_OF_A_LEVEL:]) if values[:-1] else None
        changes = _changes(series, values, levels.get(series.key, []), min_change)
        trends.append(Trend(series, points, changes, size, before.get(series.key, recent)))
    return trends


def _changes(series: Series, values: list[float], places: list[int], min_change: float) -> list[ChangePoint]:
    edges = [0, *(place for place in places if place), len(values)]
    found = []
    for start, place, end in zip(edges, edges[1:], edges[2:], strict=False):
        before = statistics.median(values[start:place][-NIGHTS_OF_A_LEVEL:])
        after = statistics.median(values[place:end][:NIGHTS_OF_A_LEVEL])
        if abs(after - before) > min_change * abs(before):
            found.append(ChangePoint(place, before, after, series.is_worse(before, after)))
    return found
