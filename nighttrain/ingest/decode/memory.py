"""Bounds the memory that Pillow decodes into, for one image and over all threads of a process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from nighttrain.ingest.decode.errors import UnreadableImage

BUDGET_BYTES = 1 << 30
MAPPED_BYTES = 40 << 20
PIXEL_BYTES = 4
# These decoders hold buffers of the whole image, beside Pillow's own.
DECODER_BYTES = {"TIFF": 4, "AVIF": 12, "WEBP": 12, "JPEG2000": 20}
PROGRESSIVE_BYTES = 6
# The resizer's rows and filter weights, which outweigh the pixels of a sliver.
ROW_BYTES, COLUMN_BYTES = 4096, 64
STRIP_PIXELS = 1 << 20

Box = tuple[int, int, int, int]

_freed = threading.Condition()
_reserved = 0


@contextmanager
def reserve(image: Image.Image, extra_pixel_bytes: int) -> Iterator[None]:
    """Waits until other threads leave room to decode `image`, of which only the header is read."""
    global _reserved
    pixel_bytes = PIXEL_BYTES + DECODER_BYTES.get(image.format or "", 0) + extra_pixel_bytes
    if image.info.get("progressive"):
        pixel_bytes += PROGRESSIVE_BYTES
    width, height = image.size
    needed = width * height * pixel_bytes + height * ROW_BYTES + width * COLUMN_BYTES
    if needed > BUDGET_BYTES:
        raise UnreadableImage(
            f"a {image.format} of {width} × {height} pixels takes {needed >> 20:,} MiB to decode, "
            f"over the limit of {BUDGET_BYTES >> 20:,} MiB"
        )
    if needed > MAPPED_BYTES:
        # glibc keeps smaller blocks for the thread that freed them, so each thread would keep a whole image.
        Image.core.set_block_size(MAPPED_BYTES)  # type: ignore[attr-defined]
    with _freed:
        _freed.wait_for(lambda: _reserved + needed <= BUDGET_BYTES)
        _reserved += needed
    try:
        yield
    finally:
        with _freed:
            _reserved -= needed
            _freed.notify_all()


def strips(box: Box) -> list[Box]:
    """Each step of a conversion copies its pixels, so a large image is converted a few rows at a time."""
    left, top, right, bottom = box
    rows = max(1, STRIP_PIXELS // (right - left))
    return [(left, y, right, min(y + rows, bottom)) for y in range(top, bottom, rows)]
