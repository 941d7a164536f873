"""Turns either benchmark's measurements into metrics, checks and tables."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nighttrain.common.text import count, format_size
from nighttrain.p2p.matrix import Links, Matrix, Point
from nighttrain.p2p.outliers import far_from_peers
from nighttrain.p2p.plan import Plan
from nighttrain.p2p.settings import Benchmark
from nighttrain.p2p.timing import Measurement, gigabytes_per_second
from nighttrain.record import BY_CLASS, FINDINGS, P2P_CLOCK, RAN_WITH, Better, Check, Metric, Role, StageResult, Table

MOST_LINKS_IN_DETAIL = 4
MOST_RANKS = 16
OPERATIONS = {"exchange": " (add, wait for at least)", "ping-pong": " (set, wait for equal)"}

Labels = dict[str, str | int]


def stage_result(benchmark: Benchmark, links: Links, plan: Plan, slow_factor: float) -> StageResult:
    ends = {transport: links.amounts(transport) for transport in links.measured}
    mode = min(point.mode for point in links.p50)
    smallest, largest = map(min, zip(*ends.values(), strict=True))
    describe: Callable[[int], str]
    if benchmark == "sendrecv":
        sent, describe, scope = "payloads", format_size, f"{format_size(smallest)} and {format_size(largest)}"
    else:
        sent, describe = "signals", lambda channels: count(channels, "channel")
        scope = f"{mode} on {describe(smallest)}"
    tables, headlines, excerpts = _link_tables(benchmark, links.kept), [], []
    for transport, (_, its_largest) in ends.items():
        medians = []
        for unit, amount in ({"µs": smallest} | ({"GB/s": its_largest} if benchmark == "sendrecv" else {})).items():
            latencies = links.p50[Point(transport, mode, amount)]
            values = latencies if unit == "µs" else gigabytes_per_second(amount, mode, 1) / latencies
            where = "" if amount in (smallest, largest) else f" at {describe(amount)}"
            medians.append(f"{figure(float(np.nanmedian(values)))} {unit}{where}")
            if np.isfinite(values).sum() > 1:
                excerpts.append(
                    _excerpt(links, latencies, values, f"{transport}, {mode}: {unit} at {describe(amount)}")
                )
                tables.append(_matrix(excerpts[-1]))
        headlines.append(f"{transport} {', '.join(medians)}")
    suspects = far_from_peers(links, slow_factor, describe)
    result = StageResult(
        name=benchmark,
        summary=f"{'; '.join(headlines)} ({scope}, {count(links.count, 'link')})",
        metrics=list(_of_each_link(benchmark, links) if links.are_few else _of_each_class(benchmark, links)),
        checks=[_check(links, transport, sent, describe) for transport in ends],
        notes=[*suspects.values(), *plan.notes],
        tables=tables,
    )
    if suspects:
        result.details[FINDINGS] = list(suspects)
    if not links.are_few:
        result.details[BY_CLASS] = excerpts
    if any(rank.gpu for rank in plan.ranks):
        result.details[RAN_WITH] = {P2P_CLOCK: "CUDA events"}
        _add_nccl_paths(result, links)
    return result


def _add_nccl_paths(result: StageResult, links: Links) -> None:
    if not (paths := {m.link.name: m.nccl_path for m in links.kept if m.nccl_path}):
        return
    result.tables.append(
        Table(title="The path that NCCL took", columns=["link", "path"], rows=[*map(list, paths.items())])
    )
    for within_node, name in ((True, "NCCL path within nodes"), (False, "NCCL path across nodes")):
        counts = {path: times for (within, path), times in links.nccl_paths.items() if within == within_node}
        if len(counts) == 1:
            [result.details[RAN_WITH][name]] = counts
        elif counts:
            each = (f"{path} on {count(times, 'link')}" for path, times in sorted(counts.items()))
            result.details[RAN_WITH][name] = ", ".join(each)


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:.{max(0, decimals)}f}"


def _of_each_link(benchmark: Benchmark, links: Links) -> Iterator[Metric]:
    for m in (m for m in links.kept if not m.faults):
        labels = _labels(benchmark, Point(m.transport, m.mode, m.amount), m.link.name, m.by_gpu_clock)
        yield from _metrics(benchmark, labels, m.p50, m.samples)
        yield rounded_metric(f"{benchmark}.latency_p99_us", "detail", m.p99, "µs", "lower", labels, [])


def _of_each_class(benchmark: Benchmark, links: Links) -> Iterator[Metric]:
    by_gpu_clock = {m.transport: m.by_gpu_clock for m in links.kept}
    for point, matrix in links.p50.items():
        for within_node, members in links.classes(matrix) if not links.wrong[point.transport] else ():
            for which, latency in {"median": np.median(matrix[members]), "slowest": matrix[members].max()}.items():
                link = f"{which} {'within' if within_node else 'across'} nodes"
                yield from _metrics(
                    benchmark, _labels(benchmark, point, link, by_gpu_clock[point.transport]), latency, []
                )


def _metrics(benchmark: Benchmark, labels: Labels, p50: float, samples: list[float]) -> Iterator[Metric]:
    yield rounded_metric(f"{benchmark}.latency_us", "watched", p50, "µs", "lower", labels, samples)
    if benchmark == "sendrecv":
        size, direction = int(labels["bytes"]), str(labels["direction"])
        rate, *rates = (gigabytes_per_second(size, direction, each) for each in (p50, *samples))
        yield rounded_metric("sendrecv.bandwidth_gb_s", "derived", rate, "GB/s", "higher", labels, rates)
        if direction == "two-way":  # nccl-tests counts what one rank sends
            yield rounded_metric("sendrecv.bus_bandwidth_gb_s", "derived", rate / 2, "GB/s", "higher", labels, [])


def _labels(benchmark: Benchmark, point: Point, link: str, by_gpu_clock: bool) -> Labels:
    labels: Labels = {"transport": point.transport}
    if benchmark == "sendrecv":
        labels |= {"bytes": point.amount, "direction": point.mode, "link": link}
    else:
        labels |= {"pattern": point.mode, "channels": point.amount, "link": link}
    if by_gpu_clock:
        labels["clock"] = "gpu"  # a series of its own: the host's clock also counts a launch and a synchronisation
    return labels


def rounded_metric(
    name: str, role: Role, value: float, unit: str, better: Better, labels: Labels, samples: list[float]
) -> Metric:
    rounded = [float(f"{each:.5g}") for each in (value, *samples)]
    return Metric(name=name, value=rounded[0], unit=unit, better=better, labels=labels, samples=rounded[1:], role=role)


def _check(links: Links, transport: str, sent: str, describe: Callable[[int], str]) -> Check:
    detail = f"{links.verified[transport]:,} {sent} compared"
    if m := next((m for m in links.kept if m.faults and m.transport == transport), None):
        how_many = f"{links.wrong[transport]} of {links.measured[transport]} measurements were wrong"
        detail = f"{m.link.name}, {m.mode}, {describe(m.amount)}: {m.faults[0]} ({how_many})"
    return Check(name=f"{sent} intact over {transport}", passed=m is None, detail=detail)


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
            if not (rows := [_row(benchmark, m, measured) for m in measured]):
                continue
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
            row["busbw"] = figure(m.gb_s(m.p50) / 2)
    else:
        row = {"channels": str(m.amount), "transport": m.transport, "steps": iterations, **latencies}
    return row | {"speed-up": speed_up, "saved (µs)": saved, "check": "WRONG" if m.faults else "ok"}


def _excerpt(links: Links, latencies: Matrix, values: Matrix, title: str) -> dict[str, Any]:
    """The ranks with the slowest links. Each cell has its value, and how many times slower than its peers it is."""
    slowness = links.slowness(latencies)
    slowness, values = np.fmax(slowness, slowness.T), np.fmax(values, values.T)
    worst = np.nan_to_num(slowness).max(axis=1)
    # Rank by rank with its worst peer: a slow node makes every rank's worst link equally bad.
    pairs = ((rank, np.nanargmax(slowness[rank])) for rank in np.argsort(-worst, kind="stable") if worst[rank])
    shown = sorted(list(dict.fromkeys(itertools.chain(*pairs)))[:MOST_RANKS])
    cells = [
        [[figure(values[a, b]), round(float(slowness[a, b]), 2)] if np.isfinite(values[a, b]) else None for b in shown]
        for a in shown
    ]
    if (measured := np.count_nonzero(worst)) > MOST_RANKS:
        title += f"; the {MOST_RANKS} of {measured:,} ranks with the slowest links"
    return {"title": title, "ranks": [links.ranks[rank].name for rank in shown], "cells": cells}


def _matrix(excerpt: dict[str, Any]) -> Table:
    names = excerpt["ranks"]
    rows = [
        [name, *(cell[0] if cell else "-" for cell in row)] for name, row in zip(names, excerpt["cells"], strict=True)
    ]
    return Table(title=f"Link matrix, {excerpt['title']}", columns=["rank", *names], rows=rows, is_link_matrix=True)
