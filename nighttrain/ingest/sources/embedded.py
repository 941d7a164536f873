"""Streams images out of Parquet files, one row group at a time, in bounded memory."""

import functools
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from nighttrain.errors import InfrastructureError
from nighttrain.ingest import limits
from nighttrain.ingest.sources.names import openable
from nighttrain.ingest.sources.threads import map_ahead
from nighttrain.ingest.sources.unreadable import Unreadable, is_storage_error, unreadable_or_outage
from nighttrain.storage import Location

_BUFFER_BYTES = 4 << 20
_BATCH_ROWS = 32
_FEW_ROWS = 256
_HELD_BYTES = 256 << 20
_S3_THREADS = 4

RowGroup = tuple[str, int]
"""A file, and the number of a row group in it."""
Row = tuple[RowGroup, int]
Found = tuple[Row, bytes | Unreadable]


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
    batches = functools.partial(_batches, column=column, endpoint=endpoint, footers={})
    for run in _without_repeats(list(zip(groups, rows["offset"].to_pylist(), strict=True))):
        yield from _in_order(run, _in_file_order(run, batches))
    pa.default_memory_pool().release_unused()


def _without_repeats(rows: Sequence[Row]) -> Iterator[list[Row]]:
    """Cuts a request that cycles over its rows into passes, so that no image is kept for its next turn."""
    run: dict[Row, None] = {}
    for row in rows:
        if row in run:
            yield list(run)
            run = {}
        run[row] = None
    yield list(run)


def _in_order(rows: list[Row], arriving: Iterator[Found]) -> Iterator[bytes | Unreadable]:
    """Holds the rows that arrive before their turn: in memory while they fit, and the rest in a nameless file."""
    held: dict[Row, bytes | Unreadable | range] = {}
    in_memory = 0
    with tempfile.SpooledTemporaryFile(buffering=0) as file:  # it is not made until it is needed
        for row in rows:
            if not held:
                file.seek(0)
            while row not in held:
                early, image = next(arriving)
                size = len(image) if isinstance(image, bytes) else 0
                if isinstance(image, bytes) and in_memory + size > _HELD_BYTES:
                    held[early] = _spill(image, file)
                else:
                    held[early] = image
                    in_memory += size
            item = held.pop(row)
            in_memory -= len(item) if isinstance(item, bytes) else 0
            yield os.pread(file.fileno(), len(item), item.start) if isinstance(item, range) else item


def _spill(image: bytes, file: IO[bytes]) -> range:
    start = file.tell()
    try:
        while image:  # a disk that fills up takes a part, and refuses the rest
            image = image[os.write(file.fileno(), image) :]
    except OSError as error:
        raise InfrastructureError(
            f"could not write Parquet rows to {tempfile.gettempdir()} to shuffle them: {error.strerror}. "
            "Make room there, or set TMPDIR on the data nodes to a larger disk."
        ) from error
    return range(start, file.tell())


def _in_file_order(rows: list[Row], batches: Callable[[RowGroup], Iterator[pa.Array]]) -> Iterator[Found]:
    wanted: dict[RowGroup, list[int]] = {}
    for group, offset in rows:
        wanted.setdefault(group, []).append(offset)

    def fetch(group: RowGroup) -> Iterable[Found]:
        stream = _pick(batches(group), group, sorted(wanted[group]))
        return list(stream) if remote and len(wanted[group]) <= _FEW_ROWS else stream

    remote = any(path.startswith("s3://") for path, _ in wanted)
    return itertools.chain.from_iterable(map_ahead(fetch, wanted, _S3_THREADS) if remote else map(fetch, wanted))


def _pick(batches: Iterator[pa.Array], group: RowGroup, offsets: list[int]) -> Iterator[Found]:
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
    except (OSError, pa.ArrowInvalid) as error:
        if isinstance(error, OSError) and is_storage_error(error):
            fault = unreadable_or_outage(error, group[0])
        else:
            fault = Unreadable(f"the Parquet file is damaged: {str(error).splitlines()[0]}")
    for offset in offsets[done:]:
        yield (group, offset), fault


def _batches(group: RowGroup, column: str, endpoint: str | None, footers: dict[str, Any]) -> Iterator[pa.Array]:
    path, number = group
    with open_file(Location(uri=path, endpoint=endpoint)) as file:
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
