"""The unit that every loader delivers: some decoded images, and the story of how they were made."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nighttrain.ingest.decode import UnreadableImage
from nighttrain.ingest.sources import Source, Unreadable

ROW = np.dtype([("id", "i8"), ("epoch", "i8"), ("step", "i8"), ("label", "i8")])
Rows = NDArray[np.void]

DecodeInto = Callable[[Any, bytes, int], None]
"""Called as (out, data, seed), like Transform.into."""


class Skipped(NamedTuple):
    id: int
    epoch: int
    step: int
    name: str
    reason: str


@dataclass
class Parcel:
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


def decode_parcel(
    table: pa.Table, encoded: Iterable[bytes | Unreadable], images: Any, into: DecodeInto, source: Source, seed: int
) -> Parcel:
    """Takes one item of `encoded` per row of `table`. `images` has room for them all; the readable ones fill it."""
    rows, items = rows_of(table), iter(encoded)
    readable: list[int] = []
    parcel = Parcel(rows, images)
    for position, (row_id, epoch, step, _) in enumerate(rows.tolist()):
        began = time.perf_counter()
        data = next(items)
        read = time.perf_counter()
        try:
            if isinstance(data, Unreadable):
                raise UnreadableImage(data.reason)
            into(images[len(readable)], data, augmentation_seed(seed, epoch, row_id))
            readable.append(position)
        except UnreadableImage as error:
            name = source.name(table.slice(position, 1).to_pylist()[0])
            parcel.skipped.append(Skipped(row_id, epoch, step, name, str(error)))
        parcel.read_s += read - began
        parcel.decode_s += time.perf_counter() - read
    parcel.rows, parcel.images = rows[readable], images[: len(readable)]
    return parcel
