"""Bounds that the user has set. They need no history."""

from collections import defaultdict

from nighttrain.results.alerts.causes import finer_metric, what_differs
from nighttrain.results.alerts.changes import Rerun
from nighttrain.results.nights import Nights
from nighttrain.results.series import Series, short_digest
from nighttrain.results.settings import AlertSettings, Limit
from nighttrain.results.wording import count, figure, relative_change
from nighttrain.verdict import Alert, Member


def applies(limit: Limit, series: Series) -> bool:
    return series.metric == limit.metric and all(str(series.labels.get(k)) == str(v) for k, v in limit.labels.items())


def broken_limits(nights: Nights, settings: AlertSettings, rerun: Rerun) -> list[Alert]:
    """One alert for each limit and group: broken tonight, or met again."""
    last = {alert.id: alert for alert in nights.last_alerts if alert.kind == "limit"}
    alerts = []
    for limit in settings.limits:
        groups = defaultdict(list)
        for series in nights.tonight.series.values():
            if applies(limit, series):
                groups[series.group].append(series)
        for group, covered in groups.items():
            alert_id = short_digest(f"{nights.conditions} {group} {limit.model_dump_json()}")
            earlier = last.get(alert_id)
            was_open = earlier is not None and earlier.state == "open"
            broken = [one for one in covered if _bound_passed(limit, nights.tonight.values[one.key]) is not None]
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


def _bound_passed(limit: Limit, value: float) -> float | None:
    if limit.min is not None and value < limit.min:
        return limit.min
    return limit.max if limit.max is not None and value > limit.max else None


def _confirm(alert: Alert, nights: Nights, limit: Limit, again: dict[str, float], twice: bool) -> None:
    if alert.series not in again:
        return
    alert.rerun = figure(again[alert.series], nights.tonight.series[alert.series].unit)
    repeated = any(_bound_passed(limit, again[m.series]) is not None for m in alert.members if m.series in again)
    alert.confirmation = "confirmed" if repeated else "not reproduced"
    alert.state = "open" if repeated or twice else "suspect"


def _alert(alert_id: str, nights: Nights, limit: Limit, broken: list[Series], min_change: float) -> Alert:
    values = nights.tonight.values
    bounds = {series.key: _bound_passed(limit, values[series.key]) or 0.0 for series in broken}
    lead = max(broken, key=lambda series: abs(values[series.key] - bounds[series.key]))
    value, bound, having = values[lead.key], bounds[lead.key], nights.having(lead.key)
    onset = len(having) - 1
    while onset and _bound_passed(limit, having[onset - 1].values[lead.key]) is not None:
        onset -= 1
    side = "below its minimum" if value < bound else "above its maximum"
    more = f"; {count(len(broken) - 1, 'more series')} too" if len(broken) > 1 else ""
    return Alert(
        id=alert_id,
        kind="limit",
        stage=nights.stage,
        group=lead.group,
        title=f"{lead.title()} is {figure(value, lead.unit)}, {side} of {figure(bound)}{more}",
        series=lead.key,
        size=relative_change(bound, value),
        members=[Member(series=key, before=bound) for key, bound in bounds.items()],
        first_bad_at=having[onset].at,
        first_bad_run=having[onset].run_id,
        last_good_run=having[onset - 1].run_id if onset else "",
        raised_at=nights.tonight.at,
        differences=what_differs(having, onset) if onset else [],
        finer=finer_metric(nights, lead, having[onset], (value < bound) == (lead.better == "higher"), min_change),
    )
