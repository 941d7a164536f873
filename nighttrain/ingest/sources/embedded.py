"""Streams images out of Parquet files, one row group at a time, in bounded memory."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nighttrain.ingest import limits
from nighttrain.ingest.sources.names import openable
from nighttrain.ingest.sources.reorder import Found, in_order
from nighttrain.ingest.sources.s3_file import S3File
from nighttrain.ingest.sources.s3_reader import S3Reader
from nighttrain.ingest.sources.threads import map_ahead
from nighttrain.ingest.sources.unreadable import Unreadable, UnreadableFile, is_storage_error, unreadable_or_outage
from nighttrain.storage import Location

_BUFFER_BYTES = 4 << 20
_BATCH_ROWS = 32
_FEW_ROWS = 256
_S3_THREADS = 4

RowGroup = tuple[str, int]
"""A file, and the number of a row group in it."""
Row = tuple[RowGroup, int]


def open_file(file: Location) -> Any:
    """A seekable Arrow file. Its name may be any bytes, which Arrow's own filesystem would refuse."""
    if file.is_s3:  # Arrow would not retry a throttled read that is shorter than S3's error page
        return pa.PythonFile(S3File(file.uri, S3Reader(file.endpoint)), "r")
    return pa.OSFile(openable(file.path).encode(errors="surrogateescape"))


@functools.lru_cache(maxsize=16)
def first_rows(path: str, endpoint: str | None) -> list[int]:
    """The number, within the file, of each row group's first row."""
    with open_file(Location(uri=path, endpoint=endpoint)) as file:
        footer = pq.read_metadata(file)
    return [0, *itertools.accumulate(footer.row_group(number).num_rows for number in range(footer.num_row_groups))]


def read_embedded(rows: pa.Table, column: str, reader: S3Reader) -> Iterator[bytes | Unreadable]:
    groups = zip(rows["path"].to_pylist(), rows["row_group"].to_pylist(), strict=True)
    batches = functools.partial(_batches, column=column, reader=reader, footers={})
    wanted = list(zip(groups, rows["offset"].to_pylist(), strict=True))
    yield from in_order(wanted, lambda run: _in_file_order(run, batches))
    pa.default_memory_pool().release_unused()


def _in_file_order(rows: list[Row], batches: Callable[[RowGroup], Iterator[pa.Array]]) -> Iterator[Found[Row]]:
    wanted: dict[RowGroup, list[int]] = {}
    for group, offset in rows:
        wanted.setdefault(group, []).append(offset)

    def fetch(group: RowGroup) -> Iterable[Found[Row]]:
        stream = _pick(batches(group), group, sorted(wanted[group]))
        return list(stream) if remote and len(wanted[group]) <= _FEW_ROWS else stream

    remote = any(path.startswith("s3://") for path, _ in wanted)
    return itertools.chain.from_iterable(map_ahead(fetch, wanted, _S3_THREADS) if remote else map(fetch, wanted))


def _pick(batches: Iterator[pa.Array], group: RowGroup, offsets: list[int]) -> Iterator[Found[Row]]:
    """Every one of the ascending `offsets`, with its image or with what is wrong."""
    done = start = 0
    fault = Unreadable("the Parquet file has changed since it was listed")
    try:
        for images in batches:
            while offsets[done] < start + len(images):
                image = images[offsets[done] - start].as_py() or b""
                yield (group, offsets[done]), limits.too_large(len(image)) or image or Unreadable("the cell is empty")
                if (done := done + 1) == len(offsets):
                    return
            start += len(images)
    except UnreadableFile as error:
        fault = Unreadable(str(error))
    except (OSError, pa.ArrowInvalid) as error:
        if isinstance(error, OSError) and is_storage_error(error):
            fault = unreadable_or_outage(error, group[0])
        else:
            fault = Unreadable(f"the Parquet file is damaged: {str(error).splitlines()[0]}")
    for offset in offsets[done:]:
        yield (group, offset), fault


def _batches(group: RowGroup, column: str, reader: S3Reader, footers: dict[str, Any]) -> Iterator[pa.Array]:
    path, number = group
    with S3File(path, reader) if path.startswith("s3://") else open_file(Location(uri=path)) as file:
        # With pre_buffer, or without buffer_size, Arrow fetches the row group's whole column at once.
        parquet = pq.ParquetFile(file, metadata=footers.get(path), buffer_size=_BUFFER_BYTES, pre_buffer=False)
        footers[path] = parquet.metadata
        if number >= parquet.num_row_groups:
            return
        for batch in parquet.iter_batches(_BATCH_ROWS, [number], [column], use_threads=False):
            if not batch.num_columns:
                return
            images = batch.column(0)
            pa.default_memory_pool().release_unused()  # or Arrow's allocator keeps two more pages than are in use
            yield images.flatten()[0] if pa.types.is_struct(images.type) else images
