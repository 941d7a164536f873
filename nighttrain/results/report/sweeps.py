"""Bandwidth and latency against size, and a signal's latency against its channels."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from nighttrain.common.text import count, format_size
from nighttrain.record import Metric, RunRecord
from nighttrain.results.report.drawing import INK, LINES, Chart, draw, tick
from nighttrain.results.report.links import crosses_nodes, measured

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_TICKS = 4

Curve = dict[int, list[float]]
"""For each size, a value from each link."""


def sweep_charts(record: RunRecord) -> list[Chart]:
    bandwidth = measured(record, "sendrecv.bandwidth_gb_s", "direction", "bytes")
    latency = measured(record, "sendrecv.latency_us", "direction", "bytes")
    signals = measured(record, "signal.latency_us", "pattern", "channels")
    everything = [metric for modes in (bandwidth, latency, signals) for its in modes.values() for metric in its]
    names = dict.fromkeys(map(_line_name, everything))
    colours = {name: LINES[n % len(LINES)] for n, name in enumerate(names)}  # the same in every chart

    def chart(title: str, metrics: list[Metric], along: str, logarithmic: bool) -> Chart:
        curves = _curves(metrics, along)
        label = format_size if along == "bytes" else str
        svg = draw(title, lambda axes: _plot(axes, curves, colours, label, logarithmic))
        subtitle = f"{metrics[0].unit} against {'size' if along == 'bytes' else along}"
        if any(len(values) > 1 for curve in curves.values() for values in curve.values()):
            subtitle += f"; median and range over {count(len({m.labels.get('link') for m in metrics}), 'link')}"
        return Chart(title, subtitle, svg, [(name, colours[name]) for name in curves])

    return [
        *(chart(f"Bandwidth, {mode}", its, "bytes", False) for mode, its in bandwidth.items()),
        *(chart(f"Latency, {mode}", its, "bytes", True) for mode, its in list(latency.items())[:1]),
        *(chart(f"Signal latency, {mode}", its, "channels", True) for mode, its in list(signals.items())[:1]),
    ]


def _line_name(metric: Metric) -> str:
    """A link within a node and one across nodes have no meaningful median."""
    return f"{metric.labels['transport']}{' across nodes' if crosses_nodes(metric) else ''}"


def _curves(metrics: Sequence[Metric], along: str) -> dict[str, Curve]:
    curves: dict[str, Curve] = {}
    for metric in sorted(metrics, key=lambda metric: int(metric.labels[along])):
        curves.setdefault(_line_name(metric), {}).setdefault(int(metric.labels[along]), []).append(metric.value)
    return curves


def _plot(
    axes: "Axes", curves: dict[str, Curve], colours: dict[str, str], label: Callable[[int], str], logarithmic: bool
) -> None:
    # Logarithms on plain axes: matplotlib's own log scales would cost more than the rest of the chart.
    def height(value: float) -> float:
        return math.log10(value) if logarithmic else value

    for name, curve in curves.items():
        places, colour = [math.log2(amount) for amount in curve], INK[colours[name]]
        low, middle, high = ([height(of(its)) for its in curve.values()] for of in (min, statistics.median, max))
        axes.plot(places, middle, color=colour, marker="o", clip_on=False)
        if low != high:
            axes.fill_between(places, low, high, color=colour, alpha=0.18, linewidth=0)
    amounts = _spaced(sorted({amount for curve in curves.values() for amount in curve}))
    axes.set_xticks([math.log2(amount) for amount in amounts], map(label, amounts))
    if logarithmic:
        _decades(axes)
    else:
        axes.set_ylim(bottom=0)


def _spaced(amounts: list[int]) -> list[int]:
    """The largest, and as many of the others as have room for a label."""
    gap = math.log2(amounts[-1] / amounts[0]) / (MOST_TICKS + 0.5)
    kept = amounts[-1:]
    for amount in reversed(amounts[:-1]):
        if math.log2(kept[-1] / amount) >= gap:
            kept.append(amount)
    return kept[::-1]


def _decades(axes: "Axes") -> None:
    low, high = axes.dataLim.intervaly
    powers = range(math.floor(low), math.ceil(high) + 1)
    powers = powers[:: 1 + len(powers) // 8]
    axes.set_yticks(powers, [tick(10.0**power) for power in powers])
    axes.set_ylim(math.floor(low) - 0.05, math.ceil(high) + 0.05)
