"""Bounds that the user has set. They need no history."""

import difflib
from collections import defaultdict

from nighttrain.common.text import did_you_mean
from nighttrain.common.verdict import Alert, Member
from nighttrain.record import RunRecord
from nighttrain.results.alerts.causes import alert_since, finer_metric
from nighttrain.results.alerts.changes import Rerun
from nighttrain.results.series import KnownMetrics, Series, series_key, setting, short_digest
from nighttrain.results.settings import AlertSettings, Limit
from nighttrain.results.stage_history import StageHistory
from nighttrain.results.wording import and_others, figure, relative_change

NEED_REAL_GPUS = ("nccl", "cuda")
"""Transports that no rehearsal measures."""


def broken_limits(nights: StageHistory, settings: AlertSettings, rerun: Rerun) -> list[Alert]:
    """One alert for each limit and group: broken tonight, or met again."""
    last = {alert.id: alert for alert in nights.last_alerts if alert.kind == "limit"}
    alerts = []
    for limit in settings.limits:
        groups = defaultdict(list)
        for series in nights.tonight.series.values():
            if limit.covers(series):
                groups[series.group].append(series)
        for group, covered in groups.items():
            alert_id = short_digest(f"{nights.conditions} {group} {limit.model_dump_json()}")
            earlier = last.get(alert_id)
            was_open = earlier is not None and earlier.state == "open"
            broken = [one for one in covered if limit.bound_broken_by(nights.tonight.values[one.key]) is not None]
            if broken:
                alert = _alert(alert_id, nights, limit, broken, settings.min_change)
                if earlier and was_open:
                    alert = earlier.model_copy(update={"new": False, "title": alert.title, "size": alert.size})
                elif again := rerun():
                    _confirm(alert, nights, limit, again, twice=earlier is not None and earlier.state == "suspect")
                alerts.append(alert)
            elif earlier and was_open:
                title = f"{limit.metric} is within its limit again"
                alerts.append(earlier.model_copy(update={"state": "recovered", "new": True, "title": title}))
    return alerts


def unmatched_limits(
    record: RunRecord, stages: list[StageHistory], settings: AlertSettings, known: KnownMetrics
) -> list[Alert]:
    """A limit that matches no series of a stage that passed has verified nothing, so it counts as broken."""
    measured = [series for nights in stages for series in nights.tonight.series.values()]
    alerts = []
    for limit in settings.limits:
        needs_real_gpus = record.emulated and limit.labels.get("transport") in NEED_REAL_GPUS
        if needs_real_gpus or any(limit.covers(series) for series in measured):
            continue
        name = series_key(limit.metric, limit.labels)
        stage: str | None
        if namesakes := [series for series in measured if series.metric == limit.metric]:
            stage, hint = namesakes[0].stage, did_you_mean(name, [series.key for series in namesakes], cutoff=0)
        else:
            stage = _expected_stage(limit.metric, record, known)
            hint = did_you_mean(name, [series.metric for series in measured])
        if nights := next((one for one in stages if one.stage == stage), None):
            alert_id = short_digest(f"{nights.conditions} unmatched {limit.model_dump_json()}")
            alert = Alert(
                id=alert_id,
                kind="limit",
                new=all(one.id != alert_id for one in nights.last_alerts),
                stage=nights.stage,
                title=f"alerts.limits names {name}, which this run did not measure.{hint}",
                first_bad_at=nights.tonight.at,
                first_bad_run=record.run_id,
                raised_at=nights.tonight.at,
            )
            alerts.append(alert)
    return alerts


def _expected_stage(metric: str, record: RunRecord, known: KnownMetrics) -> str | None:
    """None if the metric is occasional, or may be of a benchmark that this run left out, or that failed."""
    if metric in known.stage_of:
        return None if metric in known.occasional else known.stage_of[metric]
    if (job := metric.partition(".")[0]) in record.settings.get("jobs", {}):
        return job
    passed = [stage.name for stage in record.stages if stage.status == "completed"]
    benchmarks = setting(record, "code.benchmarks") or {}
    if any(name not in passed for name in benchmarks):
        return None
    by_prefix = {name.partition(".")[0]: stage for name, stage in known.stage_of.items()}
    if stage := by_prefix.get(metric.partition(".")[0]):
        return stage
    close = difflib.get_close_matches(metric.lower(), known.stage_of, n=1, cutoff=0.8)
    return known.stage_of[close[0]] if close else next(reversed(benchmarks), None)


def _confirm(alert: Alert, nights: StageHistory, limit: Limit, again: dict[str, float], twice: bool) -> None:
    if alert.series not in again:
        return
    alert.rerun = figure(again[alert.series], nights.tonight.series[alert.series].unit)
    repeated = any(limit.bound_broken_by(again[m.series]) is not None for m in alert.members if m.series in again)
    alert.confirmation = "confirmed" if repeated else "not reproduced"
    alert.state = "open" if repeated or twice else "suspect"


def _alert(alert_id: str, nights: StageHistory, limit: Limit, broken: list[Series], min_change: float) -> Alert:
    values = nights.tonight.values
    bounds = {series.key: limit.bound_broken_by(values[series.key]) or 0.0 for series in broken}
    lead = max(broken, key=lambda series: abs(values[series.key] - bounds[series.key]))
    value, bound, having = values[lead.key], bounds[lead.key], nights.having(lead.key)
    onset = len(having) - 1
    while onset and limit.bound_broken_by(having[onset - 1].values[lead.key]) is not None:
        onset -= 1
    side = "below its minimum" if value < bound else "above its maximum"
    return alert_since(
        having,
        onset,
        lead,
        id=alert_id,
        kind="limit",
        title=f"{lead.title()} is {figure(value, lead.unit)}, {side} of {figure(bound)}{and_others(len(broken) - 1)}",
        size=relative_change(bound, value),
        members=[Member(series=key, before=bound) for key, bound in bounds.items()],
        finer=finer_metric(nights, lead, having[onset], lead.is_worse(bound, value), min_change),
    )
