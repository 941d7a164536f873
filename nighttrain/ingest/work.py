"""Which rows are loaded in which order, cut into parcels. All of it follows from the index and a seed."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

PARCEL_ROWS = 128
SHUFFLE_WINDOW = 1024
"""Images inside Parquet files can only be read in sequence, so they are shuffled this many at a time."""

Positions = NDArray[np.int64]


@dataclass(frozen=True)
class Work:
    rows: pa.Table
    """The index's columns, and each row's `id`, `epoch`, `step` (0 outside training) and `stretch`."""
    cuts: Positions
    """Parcel i is the rows from cuts[i] up to cuts[i + 1]."""

    def reads(self, at_least: int = 1, slots: int | None = None) -> list["Work"]:
        """Runs of whole parcels, one for each read task. Splitting a stretch would read it twice.

        Given the number of task `slots`, the runs start long and get shorter, so that all slots finish together.
        """
        stretches = self.rows["stretch"].to_numpy()[self.cuts[:-1]]
        starts = [0]
        for parcel in np.flatnonzero(np.diff(stretches)) + 1:
            first = self.cuts[starts[-1]]
            wanted = min(at_least, (self.cuts[-1] - first) / (2 * slots)) if slots else at_least
            if self.cuts[parcel] - first >= wanted:
                starts.append(int(parcel))
        bounds = [self.cuts[first : last + 1] for first, last in itertools.pairwise([*starts, len(stretches)])]
        # `take` copies; a slice would drag the whole table along wherever it is pickled.
        return [Work(self.rows.take(np.arange(cuts[0], cuts[-1])), cuts - cuts[0]) for cuts in bounds]

    def parcels(self) -> Iterator[pa.Table]:
        for start, stop in itertools.pairwise(self.cuts):
            yield self.rows.slice(start, stop - start)


def epoch_order(index: pa.Table, seed: int, epoch: int) -> tuple[Positions, Positions]:
    """The epoch's row ids in order, and for each the number of its stretch: rows that are best read in one go."""
    random = np.random.default_rng([seed, epoch])
    if index["row_group"][0].as_py() < 0:
        return random.permutation(index.num_rows), np.arange(index.num_rows)

    files = pc.dictionary_encode(index["path"]).combine_chunks().indices.to_numpy()
    new_group = (np.diff(files) != 0) | (np.diff(index["row_group"].to_numpy()) != 0)
    groups = np.split(np.arange(index.num_rows), np.flatnonzero(new_group) + 1)
    stretches: list[list[Positions]] = [[]]
    size = 0
    for group in (groups[number] for number in random.permutation(len(groups))):
        if size and size + len(group) > SHUFFLE_WINDOW:
            stretches.append([])
            size = 0
        stretches[-1].append(group)
        size += len(group)
    ordered = [np.concatenate(stretch) for stretch in stretches]
    for stretch in ordered:
        for start in range(0, len(stretch), SHUFFLE_WINDOW):
            random.shuffle(stretch[start : start + SHUFFLE_WINDOW])
    return np.concatenate(ordered), np.repeat(np.arange(len(ordered)), [len(stretch) for stretch in ordered])


def cycle(index: pa.Table, rows: int, parcel_rows: int, seed: int = 0) -> Work:
    """`rows` rows: whole epochs while they fit, then the start of one more."""
    tables = [_epoch_rows(index, seed, epoch, rows - epoch * len(index)) for epoch in range(-(-rows // len(index)))]
    table = pa.concat_tables(tables).combine_chunks()
    if index["row_group"][0].as_py() < 0:
        edges = np.array([0, rows])
    else:
        edges = np.concatenate([[0], np.flatnonzero(np.diff(table["stretch"].to_numpy())) + 1, [rows]])
    starts = [np.arange(start, stop, parcel_rows) for start, stop in itertools.pairwise(edges)]
    return Work(table, np.concatenate([*starts, [rows]]))


@dataclass(frozen=True)
class Schedule:
    """Training's rows. Every rank takes the same number of steps, and every row is used once per epoch.

    Parcels come in rounds of one per rank, in rank order, and the parcels of a round cover the same steps.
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

    def work(self, done: int, until: int) -> Work:
        """The rows of the steps after step `done`, up to and including step `until`. The first step is 1."""
        epochs = range(done // self.steps_per_epoch, math.ceil(until / self.steps_per_epoch))
        parts = [self._epoch(epoch) for epoch in epochs]
        rows = pa.concat_tables([table for table, _ in parts])
        parcels = np.concatenate([numbers for _, numbers in parts])
        steps = rows["step"].to_numpy()
        wanted = (steps > done) & (steps <= until)
        cuts = np.concatenate([[0], np.flatnonzero(np.diff(parcels[wanted])) + 1, [wanted.sum()]])
        return Work(rows.filter(wanted).combine_chunks(), cuts)

    def _epoch(self, epoch: int) -> tuple[pa.Table, Positions]:
        """The epoch's rows with their steps, and the number of each row's parcel."""
        steps, steps_per_parcel = self.steps_per_epoch, max(1, PARCEL_ROWS // self.batch_size)
        step, rank = np.divmod(np.arange(steps * self.trainers), self.trainers)
        parcel = (epoch * steps + step // steps_per_parcel) * self.trainers + rank
        batches = np.lexsort((step, parcel))
        batch_of_row = batches[np.arange(len(self.index)) * len(batches) // len(self.index)]
        rows = _epoch_rows(self.index, self.seed, epoch, len(self.index))
        step_column = pa.array(epoch * steps + step[batch_of_row] + 1)
        return rows.set_column(rows.schema.get_field_index("step"), "step", step_column), parcel[batch_of_row]


def _epoch_rows(index: pa.Table, seed: int, epoch: int, at_most: int) -> pa.Table:
    ids, stretches = (column[:at_most] for column in epoch_order(index, seed, epoch))
    rows = index.take(ids)
    added = {"id": ids, "epoch": np.full_like(ids, epoch), "step": 0 * ids, "stretch": stretches + epoch * len(index)}
    for name, column in added.items():
        rows = rows.append_column(name, pa.array(column))
    return rows
