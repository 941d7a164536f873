"""Each rank says where it is whenever it has had no batch for a while, so that a stall can be explained."""

import sys
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

from nighttrain.cluster.gpus import Gpu
from nighttrain.common.user_code import frame_text
from nighttrain.progress import Progress, RankStatus

FIRST_REPORT_S = 4  # and then at twice that, and so on
FRAMES = 5
MOST_STACKS = 8

_last_batch = 0.0


def note_batch() -> None:
    global _last_batch
    _last_batch = time.monotonic()


@contextmanager
def reporting(rank: int, node: str, gpu: Gpu | None = None) -> Iterator[None]:
    """Watches the calling thread."""
    watched, done = threading.get_ident(), threading.Event()

    def watch() -> None:
        since, due = _last_batch, FIRST_REPORT_S
        while not done.wait(1):
            if since != _last_batch:
                since, due = _last_batch, FIRST_REPORT_S
            if time.monotonic() - since > due and (frame := sys._current_frames().get(watched)):
                due *= 2
                stack = traceback.extract_stack(frame, limit=FRAMES)
                RankStatus(rank=rank, node=node, frames=tuple(map(frame_text, stack))).emit()

    note_batch()
    RankStatus(rank=rank, node=node, gpu=asdict(gpu) if gpu else None).emit()
    Progress().emit()
    threading.Thread(target=watch, name="rank status", daemon=True).start()
    try:
        yield
    finally:
        done.set()


class RankTable:
    """The latest status of each rank of one job."""

    def __init__(self) -> None:
        self.nodes: dict[int | None, str] = {}
        self.gpus: dict[int, Gpu] = {}
        self._stacks: dict[int | None, tuple[str, ...]] = {}

    def update(self, status: RankStatus) -> None:
        self.nodes[status.rank], self._stacks[status.rank] = status.node, status.frames
        if status.gpu and status.rank is not None:
            self.gpus[status.rank] = Gpu(**status.gpu)

    def forget_stacks(self) -> None:
        self._stacks.clear()

    def silent(self) -> list[int]:
        """The ranks that say nothing while others say that they wait."""
        ranks = sorted(rank for rank in self.nodes if rank is not None)
        return [rank for rank in ranks if not self._stacks.get(rank)] if any(self._stacks.values()) else []

    def stacks(self) -> list[str]:
        """Ranks that wait at the same place are shown once; the odd ones come first."""
        alike = defaultdict(list)
        for rank in sorted(rank for rank, stack in self._stacks.items() if stack and rank is not None):
            alike[self._stacks[rank]].append(rank)
        lines = [
            f"rank {rank} on {self.nodes[rank]} is silent: frozen, or in a call that holds the GIL"
            for rank in self.silent()
        ]
        for stack, ranks in sorted(alike.items(), key=lambda pair: len(pair[1]))[:MOST_STACKS]:
            who = f"rank {ranks[0]} on {self.nodes[ranks[0]]} is" if len(ranks) == 1 else f"ranks {ranks} are"
            lines += [f"{who} at:", *(f"  {frame}" for frame in stack)]
        if not lines and (stack := self._stacks.get(None, ())):
            lines += ["the script is at:", *(f"  {frame}" for frame in stack)]
        return lines
