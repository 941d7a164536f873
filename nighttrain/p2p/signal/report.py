"""Turns signal's measurements into metrics, checks and tables."""

import statistics

from nighttrain.p2p import report
from nighttrain.p2p.outliers import far_from_peers
from nighttrain.p2p.plan import Plan
from nighttrain.p2p.report import figure
from nighttrain.p2p.settings import P2PSettings
from nighttrain.p2p.timing import Measurement
from nighttrain.record import Metric, StageResult
from nighttrain.wording import count

OPERATIONS = {"exchange": "add, wait for at least", "ping-pong": "set, wait for equal"}


def stage_result(measurements: list[Measurement], plan: Plan, settings: P2PSettings) -> StageResult:
    pattern, fewest = min(settings.patterns), settings.channels[0]
    titles: dict[str, str] = {mode: f"signal {mode} ({OPERATIONS[mode]})" for mode in settings.patterns}
    tables = report.link_tables(measurements, titles, ("channels", "steps"), str, {})
    headlines = []
    for transport in report.transports_of(measurements):
        measured = report.at_point(measurements, transport, pattern, fewest)
        headlines.append(f"{transport} {figure(statistics.median(m.p50 for m in measured))} µs")
        if len(measured) > 1:
            title = f"Link matrix, {transport}, {pattern}: µs on {_channels(fewest)}"
            tables.append(report.matrix(title, plan.ranks, measured, lambda m: m.p50))
    where = f"{pattern} on {_channels(fewest)}, {count(len(plan.transports), 'link')}"
    return StageResult(
        name="signal",
        summary=f"{'; '.join(headlines)} ({where})",
        metrics=[metric for m in measurements if not m.faults for metric in _metrics(m)],
        checks=report.checks(measurements, "signals", _channels),
        notes=far_from_peers(measurements, settings.slow_factor, _channels) + plan.notes,
        tables=tables,
    )


def _channels(number: int) -> str:
    return count(number, "channel")


def _metrics(m: Measurement) -> list[Metric]:
    labels: report.Labels = {"transport": m.transport, "pattern": m.mode, "channels": m.amount, "link": m.link.name}
    return [
        report.metric("signal.latency_us", m.p50, "µs", "lower", labels, m.samples, "watched"),
        report.metric("signal.latency_p99_us", m.p99, "µs", "lower", labels, [], "detail"),
    ]
