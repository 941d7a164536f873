"""Emulates storage that a node can read only so fast, so that more nodes help even where they share their cores."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from nighttrain.ingest.sources.source import Source
from nighttrain.ingest.sources.traffic import Meter
from nighttrain.ingest.sources.unreadable import Unreadable

BURST_S = 0.1  # how far a reader that was held up may catch up


@dataclass(frozen=True)
class ThrottledSource(Source):
    rows_per_s: float = 1.0
    """For each task that reads."""

    def read(self, rows: pa.Table, meter: Meter | None = None) -> Iterator[bytes | Unreadable]:
        due = time.monotonic()
        for item in super().read(rows, meter):
            due = max(due, time.monotonic() - BURST_S) + 1 / self.rows_per_s
            time.sleep(max(0, due - time.monotonic()))
            yield item
