"""Names a node, a rank or a link that is far slower than its peers."""

import statistics
from collections.abc import Callable, Iterator
from itertools import groupby

from nighttrain.p2p.ranks import Link
from nighttrain.p2p.timing import Measurement, largest_on_every_link

Latencies = dict[Link, float]


def far_from_peers(measurements: list[Measurement], factor: float, describe: Callable[[int], str]) -> list[str]:
    """One note for each suspect. Judged at both ends of the sweep: a link can be slow to answer, or narrow."""
    notes: dict[tuple[str, str], str] = {}
    for transport, group in groupby(sorted(measurements, key=lambda m: m.transport), key=lambda m: m.transport):
        measured = list(group)
        for amount in (min(m.amount for m in measured), largest_on_every_link(measured)):
            modes = dict.fromkeys(m.mode for m in measured)
            views = [{m.link: m.p50 for m in measured if (m.mode, m.amount) == (mode, amount)} for mode in modes]
            for suspect, ratio in _suspects(views, factor):
                note = (
                    f"{suspect} is slow over {transport}: {ratio:.1f} times its peers' latency at {describe(amount)}."
                )
                notes.setdefault((transport, suspect), note)
    return list(notes.values())


def _suspects(views: list[Latencies], factor: float) -> Iterator[tuple[str, float]]:
    """The widest explanation first: a slow node accounts for all of its links."""
    explained: set[Link] = set()
    for suspect, links in _candidates(list(views[0])):
        if explained.isdisjoint(links):
            # Slow in every mode, so that one disturbed measurement names nobody.
            ratio = min(_slowness(view, links, explained) for view in views)
            if ratio >= factor:
                explained |= links
                yield suspect, ratio


def _candidates(links: list[Link]) -> Iterator[tuple[str, set[Link]]]:
    ranks = list(dict.fromkeys(end for link in links for end in link.ends))
    for node in dict.fromkeys(rank.node for rank in ranks):
        outward = {link for link in links if not link.within_node and node in (link.first.node, link.second.node)}
        if len({end.node for link in outward for end in link.ends}) > 2:  # with one neighbour, either could be at fault
            yield f"Node {node}", outward
    for rank in ranks:
        if len(own := {link for link in links if rank in link.ends}) > 1:
            yield f"Rank {rank.name}", own
    for link in links:
        yield f"Link {link.name}", {link}


def _slowness(latencies: Latencies, suspects: set[Link], explained: set[Link]) -> float:
    """How many times slower than comparable links the best of the suspects is; 0 with nothing to compare with."""
    others = [link for link in latencies if link not in suspects and link not in explained]
    ratios = []
    for suspect in suspects:
        peers = [link for link in others if link.within_node == suspect.within_node]
        if not peers and suspect.within_node:
            peers = others  # a link inside a node should be no slower than those between nodes
        ratios.append(latencies[suspect] / statistics.median_low(latencies[link] for link in peers) if peers else 0.0)
    return min(ratios)
