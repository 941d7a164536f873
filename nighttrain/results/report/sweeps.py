"""Bandwidth and latency against size, and a signal's latency against its channels."""

import math
import statistics

from nighttrain.common.text import count, format_size
from nighttrain.record import Metric, RunRecord
from nighttrain.results.report.drawing import INK, LINES, Axes, Chart, draw, tick
from nighttrain.results.report.links import BANDWIDTH, BUS_BANDWIDTH, LATENCY, SIGNAL, Sweep, crosses_nodes

MOST_TICKS = 4
LINEAR = (BANDWIDTH, BUS_BANDWIDTH)

Curve = dict[int, list[float]]
"""For each size, a value from each link."""


def sweep_charts(record: RunRecord) -> list[Chart]:
    """Bandwidth in each direction; a latency in its first mode only."""
    measured = {sweep: sweep.by_mode(record) for sweep in (BANDWIDTH, LATENCY, SIGNAL, BUS_BANDWIDTH)}
    names = dict.fromkeys(_line_name(one) for modes in measured.values() for its in modes.values() for one in its)
    colours = {name: LINES[n % len(LINES)] for n, name in enumerate(names)}  # the same in every chart
    charts = []
    for sweep, modes in measured.items():
        shown = list(modes) if sweep in LINEAR else list(modes)[:1]
        charts += [_chart(sweep, mode, modes[mode], colours) for mode in shown]
    return charts


def _chart(sweep: Sweep, mode: str, metrics: list[Metric], colours: dict[str, str]) -> Chart:
    curves: dict[str, Curve] = {}
    for metric in sorted(metrics, key=lambda metric: int(metric.labels[sweep.along])):
        curves.setdefault(_line_name(metric), {}).setdefault(int(metric.labels[sweep.along]), []).append(metric.value)
    title = f"{sweep.title}, {mode}"
    subtitle = f"{metrics[0].unit} against {'size' if sweep.along == 'bytes' else sweep.along}"
    if any(len(values) > 1 for curve in curves.values() for values in curve.values()):
        subtitle += f"; median and range over {count(len({m.labels.get('link') for m in metrics}), 'link')}"
    svg = draw(title, lambda axes: _plot(axes, sweep, curves, colours))
    return Chart(title, subtitle, svg, [(name, colours[name]) for name in curves])


def _line_name(metric: Metric) -> str:
    """A link within a node and one across nodes have no meaningful median."""
    return f"{metric.labels['transport']}{' across nodes' if crosses_nodes(metric) else ''}"


def _plot(axes: Axes, sweep: Sweep, curves: dict[str, Curve], colours: dict[str, str]) -> None:
    # Logarithms on plain axes: matplotlib's own log scales would cost more than the rest of the chart.
    height = float if sweep in LINEAR else math.log10
    for name, curve in curves.items():
        places, colour = [math.log2(amount) for amount in curve], INK[colours[name]]
        low, middle, high = ([height(of(its)) for its in curve.values()] for of in (min, statistics.median, max))
        axes.plot(places, middle, color=colour, marker="o", clip_on=False)
        if low != high:
            axes.fill_between(places, low, high, color=colour, alpha=0.18, linewidth=0)
    amounts = _spaced(sorted({amount for curve in curves.values() for amount in curve}))
    labels = map(format_size, amounts) if sweep.along == "bytes" else map(str, amounts)
    axes.set_xticks([math.log2(amount) for amount in amounts], labels)
    if sweep in LINEAR:
        axes.set_ylim(bottom=0)
    else:
        _decades(axes)


def _spaced(amounts: list[int]) -> list[int]:
    """The largest, and as many of the others as have room for a label."""
    gap = math.log2(amounts[-1] / amounts[0]) / (MOST_TICKS + 0.5)
    kept = amounts[-1:]
    for amount in reversed(amounts[:-1]):
        if math.log2(kept[-1] / amount) >= gap:
            kept.append(amount)
    return kept[::-1]


def _decades(axes: Axes) -> None:
    low, high = axes.dataLim.intervaly
    powers = range(math.floor(low), math.ceil(high) + 1)
    powers = powers[:: 1 + len(powers) // 8]
    axes.set_yticks(powers, [tick(10.0**power) for power in powers])
    axes.set_ylim(math.floor(low) - 0.05, math.ceil(high) + 0.05)
