"""The few series that are worth a chart: those of the alerts, and one or two for each group."""

import math
import statistics
from collections.abc import Sequence
from datetime import timedelta

from markupsafe import Markup

from nighttrain.common.verdict import Alert
from nighttrain.results.report.drawing import INK, Axes, draw
from nighttrain.results.report.opening import tone_of
from nighttrain.results.trends import Trend
from nighttrain.results.wording import relative_change, signed

MOST_ALERT_CHARTS = 6
MOST_HEADLINES = 12
MOST_DOTS = 30
LEAST_MARGIN = 0.08
"""Above and below the usual value, so that a steady series looks steady."""


def alert_trends(alerts: Sequence[Alert], trends: Sequence[Trend]) -> list[Trend | None]:
    """One for each alert; None if its series was not measured tonight, or the page has no room."""
    by_key = {(trend.series.stage, trend.series.key): trend for trend in trends}
    chosen: list[Trend | None] = []
    for alert in alerts:
        has_room = len(chosen) - chosen.count(None) < MOST_ALERT_CHARTS
        chosen.append(by_key.get((alert.stage, alert.series)) if has_room else None)
    return chosen


def headline_trends(trends: Sequence[Trend], shown: Sequence[Trend | None]) -> list[Trend]:
    """Without those that are `shown` already."""
    groups: dict[tuple[str, str], list[Trend]] = {}
    for trend in trends:
        groups.setdefault((trend.series.stage, trend.series.group), []).append(trend)
    chosen = []
    for members in groups.values():
        headlines = [trend for trend in members if trend.series.role == "headline"]
        chosen += headlines or [next((trend for trend in members if trend.series.role == "watched"), members[0])]
    return [trend for trend in chosen if trend not in shown][:MOST_HEADLINES]


def draw_trend(trend: Trend, alert: Alert | None) -> Markup:
    description = f"{trend.series.key} over {len(trend.points)} runs" + (f", for alert {alert.id}" if alert else "")
    return draw(description, lambda axes: _plot(axes, trend, alert))


def _plot(axes: Axes, trend: Trend, alert: Alert | None) -> None:
    values = [point.value for point in trend.points]
    last = len(values) - 1
    axes.plot(values, color=INK["line-1"], marker="o" if last < MOST_DOTS else "", markersize=3.5)
    axes.plot(last, values[-1], "o", color=INK[tone_of(alert) if alert else "line-1"], markersize=7, clip_on=False)
    members = alert.members if alert and alert.kind == "limit" else []
    limits = [one.before for one in members if one.series == trend.series.key]
    for limit in limits:
        axes.axhline(limit, color=INK["bad"], linewidth=1, linestyle=(0, (4, 3)))
    _mark_changes(axes, trend, alert)

    middle = statistics.median(values)
    margin = abs(middle) * LEAST_MARGIN or 1e-9
    low, high = min(*values, *limits, middle - margin), max(*values, *limits, middle + margin)
    if not any([*values, *limits]):
        low, high = 0, 1
    axes.set_ylim(low - 0.1 * (high - low), high + 0.1 * (high - low))
    axes.set_xlim(-0.02 * last, 1.03 * last)
    _date_ticks(axes, trend)


def _mark_changes(axes: Axes, trend: Trend, alert: Alert | None) -> None:
    """A line where each change began. The latest come first, since labels that would collide are left out."""
    last, labelled_at = len(trend.points) - 1, math.inf
    for change in reversed(trend.changes):
        colour, place = INK["bad" if change.worse else "good"], change.index - 0.5
        axes.axvline(place, color=colour, linewidth=1, linestyle=(0, (4, 3)))
        if labelled_at == math.inf:
            axes.axvspan(place, 1.03 * last, color=colour, alpha=0.1, linewidth=0)
        size = relative_change(change.before, change.after)
        if alert and alert.kind != "limit" and trend.points[change.index].run_id == alert.first_bad_run:
            size = alert.size or size  # the detector's baseline is longer than a chart's
        if size is not None and labelled_at - place > 0.2 * last:
            axes.text(place, 1.03, signed(size), color=colour, ha="center", transform=axes.get_xaxis_transform())
        labelled_at = min(labelled_at, place)


def _date_ticks(axes: Axes, trend: Trend) -> None:
    """Runs are evenly spaced, however long the gaps between them."""
    points, last = trend.points, len(trend.points) - 1
    within_a_day = points[-1].at - points[0].at < timedelta(hours=20)
    places = sorted({0, last // 2, last})
    moments = [points[place].at for place in places]
    axes.set_xticks(places, [f"{at:%H:%M}" if within_a_day else f"{at.day} {at:%b}" for at in moments])
