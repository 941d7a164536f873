"""Which pairs are measured, over which transports, and in what order. Every rank works out the same plan."""

import os
from dataclasses import dataclass, field
from itertools import combinations

from nighttrain.common.text import format_size
from nighttrain.errors import InputError
from nighttrain.p2p.ranks import Link, Rank
from nighttrain.p2p.rounds import across_hosts, schedule
from nighttrain.p2p.settings import BUILT_IN_TRANSPORTS, FURTHER_GPU_SIZES, GPU_TRANSPORTS, P2PSettings


@dataclass
class Plan:
    ranks: list[Rank]
    transports: dict[Link, list[str]] = field(default_factory=dict)
    """Of the near links. Those of a link between distant nodes follow from `across_hosts`."""
    across_hosts: list[str] = field(default_factory=list)
    rounds: list[list[Link]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def link_count(self) -> int:
        return sum(map(len, self.rounds))

    def transports_of(self, link: Link) -> list[str]:
        has_gpus = link.first.gpu and link.second.gpu
        return self.transports.get(link) or [name for name in self.across_hosts if has_gpus or name != "nccl"]


def make_plan(ranks: list[Rank], settings: P2PSettings) -> Plan:
    """Raises InputError for a transport that was asked for and that no pair can run."""
    plan = Plan(ranks)
    near = _near_links(ranks)
    sample = _sample(near)
    left_out: dict[str, list[str]] = {}
    for transport in settings.transports or BUILT_IN_TRANSPORTS:
        usable, reason = _usable_links(transport, near)
        if transport in ("shm", "cuda") and usable:
            # Nodes that share a host stand for separate machines, so memory is shared across them only on request.
            if within_nodes := [link for link in usable if link.within_node]:
                usable = within_nodes
            elif settings.transports:
                plan.notes.append(f"{transport} ran across nodes, which is possible only because they share a host.")
            else:
                usable, reason = [], "no two ranks share a node"
        if not usable and settings.transports:
            advice = "Remove it, or leave p2p.transports unset to run what the hardware has."
            raise InputError(f"p2p.transports: {transport} cannot run: {reason}. {advice}")
        if not usable:
            left_out.setdefault(reason, []).append(transport)
        elif reason:
            plan.notes.append(f"{transport} was left out for some pairs: {reason}.")
        if settings.pairs != "all":
            chosen = [link for link in sample if link in set(usable)] or usable[:1]
            usable = _cover(usable, chosen) if settings.pairs == "auto" and transport in GPU_TRANSPORTS else chosen
        for link in usable:
            plan.transports.setdefault(link, []).append(transport)
    plan.notes += [f"Left out {' and '.join(names)}: {reason}." for reason, names in left_out.items()]
    plan.notes += _short_of_memory(plan, settings)
    chosen = [link for link in near if link in plan.transports]
    if settings.pairs != "all":
        plan.rounds = schedule(chosen, share_hosts=False)
        return plan
    # Pairs within one host may share its buses, but a run of all pairs is too long to avoid that.
    plan.rounds = schedule([link for link in chosen if link.first.host == link.second.host], share_hosts=True)
    plan.across_hosts = [name for name in settings.transports or BUILT_IN_TRANSPORTS if name not in ("shm", "cuda")]
    if plan.across_hosts:
        plan.rounds += across_hosts([rank for rank in ranks if rank.gpu or plan.across_hosts != ["nccl"]])
    return plan


def settings_for(link: Link, transport: str, settings: P2PSettings) -> P2PSettings:
    """With the sizes filled in."""
    sizes = settings.message_sizes
    if settings.sizes is None and transport in GPU_TRANSPORTS:
        sizes += [size for size in FURTHER_GPU_SIZES if all(_has_room(end, size, settings) for end in link.ends)]
    return settings.model_copy(update={"sizes": sizes})


def _has_room(rank: Rank, size: int, settings: P2PSettings) -> bool:
    """Half of what is free is left for NCCL's buffers, for checking payloads, and for what torch has cached."""
    return 2 * size + settings.gpu_staging_size * settings.depth <= rank.free_gpu_bytes // 2


def _short_of_memory(plan: Plan, settings: P2PSettings) -> list[str]:
    largest = FURTHER_GPU_SIZES[-1]
    used = {end for link, names in plan.transports.items() if set(names) & set(GPU_TRANSPORTS) for end in link.ends}
    short = [rank.name for rank in plan.ranks if rank in used and not _has_room(rank, largest, settings)]
    if settings.sizes or not short:
        return []
    return [f"The sweep stops short of {format_size(largest)} for lack of free GPU memory on {', '.join(short)}."]


def _near_links(ranks: list[Rank]) -> list[Link]:
    """Those on one host, those between neighbouring nodes, and the first node's. Enough to reach every rank."""
    place = {node: place for place, node in enumerate(dict.fromkeys(rank.node for rank in ranks))}
    described = [(rank, place[rank.node], rank.host) for rank in ranks]
    return [
        Link(first, second)
        for (first, here, host), (second, there, other_host) in combinations(described, 2)
        if not here or there - here <= 2 or host == other_host
    ]


def _sample(links: list[Link]) -> list[Link]:
    within = [link for link in links if link.within_node]
    across = [link for link in links if not link.within_node]
    return within[:1] + across[:1]


def _cover(links: list[Link], sample: list[Link]) -> list[Link]:
    """The sample, and few more links, so that each rank has one within its node and one across, where it can."""
    chosen = list(sample)
    for within_node in (True, False):
        alike = [link for link in links if link.within_node == within_node]
        alike.sort(key=lambda link: link.first.index != link.second.index)  # GPUs in the same place share a rail
        reached = {end for link in sample if link.within_node == within_node for end in link.ends}
        for new_ends in (2, 1):
            for link in alike:
                if len(set(link.ends) - reached) == new_ends:
                    chosen.append(link)
                    reached.update(link.ends)
    return chosen


def _usable_links(transport: str, links: list[Link]) -> tuple[list[Link], str]:
    """The links that can run it, and what stops it on all links, or on a node where it should have run."""
    if transport in GPU_TRANSPORTS:
        # torch's own switch, which lets cuda be tried on a machine with one GPU.
        may_share = transport == "cuda" and os.environ.get("TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES") == "1"
        links = [link for link in links if link.first.gpu and link.second.gpu]
        links = [link for link in links if may_share or link.first.gpu != link.second.gpu]
        if not links:
            return [], "no two ranks have a real GPU each"
    if transport in ("shm", "cuda"):
        links = [link for link in links if link.can_share_memory]
        if not links:
            return [], "no two ranks share a host"
    if transport == "cuda":
        reachable = [link for link in links if link.has_peer_access]
        if apart := [link for link in links if not link.has_peer_access and (link.within_node or not reachable)]:
            return reachable, f"the GPUs of {apart[0].name} have no peer access to each other"
        return reachable, ""
    if transport == "shm" and (blocked := [rank for link in links for rank in link.ends if rank.shm_error]):
        links = [link for link in links if not (link.first.shm_error or link.second.shm_error)]
        return links, f"on {blocked[0].node}, {blocked[0].shm_error}"
    return links, ""
