"""Hands out rows in the order that was asked for, although they are read in the order in which they are stored."""

import os
import tempfile
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import IO, TypeVar

from nighttrain.errors import InfrastructureError
from nighttrain.ingest.sources.unreadable import Unreadable

_HELD_BYTES = 256 << 20

Row = TypeVar("Row", bound=Hashable)
Found = tuple[Row, bytes | Unreadable]


def in_order(rows: Sequence[Row], read: Callable[[list[Row]], Iterator[Found[Row]]]) -> Iterator[bytes | Unreadable]:
    """`read` is given different rows, and yields each once, in any order."""
    for run in _without_repeats(rows):
        yield from _reordered(run, read(run))


def _without_repeats(rows: Sequence[Row]) -> Iterator[list[Row]]:
    """Cuts a request that cycles over its rows into passes, so that no image is kept for its next turn."""
    run: dict[Row, None] = {}
    for row in rows:
        if row in run:
            yield list(run)
            run = {}
        run[row] = None
    yield list(run)


def _reordered(rows: list[Row], arriving: Iterator[Found[Row]]) -> Iterator[bytes | Unreadable]:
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
            f"could not write rows to {tempfile.gettempdir()} to shuffle them: {error.strerror}. "
            "Make room there, or set TMPDIR on the data nodes to a larger disk."
        ) from error
    return range(start, file.tell())
