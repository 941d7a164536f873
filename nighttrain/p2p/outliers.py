"""Names a node, a rank or a link that is far slower than its peers."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from nighttrain.p2p.matrix import Links, Matrix

MOST_NAMED = 10


def far_from_peers(links: Links, factor: float, describe: Callable[[int], str]) -> dict[str, str]:
    """A note for each suspect. Judged at both ends of the sweep: a link can be slow to answer, or narrow."""
    notes: dict[str, str] = {}
    for transport in sorted({point.transport for point in links.p50}):
        for amount in links.amounts(transport):
            views = [one for at, one in links.p50.items() if (at.transport, at.amount) == (transport, amount)]
            # Slow in every mode, so that one disturbed measurement names nobody.
            slowness = np.minimum.reduce([links.slowness(view) for view in views])
            for suspect, ratio in itertools.islice(suspects(links, slowness, factor), MOST_NAMED):
                finding = f"{suspect} is slow over {transport}"
                notes.setdefault(finding, f"{finding}: {ratio:.1f} times its peers' latency at {describe(amount)}.")
    return notes


def suspects(links: Links, slowness: Matrix, factor: float) -> Iterator[tuple[str, float]]:
    """The widest explanation first: a slow node accounts for all of its links."""
    slowness, ranks = np.fmax(slowness, slowness.T), links.ranks
    measured, unexplained = np.isfinite(slowness), slowness >= factor
    for node in dict.fromkeys(links.node[unexplained.any(axis=1)].tolist()):
        own = links.node == node
        outward = measured[own] & ~own
        # With one neighbour, either could be at fault.
        if len({*links.node[outward.any(axis=0)]}) > 1 and (ratio := slowness[own][outward].min()) >= factor:
            unexplained[np.ix_(own, ~own)] = unexplained[np.ix_(~own, own)] = False
            yield f"Node {ranks[own.argmax()].node}", float(ratio)
    for rank in np.flatnonzero(unexplained.any(axis=1)):
        if unexplained[rank].sum() > 1 and (ratio := slowness[rank][measured[rank]].min()) >= factor:
            unexplained[rank] = unexplained[:, rank] = False
            yield f"Rank {ranks[rank].name}", float(ratio)
    firsts, seconds = np.nonzero(np.triu(unexplained))
    for at in np.argsort(-slowness[firsts, seconds]):
        yield f"Link {ranks[firsts[at]].name}:{ranks[seconds[at]].name}", float(slowness[firsts[at], seconds[at]])
