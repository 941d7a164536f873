"""Turns either benchmark's measurements into metrics, checks and tables."""

import math
import statistics
from collections import Counter
from collections.abc import Callable

from nighttrain.common.text import count, format_size
from nighttrain.p2p.outliers import far_from_peers
from nighttrain.p2p.plan import Plan
from nighttrain.p2p.ranks import Link, Rank
from nighttrain.p2p.settings import Benchmark
from nighttrain.p2p.timing import Measurement, largest_on_every_link
from nighttrain.record import P2P_CLOCK, RAN_WITH, Better, Check, Metric, Role, StageResult, Table

MOST_LINKS_IN_DETAIL = 4
OPERATIONS = {"exchange": " (add, wait for at least)", "ping-pong": " (set, wait for equal)"}

Labels = dict[str, str | int]


def stage_result(benchmark: Benchmark, measurements: list[Measurement], plan: Plan, slow_factor: float) -> StageResult:
    mode = min(m.mode for m in measurements)
    smallest, largest = min(m.amount for m in measurements), largest_on_every_link(measurements)
    describe: Callable[[int], str]
    if benchmark == "sendrecv":
        sent, describe, metrics_of = "payloads", format_size, _sendrecv_metrics
        scope = f"{describe(smallest)} and {describe(largest)}"
    else:
        sent, describe, metrics_of = "signals", lambda channels: count(channels, "channel"), _signal_metrics
        scope = f"{mode} on {describe(smallest)}"
    tables, checks, headlines = _link_tables(benchmark, measurements), [], []
    for transport in dict.fromkeys(m.transport for m in measurements):
        own, medians = [m for m in measurements if m.transport == transport], []
        headline_amounts = {"µs": smallest}
        if benchmark == "sendrecv":
            headline_amounts["GB/s"] = largest_on_every_link(own)
        for unit, amount in headline_amounts.items():
            measured = [m for m in own if (m.mode, m.amount) == (mode, amount)]
            cells = {frozenset(m.link.ends): m.p50 if unit == "µs" else m.gb_s(m.p50) for m in measured}
            where = "" if amount in (smallest, largest) else f" at {describe(amount)}"
            medians.append(f"{figure(statistics.median(cells.values()))} {unit}{where}")
            if len(cells) > 1:
                title = f"Link matrix, {transport}, {mode}: {unit} at {describe(amount)}"
                tables.append(_matrix(title, plan.ranks, cells))
        headlines.append(f"{transport} {', '.join(medians)}")
        checks.append(_check(own, sent, describe))
    result = StageResult(
        name=benchmark,
        summary=f"{'; '.join(headlines)} ({scope}, {count(len(plan.transports), 'link')})",
        metrics=[metric for m in measurements if not m.faults for metric in metrics_of(m)],
        checks=checks,
        notes=far_from_peers(measurements, slow_factor, describe) + plan.notes,
        tables=tables,
        details={"rounds": [[link.name for link in links] for links in plan.rounds]},
    )
    if any(rank.gpu for rank in plan.ranks):
        result.details[RAN_WITH] = {P2P_CLOCK: "CUDA events"}
        _add_nccl_paths(result, {m.link: m.nccl_path for m in measurements if m.nccl_path})
    return result


def _add_nccl_paths(result: StageResult, paths: dict[Link, str]) -> None:
    if not paths:
        return
    result.details["nccl_paths"] = {link.name: path for link, path in paths.items()}
    rows = [[link.name, path] for link, path in paths.items()]
    result.tables.append(Table(title="The path that NCCL took", columns=["link", "path"], rows=rows))
    for within_node, name in ((True, "NCCL path within nodes"), (False, "NCCL path across nodes")):
        counts = Counter(path for link, path in paths.items() if link.within_node == within_node)
        if len(counts) == 1:
            [result.details[RAN_WITH][name]] = counts
        elif counts:
            each = (f"{path} on {count(links, 'link')}" for path, links in sorted(counts.items()))
            result.details[RAN_WITH][name] = ", ".join(each)


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:.{max(0, decimals)}f}"


def _sendrecv_metrics(m: Measurement) -> list[Metric]:
    labels = _labels(m, {"bytes": m.amount, "direction": m.mode})
    bandwidths = [m.gb_s(sample) for sample in m.samples]
    metrics = [
        _metric("sendrecv.latency_us", "watched", m.p50, "µs", "lower", labels, m.samples),
        _metric("sendrecv.latency_p99_us", "detail", m.p99, "µs", "lower", labels, []),
        _metric("sendrecv.bandwidth_gb_s", "derived", m.gb_s(m.p50), "GB/s", "higher", labels, bandwidths),
    ]
    if m.mode == "two-way":
        metrics.append(_metric("sendrecv.bus_bandwidth_gb_s", "derived", m.bus_gb_s, "GB/s", "higher", labels, []))
    return metrics


