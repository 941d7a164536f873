"""Finds the nodes that slow a collective down, by testing smaller groups. Every rank runs the same search."""

from collections.abc import Callable, Iterator, Sequence

Group = tuple[str, ...]
Test = Callable[[list[Group]], list[float]]
"""One round: the time that each of some disjoint groups of nodes takes for the same bus traffic."""


def slow_nodes(nodes: Sequence[str], whole: float | None, test: Test, factor: float) -> dict[str, float]:
    """Each suspect, with how many times as long as usual it takes. `whole` is the time of all nodes together.

    Without history, only a cluster's own pairs can say what is usual. So neighbours are always tested, in two rounds
    or three. Slow pairs are tested again, and a whole that is slow although no pair is gets halved.
    """
    if len(nodes) < 3:  # of two, either could be at fault
        return {}
    ring: list[Group] = list(zip(nodes, [*nodes[1:], nodes[0]], strict=True))
    times = _in_rounds(ring, test)
    usual = sorted(times.values())[(len(ring) - 1) // 4]  # a slow node spoils two pairs
    again = _in_rounds([pair for pair in ring if times[pair] >= factor * usual], test)
    slow = {pair: ratio for pair, time in again.items() if (ratio := min(time, times[pair]) / usual) >= factor}
    if not slow:
        return _halving(tuple(nodes), whole / usual, test, usual, factor) if whole else {}

    # A node between two slow neighbours only looks slow. With a sound partner it shows which it is.
    sound = [node for node in nodes if any(node in pair and pair not in slow for pair in ring)]
    between = [node for node in nodes if node not in sound]
    partners = _in_rounds([(node, sound[place % len(sound)]) for place, node in enumerate(between)], test)
    named = {node: time / usual for (node, _), time in partners.items() if time >= factor * usual}
    links = {f"The link between {a} and {b}": ratio for (a, b), ratio in slow.items() if not {a, b} & named.keys()}
    return {f"Node {node}": ratio for node, ratio in named.items()} | links


def _halving(group: Group, ratio: float, test: Test, usual: float, factor: float) -> dict[str, float]:
    if ratio < factor:
        return {}
    while len(group) > 3:
        halves = [group[: len(group) // 2], group[len(group) // 2 :]]
        time, half = max(zip(test(halves), halves, strict=True))
        if time < factor * usual:
            break
        group, ratio = half, time / usual
    return {f"The group of {len(group)} nodes from {group[0]} to {group[-1]}": ratio}


def _in_rounds(groups: list[Group], test: Test) -> dict[Group, float]:
    return {group: time for its in disjoint(groups) for group, time in zip(its, test(its), strict=True)}


def disjoint(groups: list[Group]) -> Iterator[list[Group]]:
    while groups:
        busy: set[str] = set()
        now, later = [], []
        for group in groups:
            if busy.isdisjoint(group):
                busy.update(group)
                now.append(group)
            else:
                later.append(group)
        yield now
        groups = later
