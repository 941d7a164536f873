"""Every format that Pillow reads, as a viewer shows it. This path also decides what is unreadable."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from nighttrain.ingest.decode import colour, crops, jpeg_header
from nighttrain.ingest.decode.errors import UnreadableImage, refuse_oversized

UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
END_OF_IMAGE = b"\xff\xd9"


def open_image(data: bytes, max_pixels: int) -> Image.Image:
    """The whole image in RGB, upright, or UnreadableImage."""
    with _failures_as_unreadable():
        image, orientation = _open(data, max_pixels)
        image.load()
        image = colour.to_rgb(image)
    return image.transpose(UPRIGHT[orientation]) if orientation in UPRIGHT else image


def crop_into(out: NDArray[np.uint8], data: bytes, choose: crops.ChooseCrop, max_pixels: int) -> None:
    size = len(out)
    with _failures_as_unreadable():
        image, orientation = _open(data, max_pixels)
    crop = crops.as_stored(choose, *image.size, orientation)
    with _failures_as_unreadable():
        reduction = _reduce_while_decoding(image, min(crop.right - crop.left, crop.bottom - crop.top) / size)
        image.load()
        image = colour.to_rgb(image)
    left, top, right, bottom = (edge / reduction for edge in crop[:4])
    # Cut first, as torchvision does, so that the filter sees nothing outside the crop.
    x, y = math.floor(left), math.floor(top)
    image = image.crop((x, y, math.ceil(right), math.ceil(bottom)))
    image = image.resize((size, size), Image.Resampling.BILINEAR, (left - x, top - y, right - x, bottom - y))
    if crop.flip_x:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    out[:] = crops.upright(np.asarray(image), crop)


def _open(data: bytes, max_pixels: int) -> tuple[Image.Image, int]:
    """The image and its EXIF orientation. A JPEG is not decoded yet."""
    if not data:
        raise UnreadableImage("empty file")
    image = Image.open(io.BytesIO(data))
    if image.format == "EPS":  # Pillow would hand it to Ghostscript, which runs it
        raise UnreadableImage("not an image: PostScript")
    refuse_oversized(*image.size, max_pixels)
    if header := jpeg_header.read_header(data):
        # Pillow alone would accept a download that stopped in a file already filled with zeros.
        if data.rfind(END_OF_IMAGE) < header.scan_start:
            raise UnreadableImage("truncated: the JPEG has no end marker")
        return image, jpeg_header.orientation(header)
    image.load()  # a PNG's EXIF may follow its pixels, and loading turns a TIFF upright
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # viewers show a file as stored when its EXIF is damaged
        orientation = None
    return image, int(orientation) if orientation in UPRIGHT else 1


def _reduce_while_decoding(image: Image.Image, at_most: float) -> int:
    """Has a JPEG decoded at a half, a quarter or an eighth of its size, and returns the divisor."""
    width, height = image.size
    wanted = next((divisor for divisor in (8, 4, 2) if divisor <= at_most), None)
    drafted = image.draft(None, (width // wanted, height // wanted)) if wanted else None
    return round(width / drafted[1][2]) if drafted else 1


@contextmanager
def _failures_as_unreadable() -> Iterator[None]:
    try:
        yield
    except (UnreadableImage, MemoryError):
        raise
    except UnidentifiedImageError:
        raise UnreadableImage("not an image, or its header is damaged") from None
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"over the limit: {error}") from None
    except Exception as error:  # Pillow's plugins meet damage with almost any exception
        reason = "truncated" if "truncated" in str(error).lower() else "damaged"
        raise UnreadableImage(f"{reason}: {error}") from error
