"""What one rank writes of a checkpoint: all of it as one file, or its shards."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol

import torch
import torch.distributed as dist

from nighttrain.cluster.jobs.failures import Failed, failure_of
from nighttrain.record import Failure
from nighttrain.storage import Location
from nighttrain.train.checkpoints.manifest import INDEX_FILE, STATE_FILE, FileEntry
from nighttrain.train.checkpoints.transfer import write_file

Files = dict[str, FileEntry]
Writers = Mapping[str, Callable[[Any], object]]
"""For each file's name, what writes its content to an open file."""


class Part(Protocol):
    writers: Writers

    def complete(self, upload: Callable[[], Files], folder: Location) -> Files:
        """Calls `upload`, and returns to rank 0 all files of the checkpoint, once they are durable."""


class WholeFile:
    def __init__(self, state: dict[str, Any]) -> None:
        self.writers: Writers = {STATE_FILE: partial(torch.save, state)}

    def complete(self, upload: Callable[[], Files], folder: Location) -> Files:
        return upload()


class OwnShards:
    def __init__(self, state: dict[str, Any], group: dist.ProcessGroup) -> None:
        """`group` is for checkpoints alone, since training goes on with its own collectives."""
        from nighttrain.train.checkpoints.dcp import RankFiles

        self._files, self._group = RankFiles(state, group.rank()), group
        self.writers: Writers = self._files.writers

    def complete(self, upload: Callable[[], Files], folder: Location) -> Files:
        from nighttrain.train.checkpoints.dcp import index

        try:
            own = upload(), self._files.pieces
        except Exception as error:
            self._gather(failure_of(error))  # or the others would wait for ever
            raise
        outcomes = self._gather(own)
        if failure := next((outcome for outcome in outcomes if isinstance(outcome, Failure)), None):
            raise Failed(failure)
        if self._group.rank():
            return {}
        content = index(self._files.keys, [piece for _, pieces in outcomes for piece in pieces])
        files = {name: entry for its, _ in outcomes for name, entry in its.items()}
        return files | {INDEX_FILE: write_file(folder / INDEX_FILE, lambda file: file.write(content))}

    def _gather(self, own: object) -> list[Any]:
        outcomes: list[Any] = [None] * self._group.size()
        dist.all_gather_object(outcomes, own, group=self._group)
        return outcomes
