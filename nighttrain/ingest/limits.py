"""How many bytes of image files a process holds before it decodes them."""

from collections.abc import Iterable, Iterator

from nighttrain.ingest.sources.unreadable import Unreadable

MAX_FILE_BYTES = 256 << 20
READ_AHEAD_BYTES = 32 << 20


def too_large(size: int) -> Unreadable | None:
    if size > MAX_FILE_BYTES:
        return Unreadable(f"{size:,} bytes is over the limit of {MAX_FILE_BYTES >> 20} MiB for one image")
    return None


def batched(items: Iterable[bytes | Unreadable], rows: int) -> Iterator[list[bytes | Unreadable]]:
    """`rows` items at a time, or fewer once they hold READ_AHEAD_BYTES."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += len(item) if isinstance(item, bytes) else 0
        if len(batch) == rows or size >= READ_AHEAD_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
