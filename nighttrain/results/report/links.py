"""The link matrix: each pair of ranks, shaded by how it compares with its peers."""

import re
from typing import Any, NamedTuple

from nighttrain.common.text import count, format_size
from nighttrain.record import BY_CLASS, Metric, RunRecord
from nighttrain.results.report.trainings import stage_named
from nighttrain.results.series import HUGE, setting
from nighttrain.results.wording import figure

MOST_RANKS = 16
NOTICEABLE = 1.25
SLOW = 3.0
"""For a record without p2p.slow_factor."""
_LINK = re.compile(r"(.+/\d+):(.+/\d+)")


class Cell(NamedTuple):
    text: str
    shade: str
    """Its class in the style sheet."""


class Matrix(NamedTuple):
    title: str
    subtitle: str
    rows: dict[str, list[Cell | None]]
    """By rank; the columns are in the same order."""


class Sweep(NamedTuple):
    title: str
    metric: str
    mode: str
    """The label that tells its charts apart."""
    along: str
    """The label on their x axis."""

    def by_mode(self, record: RunRecord) -> dict[str, list[Metric]]:
        found: dict[str, list[Metric]] = {}
        for metric in stage_named(record, self.metric.partition(".")[0]).metrics:
            has_labels = {"transport", self.mode, self.along} <= metric.labels.keys()
            is_typical = not str(metric.labels.get("link")).startswith("slowest ")
            if metric.name == self.metric and has_labels and is_typical and 0 < metric.value < HUGE:
                found.setdefault(str(metric.labels[self.mode]), []).append(metric)
        return dict(sorted(found.items()))


LATENCY = Sweep("Latency", "sendrecv.latency_us", "direction", "bytes")
BANDWIDTH = Sweep("Bandwidth", "sendrecv.bandwidth_gb_s", "direction", "bytes")
SIGNAL = Sweep("Signal latency", "signal.latency_us", "pattern", "channels")
BUS_BANDWIDTH = Sweep("Bus bandwidth", "collectives.bus_bandwidth_gb_s", "operation", "bytes")


def crosses_nodes(metric: Metric) -> bool:
    is_of_a_class = str(metric.labels.get("link")).endswith(" across nodes") or metric.labels.get("scope") == "cluster"
    return is_of_a_class or len({rank.rpartition("/")[0] for rank in _ends(metric)}) > 1


def link_matrices(record: RunRecord) -> list[Matrix]:
    """At both ends of the sweep, since a link can be slow to answer, or narrow."""
    factor = slow_factor(record)
    found = [
        _from_excerpt(stage.name, excerpt, factor)
        for stage in record.stages
        for excerpt in stage.details.get(BY_CLASS, [])
    ]
    for sweep, end in ((LATENCY, min), (BANDWIDTH, max), (SIGNAL, min)):
        first_mode, metrics = next(iter(sweep.by_mode(record).items()), ("", []))
        for transport in dict.fromkeys(metric.labels["transport"] for metric in metrics if _ends(metric)):
            own = [metric for metric in metrics if metric.labels["transport"] == transport and _ends(metric)]
            at = end(int(metric.labels[sweep.along]) for metric in own)
            where = f"at {format_size(at)}" if sweep.along == "bytes" else f"on {count(at, 'channel')}"
            links = [metric for metric in own if metric.labels[sweep.along] == at]
            found.append(_matrix(f"{sweep.title}, {transport}", f"{own[0].unit} {where}, {first_mode}", links, factor))
    return [matrix for matrix in found if len(matrix.rows) > 2] or found  # one link compares with nothing


def _from_excerpt(stage: str, excerpt: dict[str, Any], factor: float) -> Matrix:
    title, _, subtitle = excerpt["title"].rpartition(": ")
    cells = [[Cell(cell[0], _shade(cell[1], factor)) if cell else None for cell in row] for row in excerpt["cells"]]
    return Matrix(f"{stage}, {title}", subtitle, dict(zip(excerpt["ranks"], cells, strict=True)))


def slow_factor(record: RunRecord) -> float:
    return float(setting(record, "p2p.slow_factor") or SLOW)


def _matrix(title: str, subtitle: str, links: list[Metric], factor: float) -> Matrix:
    slowness = _slowness(links)
    cells = {
        frozenset(_ends(link)): Cell(figure(link.value), _shade(times, factor))
        for link, times in zip(links, slowness, strict=True)
    }
    ranks = list(dict.fromkeys(rank for link in links for rank in _ends(link)))
    if len(ranks) > MOST_RANKS:
        subtitle += f"; the {MOST_RANKS} of {len(ranks)} ranks with the slowest links"
        worst_first = sorted(zip(slowness, map(_ends, links), strict=True), reverse=True)
        ranks = list(dict.fromkeys(rank for _, ends in worst_first for rank in ends))[:MOST_RANKS]
    ranks.sort(key=lambda rank: re.sub(r"\d+", lambda number: number[0].zfill(9), rank))
    return Matrix(title, subtitle, {row: [cells.get(frozenset((row, column))) for column in ranks] for row in ranks})


def _shade(times: float, factor: float) -> str:
    if times >= factor:
        return "slow"
    return "lagging" if times >= NOTICEABLE else ""


def _slowness(links: list[Metric]) -> list[float]:
    """Against the better half of the links of its kind: one slow node of four spoils half of the links."""
    costs = [(crosses_nodes(link), link.value if link.better == "lower" else 1 / link.value) for link in links]
    usual = {}
    for kind in {kind for kind, _ in costs}:
        peers = sorted(cost for its, cost in costs if its == kind)
        usual[kind] = peers[(len(peers) - 1) // 4]
    if [crosses for crosses, _ in costs].count(False) == 1:
        usual[False] = min(usual.values())  # it has no peers, but should be no slower than a link between nodes
    return [cost / usual[kind] for kind, cost in costs]


def _ends(metric: Metric) -> tuple[str, ...]:
    match = _LINK.fullmatch(str(metric.labels.get("link")))
    return match.groups() if match else ()
