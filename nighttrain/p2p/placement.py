"""Which nodes of a cluster the ranks run on. Known before the cluster exists."""

import math
from dataclasses import dataclass

from nighttrain.cluster.gpus import Gpu
from nighttrain.cluster.model import Layout, NodeGroup
from nighttrain.errors import InputError
from nighttrain.p2p.availability import shm_error
from nighttrain.p2p.plan import make_plan
from nighttrain.p2p.ranks import Rank
from nighttrain.p2p.settings import P2PSettings, Pairs


@dataclass(frozen=True)
class RankSlot:
    group: NodeGroup
    node: int

    @property
    def name(self) -> str:
        return f"{self.group.name}-{self.node}"


def has_two_gpus(layout: Layout) -> bool:
    """Real ones. With fewer, the ranks run on CPUs."""
    always_up = sum(group.min_nodes * (group.gpus_per_node or 0) for group in layout.with_role("validate"))
    return not layout.emulated and layout.train_group.max_gpus + always_up > 1


def place_ranks(layout: Layout, pairs: Pairs) -> list[RankSlot]:
    """One rank per trainer's GPU. Where those all share a node, other nodes add the ranks for links across nodes."""
    train, on_gpus = layout.train_group, has_two_gpus(layout)
    per_node = (train.gpus_per_node if on_gpus or layout.emulated else 0) or max(2, layout.trainers)
    nodes = min(train.max_nodes, max(train.min_nodes, 2, math.ceil(layout.trainers / per_node)))
    slots = [RankSlot(train, node) for node in range(nodes) for _ in range(per_node)]
    if nodes == 1:
        others = [*layout.with_role("validate"), *([] if on_gpus else layout.with_role("data"))]
        others = [group for group in others if group.gpus_per_node or not on_gpus]
        slots += [RankSlot(group, node) for group in others for node in range(group.min_nodes)]
    if pairs == "all" or (pairs == "auto" and on_gpus):
        return slots
    within = [slot for slot in slots if slot == slots[0]][:2]
    return within + [slot for slot in slots if slot != slots[0]][:1]


def check_links(layout: Layout, settings: P2PSettings, on_this_machine: bool) -> None:
    """Plans for the ranks that the cluster will have, which raises InputError for a transport that cannot run."""
    slots = place_ranks(layout, "sample")
    if len(slots) < 2:
        raise InputError(
            "The p2p benchmarks need two ranks, and this cluster has room for one. Raise train.workers or add a node, "
            "or leave them out with --set stages=ingest,train,validate."
        )
    error = shm_error() if on_this_machine and "shm" in (settings.transports or []) else ""
    # Peer access is taken for granted, since only the GPUs can deny it.
    uuids = [str(rank) for rank in range(len(slots))]
    ranks = []
    for rank, slot in enumerate(slots):
        host = "localhost" if on_this_machine else slot.name
        gpu = Gpu("", uuids[rank], 0, driver=None, cuda=None, nccl=None) if has_two_gpus(layout) else None
        ranks.append(
            Rank(rank=rank, node=slot.name, host=host, cores=1, gpu=gpu, reaches=frozenset(uuids), shm_error=error)
        )
    make_plan(ranks, settings)
