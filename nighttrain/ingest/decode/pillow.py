"""Every format that Pillow reads, as a viewer shows it. This path also decides what is unreadable."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from nighttrain.ingest.decode import colour, crops, depth, jpeg_header, memory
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
BILINEAR = Image.Resampling.BILINEAR
END_OF_IMAGE = b"\xff\xd9"
# For each pixel: the copies that converting all of an image at once makes, and a second decoding for the low bytes.
FULL_SIZE_BYTES = 16
DEEP_COLOUR_BYTES = 8


def open_image(data: bytes, max_pixels: int) -> Image.Image:
    """The whole image in RGB, upright, or UnreadableImage."""
    with _opened(data, max_pixels, FULL_SIZE_BYTES) as (image, orientation):
        image.load()
        image = colour.to_rgb(image)
        return image.transpose(UPRIGHT[orientation]) if orientation in UPRIGHT else image


def crop_into(out: NDArray[np.uint8], data: bytes, choose: crops.ChooseCrop, max_pixels: int) -> None:
    size = len(out)
    with _opened(data, max_pixels) as (image, orientation):
        crop = crops.as_stored(choose, *image.size, orientation)
        reduction = _reduce_while_decoding(image, min(crop.right - crop.left, crop.bottom - crop.top) / size)
        resized = _resized(image, [edge / reduction for edge in crop[:4]], size)
    if crop.flip_x:
        resized = resized.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    out[:] = crops.upright(np.asarray(resized), crop)


def _resized(image: Image.Image, edges: list[float], size: int) -> Image.Image:
    # Cut first, as torchvision does, so that the filter sees nothing outside the crop.
    left, top, right, bottom = edges
    x, y = math.floor(left), math.floor(top)
    boxes = memory.strips((x, y, math.ceil(right), math.ceil(bottom)))
    if len(boxes) == 1:
        cut = colour.to_rgb(image.crop(boxes[0]))
        return cut.resize((size, size), BILINEAR, (left - x, top - y, right - x, bottom - y))
    narrowed = Image.new("RGB", (size, math.ceil(bottom) - y))
    for box in boxes:
        strip = colour.to_rgb(image.crop(box))
        strip = strip.resize((size, strip.height), BILINEAR, (left - x, 0, right - x, strip.height))
        narrowed.paste(strip, (0, box[1] - y))
    return narrowed.resize((size, size), BILINEAR, (0, top - y, size, bottom - y))


@contextmanager
def _opened(data: bytes, max_pixels: int, extra_pixel_bytes: int = 0) -> Iterator[tuple[Image.Image, int]]:
    """The image in 8 bits and its EXIF orientation, with memory reserved for it. A JPEG is not decoded yet."""
    if not data:
        raise UnreadableImage("empty file")
    try:
        image = Image.open(io.BytesIO(data))
        if image.format == "EPS":  # Pillow would hand it to Ghostscript, which runs it
            raise UnreadableImage("not an image: PostScript")
        refuse_oversized(*image.size, max_pixels)
        if is_deep := depth.has_deep_colour(image):
            extra_pixel_bytes += DEEP_COLOUR_BYTES
        with memory.reserve(image, extra_pixel_bytes):
            if header := jpeg_header.read_header(data):
                # Pillow alone would accept a download that stopped in a file already filled with zeros.
                if data.rfind(END_OF_IMAGE) < header.scan_start:
                    raise UnreadableImage("truncated: the JPEG has no end marker")
                yield image, jpeg_header.orientation(header)
                return
            image.load()  # a PNG's EXIF may follow its pixels, and loading turns a TIFF upright
            if is_deep:
                depth.widen_colour(image, data)
            yield depth.eight_bit_grey(image) if image.mode.startswith(("I", "F")) else image, _orientation(image)
    except (UnreadableImage, MemoryError):
        raise
    except UnidentifiedImageError:
        raise UnreadableImage("not an image, or its header is damaged") from None
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"over the limit: {error}") from None
    except Exception as error:  # Pillow's plugins meet damage with almost any exception
        raise UnreadableImage(f"truncated or damaged: {error}") from error


def _orientation(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # viewers show a file as stored when its EXIF is damaged
        return 1
    return int(orientation) if orientation in UPRIGHT else 1


def _reduce_while_decoding(image: Image.Image, at_most: float) -> int:
    """Has a JPEG decoded at a half, a quarter or an eighth of its size, and returns the divisor."""
    width, height = image.size
    wanted = next((divisor for divisor in (8, 4, 2) if divisor <= at_most), None)
    drafted = image.draft(None, (width // wanted, height // wanted)) if wanted else None
    return round(width / drafted[1][2]) if drafted else 1
