"""An alert stays listed, without being sent again, until it recovers or is accepted."""

import math
import statistics
from collections.abc import Set

from nighttrain.common.verdict import Alert, Member
from nighttrain.results.alerts.changes import title
from nighttrain.results.stage_history import StageHistory, StageRun
from nighttrain.results.wording import figure, relative_change

MOST_NIGHTS_TO_RECOVER = 6
NIGHTS_OF_A_LEVEL = 3
STRAGGLERS = 0.2
"""Among many noisy series, some look bad on any night."""


def carried(nights: StageHistory, accepted: Set[str]) -> list[Alert]:
    """The alerts that were open after the last judged night."""
    return [
        alert.model_copy(deep=True, update={"new": False, "state": "accepted" if alert.id in accepted else "open"})
        for alert in nights.last_alerts
        if alert.state == "open"
    ]


def follow_regression(alert: Alert, nights: StageHistory, min_change: float) -> None:
    """Brings it up to date with tonight."""
    series = nights.tonight.series
    members = [one for one in alert.members if one.series in series and one.unit in (None, series[one.series].unit)]
    if alert.state == "accepted":
        for member in members:  # after a drift, the level since the first bad night is not the one that was accepted
            member.since = _at_present_level(member, nights)[0].run_id
        return
    if not members:
        return
    back = {member.series: _nights_back(member, alert, nights, min_change) for member in members}
    bad = [member for member in members if not back[member.series]]
    if len(bad) <= STRAGGLERS * len(members) and not any(member.series == alert.series for member in bad):
        lead = next((member for member in members if member.series == alert.series), members[0])
        alert.state, alert.new = "recovered", True
        now = figure(nights.tonight.values[lead.series], series[lead.series].unit)
        alert.title = f"{series[lead.series].title()} is back at {now}; it was {figure(lead.before)} before"
        good = max(map(len, back.values()))
        for member in members:
            member.since = (back[member.series] or nights.having(member.series)[-good:])[0].run_id
        return
    lead = next((member for member in bad if member.series == alert.series), bad[0])
    level = statistics.median(night.values[lead.series] for night in _at_present_level(lead, nights))
    if lead.series != alert.series:
        alert.series, alert.rerun = lead.series, ""
    alert.size = relative_change(lead.before, level)
    alert.title = title(series[lead.series], lead.before, level, len(bad) - 1)


def _at_present_level(member: Member, nights: StageHistory) -> list[StageRun]:
    since = next((place for place, night in enumerate(nights.all) if night.run_id == member.since), 0)
    return [night for night in nights.all[since:] if member.series in night.values][-NIGHTS_OF_A_LEVEL:]


def _nights_back(member: Member, alert: Alert, nights: StageHistory, min_change: float) -> list[StageRun]:
    """The last nights, if they show the old level again. The smaller the change was, the more of them it takes."""
    sign = -1 if nights.tonight.series[member.series].better == "higher" else 1
    since = [night for night in nights.having(member.series) if night.at >= alert.first_bad_at]
    excess = [sign * (night.values[member.series] - member.before) for night in since]
    matters = min_change * abs(member.before)
    size = max(statistics.median(excess[:-1] or excess), 2 * member.noise, matters)
    needed = max(1, min(math.ceil((6 * member.noise / size) ** 2), MOST_NIGHTS_TO_RECOVER)) if size else 1
    near = min(size / 3, max(2 * member.noise, matters))
    return since[-needed:] if len(since) > needed and statistics.median(excess[-needed:]) <= near else []
