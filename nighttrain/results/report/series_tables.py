"""Every figure of the run beside its usual value, for those that get no chart."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nighttrain.record import Metric, RunRecord, StageResult
from nighttrain.results.series import Series, key_of
from nighttrain.results.trends import NIGHTS_OF_A_LEVEL, Trend
from nighttrain.results.wording import figure, percent, relative_change
from nighttrain.verdict import Alert
from nighttrain.wording import format_size

MOST_ROWS = 1200
"""In all stages together. A large cluster has tens of thousands of series."""


@dataclass(frozen=True)
class Row:
    metric: str
    labels: str
    value: str
    usual: str
    change: str
    detectable: str
    alerted: bool


@dataclass(frozen=True)
class SeriesTable:
    stage: str
    rows: list[Row]
    total: int


def series_tables(record: RunRecord, trends: Sequence[Trend]) -> list[SeriesTable]:
    by_key = {(trend.series.stage, trend.series.key): trend for trend in trends}
    alerts = [alert for alert in (record.verdict.alerts if record.verdict else []) if alert.state == "open"]
    alerted = {(alert.stage, member.series) for alert in alerts for member in alert.members}
    stages = [stage for stage in record.stages if stage.metrics]
    room = _rows_for_each([len(stage.metrics) for stage in stages])

    def table(stage: StageResult) -> SeriesTable:
        def urgency(metric: Metric) -> tuple[bool, bool]:
            return (stage.name, key_of(metric)) not in alerted, not Series.of(stage.name, metric).raises_alerts

        shown = [(metric, (stage.name, key_of(metric))) for metric in sorted(stage.metrics, key=urgency)[:room]]
        rows = [_row(metric, by_key.get(key), alerts, key in alerted) for metric, key in shown]
        return SeriesTable(stage.name, rows, len(stage.metrics))

    return [table(stage) for stage in stages]


def _rows_for_each(sizes: list[int]) -> int:
    """The most that one stage may list; the small stages leave their share to the large."""
    left = MOST_ROWS
    for done, size in enumerate(sorted(sizes)):
        if size > (share := left // (len(sizes) - done)):
            return share
        left -= size
    return MOST_ROWS


def _row(metric: Metric, trend: Trend | None, alerts: Sequence[Alert], alerted: bool) -> Row:
    before = usual(trend, alerts if alerted else ()) if trend else None
    return Row(
        metric.name,
        labels_text(metric.labels),
        figure(metric.value, metric.unit),
        "" if before is None else figure(before),
        change_text(before, metric.value),
        percent(trend.detectable) if trend and trend.detectable is not None else "",
        alerted,
    )


def usual(trend: Trend, alerts: Sequence[Alert]) -> float | None:
    """A regression does not become usual by staying open."""
    for alert in alerts:
        if (alert.kind, alert.state, alert.stage) == ("regression", "open", trend.series.stage):
            for member in alert.members:
                if member.series == trend.series.key:
                    return member.before
    earlier = [point.value for point in trend.points[:-1][-NIGHTS_OF_A_LEVEL:]]
    return statistics.median(earlier) if earlier else None


def change_text(before: float | None, after: float) -> str:
    size = None if before is None else relative_change(before, after)
    return "" if size is None else signed(size)


def signed(share: float) -> str:
    text = percent(abs(share))
    return text if text == percent(0) else ("+" if share > 0 else "\N{MINUS SIGN}") + text


def labels_text(labels: Mapping[str, str | int]) -> str:
    return " · ".join(_label(name, value) for name, value in labels.items())


def _label(name: str, value: str | int) -> str:
    if name == "bytes" and isinstance(value, int) and value > 0:
        return format_size(value)
    return str(value) if name in ("transport", "direction", "pattern", "link") else f"{name} {value}"
