"""Turns sendrecv's measurements into metrics, checks and tables."""

import statistics

from nighttrain.p2p import report
from nighttrain.p2p.outliers import far_from_peers
from nighttrain.p2p.plan import Plan
from nighttrain.p2p.report import figure
from nighttrain.p2p.settings import P2PSettings
from nighttrain.p2p.timing import Measurement
from nighttrain.record import Metric, StageResult
from nighttrain.wording import count, format_size


def stage_result(measurements: list[Measurement], plan: Plan, settings: P2PSettings) -> StageResult:
    direction, smallest, largest = min(settings.directions), settings.sizes[0], settings.sizes[-1]
    titles: dict[str, str] = {mode: f"sendrecv {mode}" for mode in settings.directions}
    tables = report.link_tables(measurements, titles, ("size", "iters"), format_size, {"GB/s": _gb_s})
    headlines = []
    for transport in report.transports_of(measurements):
        small = report.at_point(measurements, transport, direction, smallest)
        large = report.at_point(measurements, transport, direction, largest)
        latency, bandwidth = statistics.median(m.p50 for m in small), statistics.median(map(_gb_s, large))
        headlines.append(f"{transport} {figure(latency)} µs, {figure(bandwidth)} GB/s")
        if len(small) > 1:
            title = f"Link matrix, {transport}, {direction}"
            tables += [
                report.matrix(f"{title}: µs at {format_size(smallest)}", plan.ranks, small, lambda m: m.p50),
                report.matrix(f"{title}: GB/s at {format_size(largest)}", plan.ranks, large, _gb_s),
            ]
    where = f"{format_size(smallest)} and {format_size(largest)}, {count(len(plan.transports), 'link')}"
    return StageResult(
        name="sendrecv",
        summary=f"{'; '.join(headlines)} ({where})",
        metrics=[metric for m in measurements if not m.faults for metric in _metrics(m)],
        checks=report.checks(measurements, "payloads", format_size),
        notes=far_from_peers(measurements, settings.slow_factor, format_size) + plan.notes,
        tables=tables,
    )


def gigabytes_per_second(size: int, direction: str, microseconds: float) -> float:
    return size * (2 if direction == "two-way" else 1) / microseconds / 1000


def _gb_s(m: Measurement) -> float:
    return gigabytes_per_second(m.amount, m.mode, m.p50)


def _metrics(m: Measurement) -> list[Metric]:
    labels: report.Labels = {"transport": m.transport, "bytes": m.amount, "direction": m.mode, "link": m.link.name}
    bandwidths = [gigabytes_per_second(m.amount, m.mode, sample) for sample in m.samples]
    return [
        report.metric("sendrecv.latency_us", m.p50, "µs", "lower", labels, m.samples, "watched"),
        report.metric("sendrecv.latency_p99_us", m.p99, "µs", "lower", labels, [], "detail"),
        report.metric("sendrecv.bandwidth_gb_s", _gb_s(m), "GB/s", "higher", labels, bandwidths, "derived"),
    ]
