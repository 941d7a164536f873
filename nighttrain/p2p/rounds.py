"""Which pairs are measured at the same time. Pairs of one round share no rank, and no host's network card."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeVar

from nighttrain.p2p.ranks import Link, Rank

T = TypeVar("T")
CORES_PER_RANK = 2  # the measuring thread, and the one that Gloo or NCCL moves data on


def schedule(links: list[Link], share_hosts: bool) -> list[list[Link]]:
    """With `share_hosts`, a host runs as many pairs as it has cores for. Without, it runs one."""
    rounds: list[tuple[list[Link], set[Rank], Counter[str]]] = []
    for link in links:
        needed = Counter(end.host for end in link.ends)
        for its in rounds:
            _, busy, on_host = its
            if all(end not in busy and _has_room(end, on_host, needed, share_hosts) for end in link.ends):
                break
        else:
            rounds.append(its := ([], set(), Counter()))
        its[0].append(link)
        its[1].update(link.ends)
        its[2].update(needed)
    return [links for links, *_ in rounds]


def _has_room(end: Rank, on_host: Counter[str], needed: Counter[str], share_hosts: bool) -> bool:
    busy = on_host[end.host]
    return not busy or (share_hosts and (busy + needed[end.host]) * CORES_PER_RANK <= end.cores)


def across_hosts(ranks: list[Rank]) -> Iterator[list[Link]]:
    """Every pair of ranks on two hosts, with each host in one pair at a time."""
    hosts: dict[str, list[tuple[int, Rank]]] = {}
    for place, rank in enumerate(ranks):
        hosts.setdefault(rank.host, []).append((place, rank))
    for matches in round_robin([*hosts.values()]):
        queues = [[Link(a, b) if i < j else Link(b, a) for i, a in one for j, b in other] for one, other in matches]
        for turn in range(max(map(len, queues), default=0)):
            yield [queue[turn] for queue in queues if turn < len(queue)]


def round_robin(players: Sequence[T]) -> Iterator[list[tuple[T, T]]]:
    """Everyone meets everyone, as in a tournament."""
    seats = list(range(len(players) + len(players) % 2))
    for _ in seats[1:]:
        matches = zip(seats[: len(seats) // 2], reversed(seats), strict=False)
        yield [(players[one], players[other]) for one, other in matches if max(one, other) < len(players)]
        seats.insert(1, seats.pop())
