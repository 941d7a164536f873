"""Streams images out of Parquet files, holding as few as the order of the request allows."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nighttrain.ingest.sources.names import openable
from nighttrain.ingest.sources.threads import map_ahead
from nighttrain.ingest.sources.unreadable import Unreadable, is_storage_error, unreadable_or_outage
from nighttrain.storage import Location

_BUFFER_BYTES = 4 << 20
_BATCH_ROWS = 32
_FEW_ROWS = 256
_WINDOW_ROWS = 2048
_S3_THREADS = 4

RowGroup = tuple[str, int]
"""A file, and the number of a row group in it."""
Row = tuple[RowGroup, int]


def open_file(file: Location) -> Any:
    """A seekable Arrow file. Its name may be any bytes, which Arrow's own filesystem would refuse."""
    if file.is_s3:
        return file.filesystem.open_input_file(file.path)
    return pa.OSFile(openable(file.path).encode(errors="surrogateescape"))


@functools.lru_cache(maxsize=16)
def first_rows(path: str, endpoint: str | None) -> list[int]:
    """The number, within the file, of each row group's first row."""
    with open_file(Location(uri=path, endpoint=endpoint)) as file:
        footer = pq.read_metadata(file)
    return [0, *itertools.accumulate(footer.row_group(number).num_rows for number in range(footer.num_row_groups))]


def read_embedded(rows: pa.Table, column: str, endpoint: str | None) -> Iterator[bytes | Unreadable]:
    groups = zip(rows["path"].to_pylist(), rows["row_group"].to_pylist(), strict=True)
    reader = _Reader(column, endpoint)
    for run in _without_repeats(list(zip(groups, rows["offset"].to_pylist(), strict=True))):
        yield from reader.read(run)


def _without_repeats(rows: Sequence[Row]) -> Iterator[list[Row]]:
    """Cuts a request that cycles over its rows into passes, so that no image is kept for its next turn."""
    run: dict[Row, None] = {}
    for row in rows:
        if row in run:
            yield list(run)
            run = {}
        run[row] = None
    yield list(run)


class _Cursor:
    """Moves forward through one row group, keeping the wanted rows that it passes."""

    def __init__(self, stream: Iterator[tuple[int, bytes | Unreadable]], wanted: int) -> None:
        self._stream = stream
        self._passed: dict[int, bytes | Unreadable] = {}
        self.remaining = wanted

    def take(self, offset: int) -> bytes | Unreadable:
        while offset not in self._passed:
            passed, item = next(self._stream)
            self._passed[passed] = item
        self.remaining -= 1
        return self._passed.pop(offset)

    def finish(self) -> None:
        """Reads every wanted row now, which frees the file and its pages."""
        self._passed.update(self._stream)


class _Reader:
    def __init__(self, column: str, endpoint: str | None) -> None:
        self._column = column
        self._endpoint = endpoint
        self._footers: dict[str, pq.FileMetaData] = {}

    def read(self, rows: list[Row]) -> Iterator[bytes | Unreadable]:
        wanted: dict[RowGroup, list[int]] = {}
        for group, offset in rows:
            wanted.setdefault(group, []).append(offset)

        def start(group: RowGroup) -> _Cursor:
            cursor = _Cursor(self._stream(group, sorted(wanted[group])), len(wanted[group]))
            if remote and cursor.remaining <= _FEW_ROWS:
                cursor.finish()
            return cursor

        remote = any(path.startswith("s3://") for path, _ in wanted)
        upcoming = map_ahead(start, wanted, _S3_THREADS) if remote else map(start, wanted)
        cursors: dict[RowGroup, _Cursor] = {}
        latest = None
        for group, offset in rows:
            if group not in cursors:
                # An open row group holds whole pages, which can outweigh by far the rows still wanted from it.
                if latest is not None and latest.remaining <= _WINDOW_ROWS:
                    latest.finish()
                latest = cursors[group] = next(upcoming)
            yield cursors[group].take(offset)
            if not cursors[group].remaining:
                cursors.pop(group).finish()
        pa.default_memory_pool().release_unused()

    def _stream(self, group: RowGroup, offsets: list[int]) -> Iterator[tuple[int, bytes | Unreadable]]:
        """Every one of the ascending `offsets`, with its image or with what is wrong."""
        done = start = 0
        fault = Unreadable("the Parquet file has changed since it was listed")
        try:
            for images in self._batches(group):
                while offsets[done] < start + len(images):
                    yield offsets[done], images[offsets[done] - start].as_py() or Unreadable("the cell is empty")
                    done += 1
                    if done == len(offsets):
                        return
                start += len(images)
        except (OSError, pa.ArrowInvalid) as error:
            if isinstance(error, OSError) and is_storage_error(error):
                fault = unreadable_or_outage(error, group[0])
            else:
                fault = Unreadable(f"the Parquet file is damaged: {str(error).splitlines()[0]}")
        for offset in offsets[done:]:
            yield offset, fault

    def _batches(self, group: RowGroup) -> Iterator[pa.Array]:
        path, number = group
        with open_file(Location(uri=path, endpoint=self._endpoint)) as file:
            # With pre_buffer, or without buffer_size, Arrow fetches the row group's whole column at once.
            parquet = pq.ParquetFile(
                file, metadata=self._footers.get(path), buffer_size=_BUFFER_BYTES, pre_buffer=False
            )
            self._footers[path] = parquet.metadata
            if number >= parquet.num_row_groups:
                return
            for batch in parquet.iter_batches(_BATCH_ROWS, [number], [self._column], use_threads=False):
                if not batch.num_columns:
                    return
                images = batch.column(0)
                pa.default_memory_pool().release_unused()  # or Arrow's allocator keeps two more pages than are in use
                yield images.flatten()[0] if pa.types.is_struct(images.type) else images
