"""The verdict on one run, from the runs before it."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Set
from functools import cache, partial

from nighttrain.common.text import count
from nighttrain.common.verdict import Alert, Verdict
from nighttrain.errors import InputError
from nighttrain.record import RunRecord, StageResult
from nighttrain.results.alerts import absences, changes, limits, recovery
from nighttrain.results.alerts.detector import MIN_HISTORY
from nighttrain.results.alerts.open_alerts import accepted_ids
from nighttrain.results.alerts.stage_detector import StageDetector
from nighttrain.results.attempts import Attempt, run_folder
from nighttrain.results.history import MOST_DAMAGED_NAMED, History, utc
from nighttrain.results.series import KnownMetrics, is_comparable, key_of
from nighttrain.results.settings import AlertSettings
from nighttrain.results.stage_history import StageHistory, runs_before, stage_histories
from nighttrain.results.wording import noun_for, percent
from nighttrain.storage import Location

URGENCY = ("open", "suspect", "noted", "recovered", "accepted")


def judge(
    record: RunRecord,
    storage: Location,
    settings: AlertSettings,
    known: KnownMetrics,
    rerun: Callable[[str], StageResult | None],
) -> Verdict:
    """`rerun` runs a stage again, or returns None if it cannot. It is called at most once for each suspect stage."""
    history, accepted, verdict = History(storage), accepted_ids(storage), Verdict()
    stages = stage_histories(record, history)
    current = [nights for nights in stages if _is_current(record.stage(nights.stage), nights)]
    judged = [nights for nights in current if is_comparable(record.stage(nights.stage))]
    for nights in stages:
        carried = [alert for alert in recovery.carried(nights, accepted) if alert.state == "open"]
        if nights in judged:
            part = judge_stage(nights, settings, accepted, cache(partial(_values_again, rerun, nights.stage)))
            listed = {alert.id for alert in part.alerts}
            verdict.alerts += part.alerts
            verdict.alerts += [alert for alert in absences.vanished(nights, settings, known) if alert.id not in listed]
            verdict.judged += part.judged
            verdict.too_young += part.too_young
            verdict.detectable |= part.detectable
        elif nights in current:  # a resumed training has no place in a series, but limits need none
            verdict.alerts += [alert for alert in carried if alert.kind != "limit"]
            verdict.alerts += limits.broken_limits(nights, settings, rerun=lambda: None)
        else:
            verdict.alerts += carried
    verdict.alerts += limits.unmatched_limits(record, current, settings, known)
    verdict.alerts += absences.missed(record, history.records(runs_before(record, history)))
    verdict.alerts.sort(key=lambda alert: URGENCY.index(alert.state))

    told = _told_by_earlier_attempts(record, storage)
    for alert in verdict.alerts:
        alert.new = alert.new and (alert.id, alert.state) not in told
    left_out = [nights.stage for nights in stages if nights not in judged]
    verdict.summary = _summary(verdict, judged, left_out)
    verdict.notes = [*_sensitivity(verdict, judged), *history.warnings(MOST_DAMAGED_NAMED)]
    return verdict


def judge_stage(nights: StageHistory, settings: AlertSettings, accepted: Set[str], rerun: changes.Rerun) -> Verdict:
    alerts = [alert for alert in recovery.carried(nights, accepted) if alert.kind != "limit"]
    ignored = {key for key, series in nights.tonight.series.items() if settings.ignores(series)}
    watched = [series for key, series in nights.tonight.series.items() if series.raises_alerts and key not in ignored]
    alerts = [alert for alert in alerts if not all(member.series in ignored for member in alert.members)]
    for alert in alerts:
        if alert.kind == "regression":
            recovery.follow_regression(alert, nights, settings.min_change)
        else:
            absences.follow_vanished(alert, nights)
    detector = StageDetector(nights, watched, alerts, settings.min_change)
    alerts += changes.improvements(nights, detector, alerts, settings.min_change)
    alerts += changes.regressions(nights, detector, alerts, rerun, settings.min_change)
    alerts += limits.broken_limits(nights, settings, rerun)
    sizes = zip(watched, detector.detectable(), strict=True)
    return Verdict(
        alerts=alerts,
        judged=len(detector.judged),
        too_young=len(watched) - len(detector.judged),
        detectable={series.key: round(size, 4) for series, size in sizes if size is not None},
    )


def _is_current(stage: StageResult, nights: StageHistory) -> bool:
    """A stage that a retry took over from an old night must not close the alerts of the nights since."""
    is_outdated = stage.started_at and nights.earlier and utc(stage.started_at) < nights.earlier[-1].at
    return stage.status == "completed" and not is_outdated


def _values_again(rerun: Callable[[str], StageResult | None], stage: str) -> dict[str, float] | None:
    result = rerun(stage)
    if result is None or not is_comparable(result):
        return None
    return {key_of(metric): metric.value for metric in result.metrics if math.isfinite(metric.value)}


def _told_by_earlier_attempts(record: RunRecord, storage: Location) -> set[tuple[str, str]]:
    told: set[tuple[str, str]] = set()
    for number in range(1, record.attempt):
        with contextlib.suppress(FileNotFoundError, InputError):
            if verdict := Attempt(run_folder(storage, record.run_id), number).read().verdict:
                told |= {(alert.id, alert.state) for alert in verdict.news}
    return told


def _summary(verdict: Verdict, judged: list[StageHistory], left_out: list[str]) -> str:
    found = ", ".join(count(number, noun) for noun, number in Counter(map(_noun, verdict.alerts)).items() if noun)
    parts = [found] if found else []
    if verdict.judged:
        parts = [f"{found or 'no change'} in {verdict.judged:,} series"]
        if verdict.too_young:
            parts.append(f"too little history for {verdict.too_young:,} more")
    elif verdict.too_young:
        runs = min(max(len(nights.earlier) for nights in judged), MIN_HISTORY - 1)
        parts.append(f"too little history for a verdict: {runs} of the {MIN_HISTORY} comparable runs that it takes")
    if left_out:
        parts.append(f"not judged: {', '.join(left_out)}")
    summary = "; ".join(parts) or "nothing to judge"
    return summary[0].upper() + summary[1:]


def _noun(alert: Alert) -> str:
    if alert.state == "accepted":
        return ""
    return f"open {noun_for(alert)}" if alert.state == "open" and not alert.new else noun_for(alert)


def _sensitivity(verdict: Verdict, judged: list[StageHistory]) -> list[str]:
    """On a noisy machine, "no change" says little. This says how little."""
    sizes = [
        f"{percent(verdict.detectable[key])} in {series.metric}"
        for nights in judged
        for key, series in nights.tonight.series.items()
        if series.role == "headline" and key in verdict.detectable
    ]
    return [f"The smallest lasting change that would be detected: {', '.join(sizes)}"] if sizes else []
