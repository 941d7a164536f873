"""Which devices are slower than their peers, and not merely unlucky."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

K = TypeVar("K", bound=Hashable)

MARGIN = 0.1
ROUNDS = 4
"""A device is named only if it is low in every one."""


def shares_of_peers(rates: Mapping[K, float], kind: Callable[[K], Hashable]) -> dict[K, float]:
    """Each rate, over the median of the others of its kind. One that has no peer is left out."""
    kinds = defaultdict(list)
    for key in sorted(rates, key=rates.__getitem__):
        kinds[kind(key)].append(key)
    shares = {}
    for keys in (keys for keys in kinds.values() if len(keys) > 1):
        middle = {(len(keys) - 2) // 2, (len(keys) - 1) // 2}  # of the others, who move up by one after the key
        for place, key in enumerate(keys):
            shares[key] = rates[key] / statistics.fmean(rates[keys[at + 1 if at >= place else at]] for at in middle)
    return shares


def below_peers(
    measure: Callable[[set[K] | None], Mapping[K, float]], kind: Callable[[K], Hashable]
) -> tuple[dict[K, float], dict[K, float]]:
    """Each one's best rate, and the best share of its peers' rate that each slow one reached.

    `measure` is given the suspects, or at first None. It measures their peers again too, who may have been lucky.
    """
    best = dict(measure(None))
    slow = {key: share for key, share in shares_of_peers(best, kind).items() if share < 1 - MARGIN}
    for _ in range(ROUNDS - 1):
        if not slow:
            break
        rates = measure(set(slow))
        best |= {key: max(rate, best.get(key, 0)) for key, rate in rates.items()}
        shares = shares_of_peers(rates, kind)
        slow = {key: max(share, shares[key]) for key, share in slow.items() if shares.get(key, 1) < 1 - MARGIN}
    return best, slow
