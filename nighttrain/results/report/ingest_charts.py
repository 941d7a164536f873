"""Data nodes against throughput."""

import math
import statistics

from nighttrain.record import RunRecord
from nighttrain.results.report.drawing import INK, Axes, Chart, draw, tick
from nighttrain.results.report.trainings import stage_named

MOST_COUNTS_LABELLED = 8

Points = list[dict[str, float]]


def ingest_charts(record: RunRecord) -> list[Chart]:
    points: Points = stage_named(record, "ingest").details.get("timeline", [])
    if not points:
        return []
    over_time = draw("Rows per second and data nodes over time", lambda axes: _over_time(axes, points))
    legend = [("rows/s", "line-1"), ("data nodes (right)", "line-2")]
    charts = [Chart("During ingest", "from the first request for data, warm-up included", over_time, legend)]
    # The seconds before the first batch say nothing about what a node is worth.
    flowing = points[next((n for n, point in enumerate(points) if point["rows_per_s"]), 0) :]
    if len({point["data_nodes"] for point in flowing}) > 1:
        by_nodes = draw("Rows per second by number of data nodes", lambda axes: _by_nodes(axes, flowing))
        charts.append(Chart("Throughput by number of data nodes", "mean rows/s, from the first batch on", by_nodes))
    return charts


def _over_time(axes: Axes, points: Points) -> None:
    """Each point describes the interval that it ends."""
    edges = [0, *(point["at_s"] for point in points)]
    rates, nodes = ([point[name] for point in points] for name in ("rows_per_s", "data_nodes"))
    axes.stairs(rates, edges, fill=True, color=INK["line-1"], alpha=0.15, linewidth=0)
    axes.stairs(rates, edges, baseline=None, color=INK["line-1"], linewidth=1.5)
    axes.set(xlim=(0, edges[-1] or 1), ylim=(0, 1.2 * max(rates) or 1))
    axes.locator_params("x", nbins=5, steps=[1, 2, 5, 10])
    axes.xaxis.set_major_formatter(lambda seconds, _: f"{tick(seconds)} s" if seconds else "0")

    right = axes.twinx()
    right.stairs(nodes, edges, baseline=None, color=INK["line-2"], linewidth=1.75)
    most = max(nodes)
    fewest = [min(nodes)] if 0.1 * most < min(nodes) < 0.85 * most else []  # if its label has room
    right.set(ylim=(0, 1.05 * most or 1), yticks=[*fewest, most])
    right.tick_params(right=False, left=False, length=0, labelcolor=INK["line-2"])
    right.grid(False)
    axes.tick_params(left=False)  # twinx turns them on


def _by_nodes(axes: Axes, points: Points) -> None:
    counts = sorted({int(point["data_nodes"]) for point in points})
    rates = [statistics.fmean(p["rows_per_s"] for p in points if p["data_nodes"] == count) for count in counts]
    bars = axes.bar(range(len(counts)), rates, width=0.6, color=INK["line-1"])
    every = math.ceil(len(counts) / MOST_COUNTS_LABELLED)
    axes.set_xticks(range(0, len(counts), every), map(str, counts[::every]))
    if len(counts) < MOST_COUNTS_LABELLED:
        axes.bar_label(bars, [tick(float(f"{rate:.3g}")) for rate in rates], color=INK["muted"], padding=2)
    axes.margins(y=0.15)