def _signal_metrics(m: Measurement) -> list[Metric]:
    labels = _labels(m, {"pattern": m.mode, "channels": m.amount})
    return [
        _metric("signal.latency_us", "watched", m.p50, "µs", "lower", labels, m.samples),
        _metric("signal.latency_p99_us", "detail", m.p99, "µs", "lower", labels, []),
    ]


def _labels(m: Measurement, point: Labels) -> Labels:
    labels: Labels = {"transport": m.transport, **point, "link": m.link.name}
    if m.by_gpu_clock:
        labels["clock"] = "gpu"  # a series of its own: the host's clock also counts a launch and a synchronisation
    return labels


def _metric(
    name: str, role: Role, value: float, unit: str, better: Better, labels: Labels, samples: list[float]
) -> Metric:
    rounded = [float(f"{each:.5g}") for each in (value, *samples)]
    return Metric(name=name, value=rounded[0], unit=unit, better=better, labels=labels, samples=rounded[1:], role=role)


def _check(own: list[Measurement], sent: str, describe: Callable[[int], str]) -> Check:
    """Of one transport's measurements."""
    faults = [f"{m.link.name}, {m.mode}, {describe(m.amount)}: {m.faults[0]}" for m in own if m.faults]
    if faults:
        detail = f"{faults[0]} ({len(faults)} of {len(own)} measurements were wrong)"
    else:
        detail = f"{sum(timing.verified for m in own for timing in m.timings):,} {sent} compared"
    return Check(name=f"{sent} intact over {own[0].transport}", passed=not faults, detail=detail)


def _link_tables(benchmark: Benchmark, measurements: list[Measurement]) -> list[Table]:
    """One for each link and mode. Of many links, one of each kind and one that failed; the metrics have the rest."""
    links = list(dict.fromkeys(m.link for m in measurements))
    if len(links) > MOST_LINKS_IN_DETAIL:
        firsts = {(m.link.within_node, m.transport): m.link for m in reversed(measurements)}
        shown = {*firsts.values(), *[m.link for m in measurements if m.faults][:1]}
        links = [link for link in links if link in shown]
    tables = []
    for link in links:
        where = "within a node" if link.within_node else "across nodes"
        for mode in dict.fromkeys(m.mode for m in measurements):
            measured = sorted((m for m in measurements if (m.link, m.mode) == (link, mode)), key=lambda m: m.amount)
            rows = [_row(benchmark, m, measured) for m in measured]
            title = f"{benchmark} {mode}{OPERATIONS.get(mode, '')}, {link.name} ({where})"
            tables.append(Table(title=title, columns=list(rows[0]), rows=[list(row.values()) for row in rows]))
    return tables


def _row(benchmark: Benchmark, m: Measurement, table: list[Measurement]) -> dict[str, str]:
    """The baseline is NCCL for GPU memory, and otherwise Gloo."""
    wanted = ("nccl" if m.on_gpu else "gloo", m.amount)
    baseline = next((other for other in table if (other.transport, other.amount) == wanted), None)
    if baseline is m:
        speed_up, saved = "baseline", ""
    elif baseline is None or baseline.faults or m.faults or baseline.by_gpu_clock != m.by_gpu_clock:
        speed_up, saved = "-", "-"
    else:
        speed_up, saved = f"{figure(baseline.p50 / m.p50)}×", figure(baseline.p50 - m.p50)
    iterations, latencies = str(len(m.microseconds)), {"p50 (µs)": figure(m.p50), "p99 (µs)": figure(m.p99)}
    if benchmark == "sendrecv":
        row = {"size": format_size(m.amount), "transport": m.transport, "iters": iterations, **latencies}
        row["GB/s"] = figure(m.gb_s(m.p50))
        if m.mode == "two-way":
            row["busbw"] = figure(m.bus_gb_s)
    else:
        row = {"channels": str(m.amount), "transport": m.transport, "steps": iterations, **latencies}
    return row | {"speed-up": speed_up, "saved (µs)": saved, "check": "WRONG" if m.faults else "ok"}


def _matrix(title: str, ranks: list[Rank], values: dict[frozenset[Rank], float]) -> Table:
    cells = {ends: figure(value) for ends, value in values.items()}
    shown = [rank for rank in ranks if any(rank in ends for ends in cells)]
    rows = [[row.name, *(cells.get(frozenset((row, column)), "-") for column in shown)] for row in shown]
    return Table(title=title, columns=["rank", *(rank.name for rank in shown)], rows=rows, is_link_matrix=True)
