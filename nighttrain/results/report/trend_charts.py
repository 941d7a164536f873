"""The few series that are worth a chart: those of the alerts, and one or two for each group."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from markupsafe import Markup

from nighttrain.results.report.drawing import INK, draw
from nighttrain.results.report.opening import tone_of
from nighttrain.results.report.series_tables import change_text, labels_text, signed, usual
from nighttrain.results.trends import Trend
from nighttrain.results.wording import relative_change
from nighttrain.verdict import Alert

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_ALERT_CHARTS = 6
MOST_HEADLINES = 12
MOST_DOTS = 30
LEAST_MARGIN = 0.08
"""Above and below the usual value, so that a steady series looks steady."""


@dataclass(frozen=True)
class TrendChart:
    trend: Trend
    labels: str
    change: str
    svg: Markup | None
    """None for a series' first run."""


def alert_charts(alerts: Sequence[Alert], trends: Sequence[Trend]) -> list[TrendChart | None]:
    """One for each alert; None if its series was not measured tonight."""
    by_key = {(trend.series.stage, trend.series.key): trend for trend in trends}
    charts: list[TrendChart | None] = []
    for alert in alerts:
        trend = by_key.get((alert.stage, alert.series))
        has_room = sum(chart is not None for chart in charts) < MOST_ALERT_CHARTS
        charts.append(_chart(trend, alerts, alert) if trend and has_room else None)
    return charts


def headline_charts(
    alerts: Sequence[Alert], trends: Sequence[Trend], shown: Sequence[TrendChart | None]
) -> list[TrendChart]:
    """Without those that are `shown` already."""
    groups: dict[tuple[str, str], list[Trend]] = {}
    for trend in trends:
        groups.setdefault((trend.series.stage, trend.series.group), []).append(trend)
    chosen = []
    for members in groups.values():
        headlines = [trend for trend in members if trend.series.role == "headline"]
        chosen += headlines or [min(members, key=lambda trend: trend.series.role != "watched")]
    chosen = [trend for trend in chosen if not any(chart and chart.trend is trend for chart in shown)]
    return [_chart(trend, alerts) for trend in chosen[:MOST_HEADLINES]]


def _chart(trend: Trend, alerts: Sequence[Alert], alert: Alert | None = None) -> TrendChart:
    description = f"{trend.series.key} over {len(trend.points)} runs" + (f", for alert {alert.id}" if alert else "")
    svg = draw(description, lambda axes: _plot(axes, trend, alert)) if len(trend.points) > 1 else None
    change = change_text(usual(trend, alerts), trend.points[-1].value)
    return TrendChart(trend, labels_text(trend.series.labels), change, svg)


def _plot(axes: "Axes", trend: Trend, alert: Alert | None) -> None:
    values = [point.value for point in trend.points]
    last = len(values) - 1
    axes.plot(values, color=INK["line-1"], marker="o" if last < MOST_DOTS else "", markersize=3.5)
    axes.plot(last, values[-1], "o", color=INK[tone_of(alert) if alert else "line-1"], markersize=7, clip_on=False)
    limits = (
        [one.before for one in alert.members if one.series == alert.series] if alert and alert.kind == "limit" else []
    )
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


def _mark_changes(axes: "Axes", trend: Trend, alert: Alert | None) -> None:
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


def _date_ticks(axes: "Axes", trend: Trend) -> None:
    """Runs are evenly spaced, however long the gaps between them."""
    points, last = trend.points, len(trend.points) - 1
    within_a_day = points[-1].at - points[0].at < timedelta(hours=20)
    places = sorted({0, last // 2, last})
    moments = [points[place].at for place in places]
    axes.set_xticks(places, [f"{at:%H:%M}" if within_a_day else f"{at.day} {at:%b}" for at in moments])
