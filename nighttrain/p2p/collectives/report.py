"""Turns the sweeps into metrics, a check, tables in the manner of nccl-tests, and the names of slow nodes."""

import statistics
from typing import NamedTuple

from nighttrain.common.text import count, format_size
from nighttrain.p2p.collectives.operations import OPERATIONS
from nighttrain.p2p.report import figure, rounded_metric
from nighttrain.p2p.timing import Timing, gigabytes_per_second, samples_of
from nighttrain.record import FINDINGS, Check, Metric, StageResult, Table

COLUMNS = ["operation", "size", "time (µs)", "algbw (GB/s)", "busbw (GB/s)", "check"]


class Sweep(NamedTuple):
    nodes: tuple[str, ...]
    ranks: int
    timings: list[Timing]

    def bus_gb_s(self, timing: Timing) -> float:
        return _gb_s(timing) * OPERATIONS[timing.mode].bus_factor(self.ranks)


def stage_result(
    transport: str, sweeps: list[Sweep], tested: list[Sweep], suspects: dict[str, float], rounds: int, factor: float
) -> StageResult:
    """`tested` are the groups of the search, which took `rounds` and found the `suspects`."""
    within = [sweep for sweep in sweeps if len(sweep.nodes) == 1]
    within = [sweep for sweep in within if sweep.ranks == within[0].ranks]  # only these have the same sizes
    scopes = {"node": within, "cluster": [sweep for sweep in sweeps if len(sweep.nodes) > 1]}
    findings = {f"{suspect} is slow in collectives": ratio for suspect, ratio in suspects.items()}
    findings |= _slow_within(within, factor)
    result = StageResult(name="collectives", checks=[_check(transport, sweeps + tested)])
    result.notes = [
        f"{finding}: it takes {ratio:.1f} times as long as its peers." for finding, ratio in findings.items()
    ]
    result.details = {FINDINGS: list(findings), "search_rounds": rounds}
    headlines = []
    for scope, alike in scopes.items():
        if not alike:
            continue
        # A training waits for its slowest node, so that is what a series follows.
        slowest = [max(timings, key=_p50) for timings in zip(*(sweep.timings for sweep in alike), strict=True)]
        sweep, nodes = alike[0]._replace(timings=slowest), len(alike[0].nodes)
        where = f"across {nodes} nodes" if nodes > 1 else "within a node"
        if result.status == "completed":
            result.metrics += [metric for timing in slowest for metric in _metrics(sweep, timing, transport, scope)]
        title = f"{transport} {where}, {sweep.ranks} ranks" + (f", slowest of {len(alike)}" if len(alike) > 1 else "")
        result.tables.append(Table(title=title, columns=COLUMNS, rows=[_row(sweep, timing) for timing in slowest]))
        headlines.append(f"{figure(sweep.bus_gb_s(_largest(sweep)))} GB/s {where}")
    largest = _largest(sweeps[0])
    summary = (
        f"{largest.mode} over {transport}: {', '.join(headlines)} (bus bandwidth at {format_size(largest.amount)})"
    )
    result.summary = "; ".join([*list(findings)[:1], summary])
    return result


def _p50(timing: Timing) -> float:
    return statistics.median(timing.microseconds)


def _gb_s(timing: Timing) -> float:
    return gigabytes_per_second(timing.amount, "one-way", _p50(timing))


def _largest(sweep: Sweep) -> Timing:
    """Of the first operation."""
    return [timing for timing in sweep.timings if timing.mode == sweep.timings[0].mode][-1]


def _slow_within(sweeps: list[Sweep], factor: float) -> dict[str, float]:
    """At the largest size of every operation, so that one disturbed measurement names nobody."""
    times = {sweep.nodes[0]: {timing.mode: _p50(timing) for timing in sweep.timings} for sweep in sweeps}
    usual = {
        name: statistics.median_low(its[name] for its in times.values()) for name in next(iter(times.values()), {})
    }
    ratios = {node: min(its[name] / usual[name] for name in usual) for node, its in times.items()}
    return {f"Node {node} is slow among its own ranks": ratio for node, ratio in ratios.items() if ratio >= factor}


def _metrics(sweep: Sweep, timing: Timing, transport: str, scope: str) -> list[Metric]:
    labels: dict[str, str | int] = {"operation": timing.mode, "bytes": timing.amount, "transport": transport}
    labels["scope"] = scope
    latency, samples, bandwidth = _p50(timing), samples_of(timing.microseconds), sweep.bus_gb_s(timing)
    return [
        rounded_metric("collectives.latency_us", "watched", latency, "µs", "lower", labels, samples),
        rounded_metric("collectives.algorithm_bandwidth_gb_s", "derived", _gb_s(timing), "GB/s", "higher", labels, []),
        rounded_metric("collectives.bus_bandwidth_gb_s", "derived", bandwidth, "GB/s", "higher", labels, []),
    ]


def _row(sweep: Sweep, timing: Timing) -> list[str]:
    figures = map(figure, (_p50(timing), _gb_s(timing), sweep.bus_gb_s(timing)))
    return [timing.mode, format_size(timing.amount), *figures, "WRONG" if timing.fault else "ok"]


def _check(transport: str, sweeps: list[Sweep]) -> Check:
    timings = [(sweep, timing) for sweep in sweeps for timing in sweep.timings]
    faults = [f"{one.mode}, {format_size(one.amount)}: {one.fault}" for _, one in timings if one.fault]
    detail = f"{count(sum(sweep.ranks * one.verified for sweep, one in timings), 'result')} compared"
    if faults:
        detail = f"{faults[0]} ({len(faults)} of {len(timings)} measurements were wrong)"
    return Check(name=f"results right over {transport}", passed=not faults, detail=detail)
