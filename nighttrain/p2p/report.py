"""What the reports of both benchmarks have in common."""

import math
from collections.abc import Callable

from nighttrain.p2p.ranks import Link, Rank
from nighttrain.p2p.timing import Measurement
from nighttrain.record import Better, Check, Metric, Role, Table

MOST_LINKS_IN_DETAIL = 4

Labels = dict[str, str | int]


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:.{max(0, decimals)}f}"


def metric(
    name: str, value: float, unit: str, better: Better, labels: Labels, samples: list[float], role: Role
) -> Metric:
    rounded = [float(f"{each:.5g}") for each in (value, *samples)]
    return Metric(name=name, value=rounded[0], unit=unit, better=better, labels=labels, samples=rounded[1:], role=role)


def transports_of(measurements: list[Measurement]) -> list[str]:
    return list(dict.fromkeys(m.transport for m in measurements))


def checks(measurements: list[Measurement], noun: str, describe: Callable[[int], str]) -> list[Check]:
    """One for each transport."""
    found = []
    for transport in transports_of(measurements):
        own = [m for m in measurements if m.transport == transport]
        faults = [f"{m.link.name}, {m.mode}, {describe(m.amount)}: {m.faults[0]}" for m in own if m.faults]
        if faults:
            detail = f"{faults[0]} ({len(faults)} of {len(own)} measurements were wrong)"
        else:
            detail = f"{sum(timing.verified for m in own for timing in m.timings):,} {noun} compared"
        found.append(Check(name=f"{noun} intact over {transport}", passed=not faults, detail=detail))
    return found


def link_tables(
    measurements: list[Measurement],
    titles: dict[str, str],
    headings: tuple[str, str],
    format_amount: Callable[[int], str],
    extra: dict[str, Callable[[Measurement], float]],
) -> list[Table]:
    """One for each link and each mode in `titles`. `headings` name the amount and the number of iterations."""
    columns = [headings[0], "transport", headings[1], "p50 (µs)", "p99 (µs)", *extra, "speed-up", "saved (µs)", "check"]

    def row(m: Measurement, others: list[Measurement]) -> list[str]:
        figures = map(figure, [m.p50, m.p99, *(value(m) for value in extra.values())])
        point = [format_amount(m.amount), m.transport, str(len(m.microseconds))]
        return [*point, *figures, *_comparison(m, others), "WRONG" if m.faults else "ok"]

    tables = []
    for link in _links_in_detail(measurements):
        where = "within a node" if link.within_node else "across nodes"
        for mode, title in titles.items():
            measured = sorted((m for m in measurements if (m.link, m.mode) == (link, mode)), key=lambda m: m.amount)
            rows = [row(m, measured) for m in measured]
            tables.append(Table(title=f"{title}, {link.name} ({where})", columns=columns, rows=rows))
    return tables


def _comparison(measurement: Measurement, others: list[Measurement]) -> list[str]:
    """Speed-up and latency saved against the baseline on the same link: NCCL for GPU memory, otherwise Gloo."""
    wanted = ("nccl" if measurement.on_gpu else "gloo", measurement.link, measurement.mode, measurement.amount)
    baseline = next((m for m in others if (m.transport, m.link, m.mode, m.amount) == wanted), None)
    if baseline is measurement:
        return ["baseline", ""]
    if baseline is None or baseline.faults or measurement.faults:
        return ["-", "-"]
    return [f"{figure(baseline.p50 / measurement.p50)}×", figure(baseline.p50 - measurement.p50)]


def _links_in_detail(measurements: list[Measurement]) -> list[Link]:
    """Of many links, one of each kind and any that failed; the matrix and the metrics have the rest."""
    links = list(dict.fromkeys(m.link for m in measurements))
    if len(links) > MOST_LINKS_IN_DETAIL:
        firsts = {(m.link.within_node, m.transport): m.link for m in reversed(measurements)}
        shown = {*firsts.values(), *[m.link for m in measurements if m.faults][:1]}
        links = [link for link in links if link in shown]
    return links


def matrix(
    title: str, ranks: list[Rank], measurements: list[Measurement], value: Callable[[Measurement], float]
) -> Table:
    cells = {frozenset(m.link.ends): figure(value(m)) for m in measurements}
    shown = [rank for rank in ranks if any(rank in ends for ends in cells)]
    rows = [[row.name, *(cells.get(frozenset((row, column)), "-") for column in shown)] for row in shown]
    return Table(title=title, columns=["rank", *(rank.name for rank in shown)], rows=rows, is_link_matrix=True)


def at_point(measurements: list[Measurement], transport: str, mode: str, amount: int) -> list[Measurement]:
    return [m for m in measurements if (m.transport, m.mode, m.amount) == (transport, mode, amount)]
