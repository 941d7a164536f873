"""Which nodes of a cluster the ranks run on. Known before the cluster exists."""

import math
from dataclasses import dataclass
from typing import Literal

from nighttrain.cluster.model import Layout, NodeGroup
from nighttrain.errors import InputError
from nighttrain.p2p.availability import shm_error
from nighttrain.p2p.plan import make_plan
from nighttrain.p2p.ranks import Rank
from nighttrain.p2p.settings import P2PSettings


@dataclass(frozen=True)
class RankSlot:
    group: NodeGroup
    node: int

    @property
    def name(self) -> str:
        return f"{self.group.name}-{self.node}"


def place_ranks(layout: Layout, pairs: Literal["sample", "all"]) -> list[RankSlot]:
    """One rank per trainer's GPU. Where those all share a node, other nodes add the ranks for links across nodes."""
    train = layout.train_group
    per_node = train.gpus_per_node or max(2, layout.trainers)
    nodes = min(train.max_nodes, max(train.min_nodes, 2, math.ceil(layout.trainers / per_node)))
    slots = [RankSlot(train, node) for node in range(nodes) for _ in range(per_node)]
    if nodes == 1:
        # Real GPU ranks need a GPU each; a rehearsal's ranks run on any node.
        others = [*layout.with_role("validate"), *(layout.with_role("data") if layout.emulated else [])]
        slots += [RankSlot(group, node) for group in others for node in range(group.min_nodes)]
    if pairs == "all":
        return slots
    within = [slot for slot in slots if slot == slots[0]][:2]
    return within + [slot for slot in slots if slot != slots[0]][:1]


def check_links(layout: Layout, settings: P2PSettings, on_this_machine: bool) -> None:
    """Plans for the ranks that the cluster will have, which raises InputError for a transport that cannot run."""
    slots = place_ranks(layout, "sample")
    if len(slots) < 2:
        raise InputError("The p2p benchmarks need two ranks, and this cluster has room for one. Set train.workers=2.")
    error = shm_error() if on_this_machine and "shm" in (settings.transports or []) else ""
    ranks = []
    for rank, slot in enumerate(slots):
        host, gpu = "localhost" if on_this_machine else slot.name, "" if layout.emulated else str(rank)
        ranks.append(Rank(rank=rank, node=slot.name, host=host, cores=1, gpu=gpu, shm_error=error))
    make_plan(ranks, settings)
