"""The rows of a map-style data set, loaded by each trainer itself.

They are loaded between the steps, while a GPU still works off its queue. A data set that augments then draws from
the trainer's generators in a fixed order, and those are part of a checkpoint.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from nighttrain.cluster.jobs.rank_status import note_batch
from nighttrain.cluster.jobs.trainers import Trainer
from nighttrain.errors import UserCodeError
from nighttrain.ingest import block
from nighttrain.ingest.decode.tensors import send
from nighttrain.train.feeds.feed import Rows
from nighttrain.train.feeds.row_audit import RowAudit
from nighttrain.train.workloads.base import Dataset, Workload
from nighttrain.train.workloads.users import load_rows


class IndexedFeed:
    def __init__(self, workload: Workload, dataset: Dataset, trainer: Trainer) -> None:
        recipe = workload.recipe
        self._workload, self._dataset, self._trainer = workload, dataset, trainer
        self._global_batch = recipe.trainers * recipe.batch_size * recipe.accumulation_steps
        self.steps_per_epoch = math.ceil(len(dataset) / self._global_batch)
        self.audit = RowAudit(len(dataset), 0, trainer, [])

    def steps(self, done: int, until: int) -> Iterator[Rows]:
        rank, ranks, device = self._trainer.rank, self._trainer.world_size, self._trainer.device
        for step in range(done, until):
            epoch, position = divmod(step, self.steps_per_epoch)
            if step == done or not position:
                order = self._order(epoch)
            due = numbered(order[position * self._global_batch :][: self._global_batch], epoch, step + 1)
            own = due[rank::ranks]
            self.audit.expect(due)
            self.audit.ledger.used.append(own)
            inputs, targets = (one[: len(own)] for one in load(self._workload, self._dataset, own, device))
            yield Rows(inputs, targets, len(own) * ranks / len(due))

    def _order(self, epoch: int) -> NDArray[np.int64]:
        random, size = np.random.default_rng([self._workload.recipe.seed, epoch]), len(self._dataset)
        with self._workload.blaming():
            order = np.asarray(
                self._dataset.order(random) if hasattr(self._dataset, "order") else random.permutation(size)
            )
        if not np.array_equal(np.sort(order), np.arange(size)):
            raise UserCodeError(f"The data set's order must have each of its {size:,} rows once.")
        return order


def numbered(ids: NDArray[np.int64], epoch: int = 0, step: int = 0) -> block.Rows:
    rows = np.zeros(len(ids), block.ROW)
    rows["id"], rows["epoch"], rows["step"] = ids, epoch, step
    return rows


def load(
    workload: Workload, dataset: Dataset, rows: block.Rows, device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    if not len(rows):
        return workload.sample(device)
    inputs, targets = load_rows(workload, dataset, rows["id"].tolist())
    note_batch()
    return send(inputs, device), send(targets, device)
