"""What the data nodes did during ingest, and what they were worth."""

import itertools
import math
import time
from dataclasses import dataclass, field

import numpy as np

from nighttrain.cluster.model import Layout
from nighttrain.ingest.trace import Trace
from nighttrain.ingest.watch import Sample, count_data_nodes
from nighttrain.progress import Progress
from nighttrain.record import Check, Metric

WORTHWHILE_GAIN = 0.1
SECONDS_TO_JUDGE = 3
SHRINK_GRACE_S = 90
MAX_TIMELINE_POINTS = 600
SHORTEST_INTERVAL_S = 0.5  # in a sliver of time, one batch would look like a huge rate
# Ray Data counts the cluster's CPUs every 20 s. Until then its tasks reach new nodes, but no more run at once.
NOTICE_NODES_S = 21


@dataclass(frozen=True)
class Interval:
    """About a second long. It ends `at_s` after the first request for data."""

    at_s: float
    seconds: float
    data_nodes: int
    rows: int
    timed: bool
    """It lies within the timed repeats."""


@dataclass
class Findings:
    metrics: list[Metric] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def timeline(samples: list[Sample], warm_up: list[Trace], repeats: list[list[Trace]]) -> list[Interval]:
    traces = [*warm_up, *(trace for ranks in repeats for trace in ranks)]
    start, end = warm_up[0].started_at, max(trace.started_at + trace.seconds for trace in traces)
    during = [sample for sample in samples if start < sample.time < end - SHORTEST_INTERVAL_S]
    nodes_at_end = [sample for sample in samples if sample.time < end][-1].data_nodes
    edges = np.array([start, *(sample.time for sample in during), end])
    rows, _ = np.histogram(
        np.concatenate([trace.started_at + trace.steps["ended_s"] for trace in traces]),
        edges,
        weights=np.concatenate([trace.steps["rows"] for trace in traces]),
    )
    nodes = [*(sample.data_nodes for sample in during), nodes_at_end]
    return [
        Interval(float(until - start), float(until - since), count, int(arrived), since >= repeats[0][0].started_at)
        for since, until, count, arrived in zip(edges[:-1], edges[1:], nodes, rows, strict=True)
    ]


def timeline_points(intervals: list[Interval]) -> list[dict[str, float]]:
    """For the record: at most MAX_TIMELINE_POINTS, however long the run."""
    width = math.ceil(len(intervals) / MAX_TIMELINE_POINTS)
    spans = [intervals[first : first + width] for first in range(0, len(intervals), width)]
    return [
        {"at_s": round(span[-1].at_s, 1), "data_nodes": span[-1].data_nodes, "rows_per_s": round(_rate(span))}
        for span in spans
    ]


def mean_task_slots(intervals: list[Interval], layout: Layout) -> float:
    """The CPUs that Ray Data had during the timed repeats."""
    timed = [interval for interval in intervals if interval.timed] or intervals[-1:]
    data_nodes = float(np.average([one.data_nodes for one in timed], weights=[one.seconds for one in timed]))
    data = layout.with_role("data")
    per_data_node = sum(group.max_cpus for group in data) / max(1, sum(group.max_nodes for group in data))
    beside_trainers = layout.train_group.max_cpus if layout.placement == "anywhere" else 0
    return max(1, beside_trainers + data_nodes * per_data_node)


def judge_nodes(intervals: list[Interval], nodes_at_start: int, layout: Layout, starved: bool) -> Findings:
    peak = max(nodes_at_start, *(interval.data_nodes for interval in intervals))
    node_seconds = sum(interval.data_nodes * interval.seconds for interval in intervals)
    findings = Findings(
        [
            Metric(name="cluster.peak_data_nodes", value=peak, unit="nodes", better="lower", role="detail"),
            Metric(name="cluster.data_node_seconds", value=node_seconds, unit="s", better="lower", role="detail"),
        ]
    )
    groups = layout.with_role("data")
    if not any(group.autoscales for group in groups):
        return findings

    seconds, most = intervals[-1].at_s, sum(group.max_nodes for group in groups)
    findings.metrics += [
        Metric(name="cluster.initial_data_nodes", value=nodes_at_start, unit="nodes", better="lower", role="detail"),
        Metric(name="cluster.fixed_data_node_seconds", value=most * seconds, unit="s", better="lower", role="detail"),
    ]
    if peak == nodes_at_start:
        if starved and peak < most and seconds > layout.node_start_s:
            detail = f"trainers waited for data for {seconds:.0f} s, and no node was added"
            findings.checks.append(Check(name="data nodes come on demand", passed=False, detail=detail))
        else:
            findings.notes.append(f"No data node was added in these {seconds:.0f} s.")
        return findings

    first = next(interval.at_s for interval in intervals if interval.data_nodes > nodes_at_start)
    last = next(interval.at_s for interval in intervals if interval.data_nodes == peak)
    findings.metrics += [
        Metric(name="cluster.first_data_node_s", value=first, unit="s", better="lower", role="detail"),
        Metric(name="cluster.last_data_node_s", value=last, unit="s", better="lower", role="detail"),
    ]
    detail = f"from {nodes_at_start} to {peak}; the first joined after {first:.0f} s, the last after {last:.0f} s"
    findings.checks.append(Check(name="data nodes come on demand", passed=True, detail=detail))
    findings.notes.append(
        f"Data nodes went {detail}. They used {node_seconds:,.0f} node-seconds, "
        f"where a fixed group of {most} would use {most * seconds:,.0f}."
    )
    findings.notes.append(_worth(intervals, peak))
    return findings


def _worth(intervals: list[Interval], peak: int) -> str:
    by_nodes: dict[int, list[Interval]] = {}
    noticed_at = 0.0
    for before, interval in itertools.pairwise([intervals[0], *intervals]):
        if interval.data_nodes > before.data_nodes:
            noticed_at = interval.at_s + NOTICE_NODES_S
        if interval.timed and interval.at_s >= noticed_at:
            by_nodes.setdefault(interval.data_nodes, []).append(interval)
    rates = {n: _rate(span) for n, span in by_nodes.items() if sum(m.seconds for m in span) >= SECONDS_TO_JUDGE}
    if peak not in rates or len(rates) < 2:
        return "The run was too short to compare throughput before and after the data nodes joined. Raise ingest.rows."
    fewest = min(rates)
    figures = f"{rates[peak]:,.0f} rows/s with {peak} nodes, against {rates[fewest]:,.0f} with {fewest}"
    if rates[peak] < rates[fewest] * (1 + WORTHWHILE_GAIN):
        return f"The added data nodes did not help: {figures}."
    return f"The added data nodes helped: {figures}."


def _rate(intervals: list[Interval]) -> float:
    return sum(interval.rows for interval in intervals) / sum(interval.seconds for interval in intervals)


def wait_for_shrinking(layout: Layout) -> Check:
    floor = sum(group.min_nodes for group in layout.with_role("data"))
    began = time.monotonic()
    while (nodes := count_data_nodes(layout)) > floor:
        if time.monotonic() - began > layout.idle_timeout_s + SHRINK_GRACE_S:
            break
        Progress(text=f"waiting for {nodes - floor} idle data nodes to leave").emit()
        time.sleep(1)
    detail = f"{nodes} were still up {time.monotonic() - began:.0f} s after ingest; the minimum is {floor}"
    return Check(name="idle data nodes leave", passed=nodes <= floor, detail=detail)
