"""The order of an epoch's rows. Parquet files and compressed shards can only be read in sequence, which limits it."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

SHUFFLE_WINDOW = 1024
SHARD_ROWS = 32_768
"""How many rows of a sorted data set are shuffled together. A reader keeps most of them on disk."""
CHUNK_ROWS = 128
RUN_ROWS = 32
"""How many neighbours in a plain tar shard stay together, so that one request fetches them."""

Positions = NDArray[np.int64]


class RowOrder(NamedTuple):
    ids: Positions
    shards: Positions
    """For each row the number of its shard: a run of rows that one task should read."""


def is_sequential(index: pa.Table) -> bool:
    return bool(index["row_group"][0].as_py() >= 0)


def streaming_order(index: pa.Table, random: np.random.Generator) -> RowOrder:
    """The cheapest to read: files, short runs of a tar shard, or row groups (shuffled in windows), in any order."""
    if not is_sequential(index):
        ids = _shuffled_runs(len(index), random) if _is_in_shards(index) else random.permutation(len(index))
        return RowOrder(ids, np.arange(len(index)))

    groups = _row_groups(index)
    packed: list[list[Positions]] = [[]]
    size = 0
    for group in (groups[number] for number in random.permutation(len(groups))):
        if size and size + len(group) > SHUFFLE_WINDOW:
            packed.append([])
            size = 0
        packed[-1].append(group)
        size += len(group)
    shards = [np.concatenate(shard) for shard in packed]
    for shard in shards:
        for start in range(0, len(shard), SHUFFLE_WINDOW):
            random.shuffle(shard[start : start + SHUFFLE_WINDOW])
    return _joined(shards)


def training_order(index: pa.Table, random: np.random.Generator, blocks: Positions) -> RowOrder:
    """Mixes the classes however the files are sorted. `blocks` gives each position's block, in ascending order."""
    labels = index["label"].to_numpy().astype(np.int64)
    order = streaming_order(index, random)
    if _is_in_shards(index) and not is_sequential(index):
        if not _is_mixed(labels[order.ids]):
            return order._replace(ids=random.permutation(len(index)))
        return order._replace(ids=order.ids[np.lexsort((random.random(len(index)), blocks))])
    if not is_sequential(index) or _is_mixed(labels[order.ids]):
        return order

    ids, shards = _stratified_shards(_row_groups(index), labels, random)
    # A block that began in one shard and ended in the next would have its task read the row groups of both.
    shards = shards[np.searchsorted(blocks, blocks)]
    return RowOrder(ids[np.lexsort((random.random(len(ids)), shards))], shards)


def _is_in_shards(index: pa.Table) -> bool:
    return "start" in index.column_names


def _shuffled_runs(rows: int, random: np.random.Generator) -> Positions:
    """The runs begin at other rows in each epoch."""
    runs = (np.arange(rows) + random.integers(RUN_ROWS)) // RUN_ROWS
    return np.argsort(random.permutation(runs[-1] + 1)[runs], kind="stable")


def _is_mixed(labels: Positions) -> bool:
    """Pearson's chi-squared test, at five standard deviations, that every chunk has the classes of the whole."""
    chunks = np.arange(len(labels)) // CHUNK_ROWS
    chunk_rows, class_rows = np.bincount(chunks), np.bincount(labels)
    cells, observed = np.unique(chunks * len(class_rows) + labels, return_counts=True)
    chunk, label = np.divmod(cells, len(class_rows))
    expected = chunk_rows[chunk] * class_rows[label] / len(labels)
    chi_squared = (observed**2 / expected).sum() - len(labels)
    freedom = (len(chunk_rows) - 1) * (np.count_nonzero(class_rows) - 1)
    return freedom == 0 or bool(chi_squared <= freedom + 5 * math.sqrt(2 * freedom))


def _stratified_shards(groups: list[Positions], labels: Positions, random: np.random.Generator) -> RowOrder:
    """Gives every shard its share of every class, by dealing out random chunks of the row groups, class by class.

    A row group is read once for each shard that has a chunk of it, so chunks are as large as the classes allow.
    """
    count = math.ceil(len(labels) / SHARD_ROWS)
    chunk_rows = min(CHUNK_ROWS, math.ceil(len(labels) / count / len(np.unique(labels))))
    chunks = []
    for group in groups:
        chunks += np.array_split(random.permutation(group), math.ceil(len(group) / chunk_rows))
    random.shuffle(chunks)
    chunks.sort(key=lambda chunk: labels[chunk[0]])
    return _joined([np.concatenate(chunks[first::count]) for first in random.permutation(count)])


def _row_groups(index: pa.Table) -> list[Positions]:
    files = pc.dictionary_encode(index["path"]).combine_chunks().indices.to_numpy()
    is_new = (np.diff(files) != 0) | (np.diff(index["row_group"].to_numpy()) != 0)
    return np.split(np.arange(len(index)), np.flatnonzero(is_new) + 1)


def _joined(shards: list[Positions]) -> RowOrder:
    return RowOrder(np.concatenate(shards), np.repeat(np.arange(len(shards)), [len(shard) for shard in shards]))
