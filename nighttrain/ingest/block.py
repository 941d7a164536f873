"""The unit that every loader delivers: some decoded images, and where and how fast they were made."""

import itertools
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nighttrain.errors import CheckError
from nighttrain.ingest.decode import UnreadableImage
from nighttrain.ingest.limits import batched
from nighttrain.ingest.sources import Source, Unreadable
from nighttrain.ingest.sources.traffic import Traffic

ROW = np.dtype([("id", "i8"), ("epoch", "i8"), ("step", "i8"), ("label", "i8")])
Rows = NDArray[np.void]

BeginDecode = Callable[[Any, bytes, int], Callable[[], object]]
"""Called as (out, data, seed), like Transform.begin. What it returns fills `out`."""

# Decoding an image drives the interpreter out of the CPU's cache, so each step is done for several rows in a row.
ROWS_AT_ONCE = 16


class Skipped(NamedTuple):
    id: int
    epoch: int
    step: int
    name: str
    reason: str


@dataclass
class Block:
    rows: Rows
    """One for each image."""
    images: Any
    """N × H × W × 3 uint8, or already normalised N × 3 × H × W float32."""
    skipped: list[Skipped] = field(default_factory=list)
    nodes: tuple[str, ...] = ()
    """Where it was read and decoded."""
    decoder: str = ""
    read_s: float = 0.0
    decode_s: float = 0.0
    traffic: Traffic = field(default_factory=Traffic)
    received_at: float = 0.0

    @property
    def steps(self) -> list[int]:
        return sorted({*self.rows["step"].tolist(), *(row.step for row in self.skipped)})


def rows_of(table: pa.Table) -> Rows:
    rows = np.empty(table.num_rows, ROW)
    for name in ROW.names or ():
        rows[name] = table[name].to_numpy()
    return rows


def augmentation_seed(seed: int, epoch: int, row_id: int) -> int:
    """By row and epoch alone, so that a resumed run sees the same pixels whichever task decodes them."""
    return ((seed << 52) ^ (epoch << 36) ^ row_id) % 2**64


def decode_block(
    table: pa.Table, encoded: Iterable[bytes | Unreadable], images: Any, begin: BeginDecode, source: Source, seed: int
) -> Block:
    """Takes one item of `encoded` per row of `table`. `images` has room for them all; the readable ones fill it."""
    rows = rows_of(table)
    block, keys = Block(rows, images), rows.tolist()
    faults: dict[int, str] = {}
    start, began = 0, time.perf_counter()
    for files in batched(itertools.islice(encoded, len(rows)), ROWS_AT_ONCE):
        read = time.perf_counter()
        unfinished = {}
        for position, data in enumerate(files, start):
            row_id, epoch, *_ = keys[position]
            try:
                if isinstance(data, Unreadable):
                    raise UnreadableImage(data.reason)
                unfinished[position] = begin(images[position], data, augmentation_seed(seed, epoch, row_id))
            except UnreadableImage as error:
                faults[position] = str(error)
        for position, finish in unfinished.items():
            try:
                finish()
            except UnreadableImage as error:
                faults[position] = str(error)
        block.read_s += read - began
        start, began = start + len(files), time.perf_counter()
        block.decode_s += began - read
    if start != len(rows):  # the rest of `images` would be whatever the memory held
        raise CheckError(f"{len(rows)} rows were asked for, and {start} were read")
    block.images = images[: len(rows)]
    return _without(faults, block, table, source) if faults else block


def _without(faults: dict[int, str], block: Block, table: pa.Table, source: Source) -> Block:
    for position, reason in sorted(faults.items()):
        row_id, epoch, step, _ = block.rows[position].tolist()
        name = source.name(table.slice(position, 1).to_pylist()[0])
        block.skipped.append(Skipped(row_id, epoch, step, name, reason))
    readable = [position for position in range(len(block.rows)) if position not in faults]
    block.images[: len(readable)] = block.images[readable]
    block.rows, block.images = block.rows[readable], block.images[: len(readable)]
    return block
