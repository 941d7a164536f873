"""What the data nodes did during ingest, and what they were worth."""

import itertools
import time
from dataclasses import dataclass, field

import numpy as np

from nighttrain.cluster.model import Layout
from nighttrain.cluster.watch import Sample, count_data_nodes
from nighttrain.ingest.trace import Trace
from nighttrain.progress import Progress
from nighttrain.record import Check, Metric

WORTHWHILE_GAIN = 0.1
SECONDS_TO_JUDGE = 3
SHRINK_GRACE_S = 90
MAX_TIMELINE_POINTS = 600
SHORTEST_MOMENT_S = 0.5  # in a sliver of time, one batch would look like a huge rate
# Ray Data counts the cluster's CPUs every 20 s. Until then its tasks reach new nodes, but no more run at once.
NOTICE_NODES_S = 21


@dataclass(frozen=True)
class Moment:
    """The interval, about a second long, that ends `at_s` after the first request for data."""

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


def timeline(samples: list[Sample], warm_up: list[Trace], repeats: list[list[Trace]]) -> list[Moment]:
    traces = [*warm_up, *(trace for ranks in repeats for trace in ranks)]
    start, end = warm_up[0].started_at, max(trace.started_at + trace.seconds for trace in traces)
    during = [sample for sample in samples if start < sample.time < end - SHORTEST_MOMENT_S]
    nodes_at_end = [sample for sample in samples if sample.time < end][-1].data_nodes
    edges = np.array([start, *(sample.time for sample in during), end])
    rows, _ = np.histogram(
        np.concatenate([trace.started_at + trace.steps["ended_s"] for trace in traces]),
        edges,
        weights=np.concatenate([trace.steps["rows"] for trace in traces]),
    )
    nodes = [*(sample.data_nodes for sample in during), nodes_at_end]
    return [
        Moment(float(until - start), float(until - since), count, int(arrived), since >= repeats[0][0].started_at)
        for since, until, count, arrived in zip(edges[:-1], edges[1:], nodes, rows, strict=True)
    ]


def timeline_points(moments: list[Moment]) -> list[dict[str, float]]:
    """For the record: at most MAX_TIMELINE_POINTS, however long the run."""
    width = -(-len(moments) // MAX_TIMELINE_POINTS)
    spans = [moments[first : first + width] for first in range(0, len(moments), width)]
    return [
        {"at_s": round(span[-1].at_s, 1), "data_nodes": span[-1].data_nodes, "rows_per_s": round(_rate(span))}
        for span in spans
    ]


def mean_task_slots(moments: list[Moment], layout: Layout) -> float:
    """The CPUs that Ray Data had during the timed repeats."""
    timed = [moment for moment in moments if moment.timed] or moments[-1:]
    data_nodes = float(np.average([one.data_nodes for one in timed], weights=[one.seconds for one in timed]))
    data = layout.with_role("data")
    per_data_node = sum(group.max_cpus for group in data) / max(1, sum(group.max_nodes for group in data))
    beside_trainers = layout.train_group.max_cpus if layout.placement == "anywhere" else 0
    return max(1, beside_trainers + data_nodes * per_data_node)


def judge_nodes(moments: list[Moment], nodes_at_start: int, layout: Layout, starved: bool) -> Findings:
    peak = max(nodes_at_start, *(moment.data_nodes for moment in moments))
    node_seconds = sum(moment.data_nodes * moment.seconds for moment in moments)
    findings = Findings(
        [
            Metric(name="cluster.peak_data_nodes", value=peak, unit="nodes", better="lower"),
            Metric(name="cluster.data_node_seconds", value=node_seconds, unit="s", better="lower"),
        ]
    )
    groups = layout.with_role("data")
    if not any(group.autoscales for group in groups):
        return findings

    seconds, most = moments[-1].at_s, sum(group.max_nodes for group in groups)
    findings.metrics += [
        Metric(name="cluster.initial_data_nodes", value=nodes_at_start, unit="nodes", better="lower"),
        Metric(name="cluster.fixed_data_node_seconds", value=most * seconds, unit="s", better="lower"),
    ]
    if peak == nodes_at_start:
        if starved and peak < most and seconds > layout.node_start_s:
            detail = f"trainers waited for data for {seconds:.0f} s, and no node was added"
            findings.checks.append(Check(name="data nodes come on demand", passed=False, detail=detail))
        else:
            findings.notes.append(f"No data node was added in these {seconds:.0f} s.")
        return findings

    first = next(moment.at_s for moment in moments if moment.data_nodes > nodes_at_start)
    last = next(moment.at_s for moment in moments if moment.data_nodes == peak)
    findings.metrics += [
        Metric(name="cluster.first_data_node_s", value=first, unit="s", better="lower"),
        Metric(name="cluster.last_data_node_s", value=last, unit="s", better="lower"),
    ]
    detail = f"from {nodes_at_start} to {peak}; the first after {first:.0f} s, the last after {last:.0f} s"
    findings.checks.append(Check(name="data nodes come on demand", passed=True, detail=detail))
    findings.notes.append(
        f"Data nodes went {detail}. They used {node_seconds:,.0f} node-seconds, "
        f"where a fixed group of {most} uses {most * seconds:,.0f}."
    )
    findings.notes.append(_worth(moments, peak))
    return findings


def _worth(moments: list[Moment], peak: int) -> str:
    by_nodes: dict[int, list[Moment]] = {}
    noticed_at = 0.0
    for before, moment in itertools.pairwise([moments[0], *moments]):
        if moment.data_nodes > before.data_nodes:
            noticed_at = moment.at_s + NOTICE_NODES_S
        if moment.timed and moment.at_s >= noticed_at:
            by_nodes.setdefault(moment.data_nodes, []).append(moment)
    rates = {n: _rate(span) for n, span in by_nodes.items() if sum(m.seconds for m in span) >= SECONDS_TO_JUDGE}
    if peak not in rates or len(rates) < 2:
        return "Too little was measured before and after the nodes came to say what they bought; raise ingest.rows."
    fewest = min(rates)
    figures = f"{rates[peak]:,.0f} rows/s with {peak}, against {rates[fewest]:,.0f} with {fewest}"
    if rates[peak] < rates[fewest] * (1 + WORTHWHILE_GAIN):
        return f"The added data nodes bought nothing: {figures}."
    return f"The added data nodes helped: {figures}."


def _rate(moments: list[Moment]) -> float:
    return sum(moment.rows for moment in moments) / sum(moment.seconds for moment in moments)


def wait_for_shrinking(layout: Layout) -> Check:
    floor = sum(group.min_nodes for group in layout.with_role("data"))
    began = time.monotonic()
    while (nodes := count_data_nodes(layout)) > floor:
        if time.monotonic() - began > layout.idle_timeout_s + SHRINK_GRACE_S:
            break
        Progress(text=f"waiting for {nodes - floor} idle data nodes to leave").emit()
        time.sleep(1)
    detail = f"{nodes} left {time.monotonic() - began:.0f} s after ingest; the minimum is {floor}"
    return Check(name="idle data nodes leave", passed=nodes <= floor, detail=detail)
