"""Reads and decodes every row, to find those that a run would skip."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from nighttrain.ingest.decode import UnreadableImage, check_image
from nighttrain.ingest.limits import batched
from nighttrain.ingest.sources.source import Source
from nighttrain.ingest.sources.unreadable import Unreadable

_MAX_THREADS = 16


def problems(source: Source, rows: pa.Table, max_pixels: int) -> Iterator[str | None]:
    """For each row in turn, why it is unreadable; None if it decodes."""

    def problem(item: bytes | Unreadable) -> str | None:
        if isinstance(item, Unreadable):
            return item.reason
        try:
            check_image(item, max_pixels)
        except UnreadableImage as error:
            return str(error)
        return None

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
        for items in batched(source.read(rows), rows=8 * _MAX_THREADS):
            yield from pool.map(problem, items)
