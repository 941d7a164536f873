"""One stage over the nights on which it ran under the same conditions."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from nighttrain.common.verdict import Alert
from nighttrain.record import BY_CLASS, RunRecord, StageResult
from nighttrain.results.facts import facts
from nighttrain.results.history import History, RunEntry, utc
from nighttrain.results.series import Series, bounded, conditions_id, is_comparable, observed

NIGHTS_KEPT = 90
RUNS_SEARCHED = 500


@dataclass
class StageRun:
    run_id: str
    at: datetime
    series: dict[str, Series]
    values: dict[str, float]
    facts: dict[str, str]
    alerts: list[Alert] | None = None
    """The stage's own; None if the run was not judged."""

    @classmethod
    def of(cls, record: RunRecord, stage: StageResult) -> Self:
        measured = [(Series.of(stage.name, m), bounded(m.value)) for m in stage.metrics if math.isfinite(m.value)]
        return cls(
            record.run_id,
            utc(record.started_at),
            {series.key: series for series, _ in measured},
            {series.key: value for series, value in measured},
            facts(record, stage),
            [alert for alert in record.verdict.alerts if alert.stage == stage.name] if record.verdict else None,
        )

    def drop_other_units(self, tonight: Self) -> None:
        for key, series in tonight.series.items():
            if key in self.series and self.series[key].unit != series.unit:
                del self.series[key], self.values[key]


class StageHistory:
    def __init__(self, stage: str, conditions: str, earlier: list[StageRun], tonight: StageRun) -> None:
        """`earlier` is oldest first."""
        self.stage, self.conditions, self.earlier, self.tonight = stage, conditions, earlier, tonight
        self.all = [*earlier, tonight]

    def having(self, key: str) -> list[StageRun]:
        """A night without the series is a gap, and is passed over."""
        return [night for night in self.all if key in night.values]

    def values(self, key: str) -> list[float]:
        return [night.values[key] for night in self.having(key)]

    @property
    def last_alerts(self) -> list[Alert]:
        return next((night.alerts for night in reversed(self.earlier) if night.alerts is not None), [])


def runs_before(record: RunRecord, history: History) -> list[RunEntry]:
    began = utc(record.started_at)
    earlier = [run for run in history.runs(record.name) if run.started_at <= began and run.run_id != record.run_id]
    return earlier[:RUNS_SEARCHED]


def _alike(earlier: StageResult, record: RunRecord) -> bool:
    """Series of single links are no history for those of their classes, and have not vanished either."""
    return BY_CLASS in earlier.details or BY_CLASS not in record.stage(earlier.name).details


def stage_histories(record: RunRecord, history: History) -> list[StageHistory]:
    """For each of the run's stages."""
    stages = {stage.name: StageRun.of(record, stage) for stage in record.stages}
    wanted = {name: conditions_id(record, name) for name in stages}
    tonights = {name: observed(record, name) for name in stages}
    seen = dict(tonights)
    found: dict[str, list[StageRun]] = {name: [] for name in stages}
    for earlier in history.records(runs_before(record, history)):
        for stage in earlier.stages:
            name = stage.name
            if is_comparable(stage) and wanted.get(name) == conditions_id(earlier, name) and _alike(stage, record):
                # What a run did not record, such as the revision of its weights, is as in the next run that did.
                seen[name] = seen[name] | observed(earlier, name)
                if tonights[name].items() <= seen[name].items():
                    found[name].append(StageRun.of(earlier, stage))
                    found[name][-1].drop_other_units(stages[name])
        wanted = {name: conditions for name, conditions in wanted.items() if len(found[name]) < NIGHTS_KEPT}
        if not wanted:
            break
    return [
        StageHistory(name, conditions_id(record, name), found[name][::-1], tonight) for name, tonight in stages.items()
    ]
