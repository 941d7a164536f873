"""From the series that moved to alerts: one for each group, confirmed by a rerun where there can be one."""

import math
from collections.abc import Callable
from itertools import takewhile

from nighttrain.common.verdict import Alert, Member
from nighttrain.results.alerts import suspects
from nighttrain.results.alerts.causes import alert_since, finer_metric
from nighttrain.results.alerts.detector import LOOK_BACK
from nighttrain.results.alerts.stage_detector import StageDetector
from nighttrain.results.alerts.suspects import Candidate, convincing
from nighttrain.results.series import Series, short_digest
from nighttrain.results.stage_history import StageHistory
from nighttrain.results.wording import and_others, figure, movement, relative_change

SECOND_STEP = 0.05
"""A series whose alert is open raises another only if it drops by this much more, from one night to the next."""

Rerun = Callable[[], dict[str, float] | None]
"""The stage's values when run again; None if it cannot be."""


def improvements(nights: StageHistory, detector: StageDetector, carried: list[Alert], min_change: float) -> list[Alert]:
    """Nights that were never judged are gone through too: a speed-up among them would hide a slowdown after it."""
    unjudged = len(list(takewhile(lambda night: night.alerts is None, reversed(nights.earlier))))
    alerts: list[Alert] = []
    for nights_ago in range(min(unjudged, LOOK_BACK), -1, -1):
        for group, moved in detector.moved(worse=False, nights_ago=nights_ago).items():
            better = convincing(moved, detector.group_sizes[group], suspects.OF_GOOD_NEWS, sudden_for=2)
            for one in better:
                detector.restart(one.shift.row, one.shift.onset)
            if news := [one for one in better if not _joins(one, carried)]:
                alert = _alert(nights, news, min_change)
                alert.state, alert.new = "noted", not _follows_improvement(nights, alerts, alert, news)
                alerts.append(alert)
    return alerts


def regressions(
    nights: StageHistory, detector: StageDetector, carried: list[Alert], rerun: Rerun, min_change: float
) -> list[Alert]:
    alerts = []
    for group, moved in detector.moved(worse=True).items():
        size = detector.group_sizes[group]
        if not (suspected := [one for one in convincing(moved, size) if not _joins(one, carried)]):
            continue
        if (again := rerun()) is None or not any(one.series.key in again for one in suspected):
            again, repeated = {}, []
            sure = convincing(suspected, size, suspects.WITHOUT_RERUN, sudden_for=2)
        else:
            repeated = [one for one in suspected if one.is_repeated_by(again.get(one.series.key, one.shift.before))]
            repeated = convincing(repeated, size)
            # What is bad night after night is real, even if a second run on a warm cluster is not.
            sure = repeated or convincing(suspected, size, suspects.DESPITE_RERUN, sudden_for=math.inf)
        alert = _alert(nights, sure or suspected, min_change)
        alert.state = "open" if sure else "suspect"
        if again:
            alert.confirmation = "confirmed" if repeated else "not reproduced"
        if alert.series in again:
            alert.rerun = figure(again[alert.series], nights.tonight.series[alert.series].unit)
        alerts.append(alert)
    return alerts


def title(series: Series, before: float, after: float, others: int) -> str:
    return movement(series.title(), before, after, series.unit) + and_others(others)


def _alert(nights: StageHistory, moved: list[Candidate], min_change: float) -> Alert:
    lead = max(moved, key=lambda one: (one.series.role == "headline", one.shift.deviations))
    series, shift, first = lead.series, lead.shift, lead.first
    return alert_since(
        lead.nights,
        shift.onset,
        series,
        lead.is_sudden(),
        id=short_digest(f"{nights.conditions} {series.group} {shift.worse} {first.run_id}"),
        kind="regression" if shift.worse else "improvement",
        title=title(series, shift.before, shift.after, len(moved) - 1),
        size=relative_change(shift.before, shift.after),
        members=[_member(one) for one in moved],
        finer=finer_metric(nights, series, first, shift.worse, min_change),
    )


def _member(one: Candidate) -> Member:
    series, shift = one.series, one.shift
    return Member(series=series.key, before=shift.before, unit=series.unit, noise=shift.noise, since=one.first.run_id)


def _joins(one: Candidate, carried: list[Alert]) -> bool:
    """Adds it to an open alert, if it is more of the same: a series that was slow to show, or a drift going on."""
    for alert in reversed(carried):
        if (alert.kind, alert.state, alert.group) != ("regression", "open", one.series.group):
            continue
        shift, member = one.shift, next((m for m in alert.members if m.series == one.series.key), None)
        if member is None:
            stands_out = one.is_sudden() or one.series.role == "headline"
            soon_after = sum(alert.raised_at < night.at <= one.first.at for night in one.nights) <= LOOK_BACK
            if shift.worse and (one.first.at <= alert.raised_at or (soon_after and not stands_out)):
                alert.members.append(_member(one))
                return True
        elif shift.worse and _is_second_step(one):
            return False
        else:
            member.since = one.first.run_id
            return True
    return False


def _is_second_step(one: Candidate) -> bool:
    key, shift = one.series.key, one.shift
    overnight = abs(one.first.values[key] - one.nights[shift.onset - 1].values[key])
    return one.is_sudden() and overnight >= max(SECOND_STEP * abs(shift.before), abs(shift.after - shift.before) / 2)


def _follows_improvement(nights: StageHistory, tonight: list[Alert], alert: Alert, moved: list[Candidate]) -> bool:
    """The series of a group do not all show one improvement on the same night. It is announced once."""
    recent = [*(one for night in nights.earlier[-LOOK_BACK:] for one in night.alerts or []), *tonight]
    told = [one.raised_at for one in recent if one.kind == "improvement" and one.group == alert.group]
    return bool(told) and not any(one.is_sudden() and one.first.at > max(told) for one in moved)
