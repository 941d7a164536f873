"""Every figure of the run beside its usual value, for those that get no chart."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nighttrain.common.text import format_size
from nighttrain.common.verdict import Alert
from nighttrain.record import Metric, RunRecord, StageResult
from nighttrain.results.series import Series, key_of
from nighttrain.results.trends import Trend

MOST_ROWS = 1200
"""In all stages together. A large cluster has tens of thousands of series."""


class Row(NamedTuple):
    metric: Metric
    trend: Trend | None
    alerted: bool


def series_tables(
    record: RunRecord, alerts: Sequence[Alert], trends: Sequence[Trend]
) -> list[tuple[StageResult, list[Row]]]:
    """Alerted series come first, and those that raise no alert last."""
    by_key = {(trend.series.stage, trend.series.key): trend for trend in trends}
    alerted = {(alert.stage, member.series) for alert in alerts if alert.state == "open" for member in alert.members}
    stages = [stage for stage in record.stages if stage.metrics]
    room = _rows_for_each([len(stage.metrics) for stage in stages])

    def rows(stage: StageResult) -> list[Row]:
        keys = [(stage.name, key_of(metric)) for metric in stage.metrics]
        found = [Row(metric, by_key.get(key), key in alerted) for metric, key in zip(stage.metrics, keys, strict=True)]
        return sorted(found, key=lambda row: (not row.alerted, not Series.of(stage.name, row.metric).raises_alerts))

    return [(stage, rows(stage)[:room]) for stage in stages]


def _rows_for_each(sizes: list[int]) -> int:
    """The most that one stage may list; the small stages leave their share to the large."""
    left = MOST_ROWS
    for done, size in enumerate(sorted(sizes)):
        if size > (share := left // (len(sizes) - done)):
            return share
        left -= size
    return MOST_ROWS


def labels_text(labels: Mapping[str, str | int]) -> str:
    return " · ".join(_label(name, value) for name, value in labels.items())


def _label(name: str, value: str | int) -> str:
    if name == "bytes" and isinstance(value, int) and value > 0:
        return format_size(value)
    return str(value) if name in ("transport", "direction", "pattern", "link") else f"{name} {value}"
