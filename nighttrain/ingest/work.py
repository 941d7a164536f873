"""Which rows are loaded in which order, cut into blocks. All of it follows from the index and a seed."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nighttrain.ingest.shuffle import Positions, RowOrder, is_sequential, streaming_order, training_order

BLOCK_ROWS = 128


@dataclass(frozen=True)
class ReadPlan:
    rows: pa.Table
    """The index's columns, and each row's `id`, `epoch`, `step` (0 outside training) and `shard`."""
    cuts: Positions
    """Block i is the rows from cuts[i] up to cuts[i + 1]."""

    def reads(self, at_least: int = 1, slots: int | None = None) -> list["ReadPlan"]:
        """Runs of whole blocks, one for each read task. Splitting a shard would read it twice.

        Given the number of task `slots`, the runs start long and get shorter, so that all slots finish together.
        """
        shards = self.rows["shard"].to_numpy()[self.cuts[:-1]]
        starts = [0]
        for block in np.flatnonzero(np.diff(shards)) + 1:
            first = self.cuts[starts[-1]]
            wanted = min(at_least, (self.cuts[-1] - first) / (2 * slots)) if slots else at_least
            if self.cuts[block] - first >= wanted:
                starts.append(int(block))
        bounds = [self.cuts[first : last + 1] for first, last in itertools.pairwise([*starts, len(shards)])]
        # `take` copies; a slice would drag the whole table along wherever it is pickled.
        return [ReadPlan(self.rows.take(np.arange(cuts[0], cuts[-1])), cuts - cuts[0]) for cuts in bounds]

    def blocks(self) -> Iterator[pa.Table]:
        for start, stop in itertools.pairwise(self.cuts):
            yield self.rows.slice(start, stop - start)


def cycle(index: pa.Table, rows: int, block_rows: int, seed: int = 0) -> ReadPlan:
    """`rows` rows that nothing learns from: whole epochs while they fit, then the start of one more."""
    epochs = range(math.ceil(rows / len(index)))
    orders = [streaming_order(index, np.random.default_rng([seed, epoch])) for epoch in epochs]
    tables = [_rows(index, order, epoch, steps=np.zeros_like(order.ids)) for epoch, order in enumerate(orders)]
    table = pa.concat_tables(tables).slice(0, rows).combine_chunks()
    edges = _edges(table["shard"].to_numpy()) if is_sequential(index) else np.array([0, rows])
    starts = [np.arange(start, stop, block_rows) for start, stop in itertools.pairwise(edges)]
    return ReadPlan(table, np.concatenate([*starts, [rows]]))


@dataclass(frozen=True)
class Schedule:
    """Training's rows. Every rank takes the same number of steps, and every row is used once per epoch.

    Blocks come in rounds of one per rank, in rank order, and the blocks of a round cover the same steps.
    """

    index: pa.Table
    trainers: int
    batch_size: int
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        # Rows are spread evenly over the steps, so no batch is larger than asked for, and none is left with one row.
        steps = math.ceil(len(self.index) / (self.trainers * self.batch_size))
        return max(1, min(steps, len(self.index) // (self.trainers * min(2, self.batch_size))))

    def work(self, done: int, until: int) -> ReadPlan:
        """The rows of the steps after step `done`, up to and including step `until`. The first step is 1."""
        epochs = range(done // self.steps_per_epoch, math.ceil(until / self.steps_per_epoch))
        parts = [self._epoch(epoch) for epoch in epochs]
        rows = pa.concat_tables([table for table, _ in parts])
        blocks = np.concatenate([numbers for _, numbers in parts])
        steps = rows["step"].to_numpy()
        wanted = (steps > done) & (steps <= until)
        return ReadPlan(rows.filter(wanted).combine_chunks(), _edges(blocks[wanted]))

    def _epoch(self, epoch: int) -> tuple[pa.Table, Positions]:
        """The epoch's rows with their steps, and the number of each row's block."""
        steps, steps_per_block = self.steps_per_epoch, max(1, BLOCK_ROWS // self.batch_size)
        step, rank = np.divmod(np.arange(steps * self.trainers), self.trainers)
        block = (epoch * steps + step // steps_per_block) * self.trainers + rank
        batches = np.lexsort((step, block))
        batch_of_row = batches[np.arange(len(self.index)) * len(batches) // len(self.index)]
        blocks = block[batch_of_row]
        order = training_order(self.index, np.random.default_rng([self.seed, epoch]), blocks)
        return _rows(self.index, order, epoch, steps=epoch * steps + step[batch_of_row] + 1), blocks


def _rows(index: pa.Table, order: RowOrder, epoch: int, steps: Positions) -> pa.Table:
    rows = index.take(order.ids)
    shards = order.shards + epoch * len(index)
    for name, column in {"id": order.ids, "epoch": np.full_like(steps, epoch), "step": steps, "shard": shards}.items():
        rows = rows.append_column(name, pa.array(column))
    return rows


def _edges(numbers: Positions) -> Positions:
    """Where each run of equal numbers starts, and where the last ends."""
    return np.concatenate([[0], np.flatnonzero(np.diff(numbers)) + 1, [len(numbers)]])
