"""What each rank tells the others about itself, and the links between them."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from nighttrain.cluster.gpus import Gpu
from nighttrain.cluster.machine import cores, host_id


class Rank(BaseModel):
    model_config = ConfigDict(frozen=True)

    rank: int
    node: str
    host: str
    """Ranks with the same host compete for its cores."""
    cores: int
    process_space: str = ""
    """Ranks of one host can share memory if this is the same too. Separate containers cannot."""
    gpu: Gpu | None = None
    """None unless it is real."""
    reaches: frozenset[str] = frozenset()
    """The UUIDs of the GPUs whose memory its own can address."""
    free_gpu_bytes: int = 0
    shm_error: str = ""
    index: int = 0
    """Its place among the ranks of its node."""

    def __hash__(self) -> int:
        return self.rank  # hashing every field takes ten times as long, and a large plan has a million links

    @property
    def name(self) -> str:
        return f"{self.node}/{self.index}"


class Link(NamedTuple):
    first: Rank
    second: Rank

    @property
    def ends(self) -> tuple[Rank, Rank]:
        return self.first, self.second

    @property
    def name(self) -> str:
        """The same from night to night, however ranks happen to be numbered."""
        return f"{self.first.name}:{self.second.name}"

    @property
    def within_node(self) -> bool:
        return self.first.node == self.second.node

    @property
    def can_share_memory(self) -> bool:
        return (self.first.host, self.first.process_space) == (self.second.host, self.second.process_space)

    @property
    def has_peer_access(self) -> bool:
        return all(to.gpu and to.gpu.uuid in end.reaches for end, to in (self.ends, self.ends[::-1]))


def describe_self(rank: int, node: str, shm_error: str) -> Rank:
    process_space = ""
    with suppress(OSError):
        process_space = f"{Path('/proc/self/ns/pid').readlink()} {os.getuid()}"
    return Rank(rank=rank, node=node, host=host_id(), cores=cores(), process_space=process_space, shm_error=shm_error)


def number_within_nodes(ranks: list[Rank]) -> list[Rank]:
    """Sorted by node, with `index` filled in."""
    ordered = sorted(ranks, key=lambda rank: (len(rank.node), rank.node, rank.rank))  # train-2 before train-10
    numbered, before = [], Counter[str]()
    for rank in ordered:
        numbered.append(rank.model_copy(update={"index": before[rank.node]}))
        before[rank.node] += 1
    return numbered
