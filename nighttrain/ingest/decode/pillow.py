"""Every format that Pillow reads, as a viewer shows it."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from nighttrain.ingest.decode import crops
from nighttrain.ingest.decode.errors import UnreadableImage, refuse_oversized


def open_image(data: bytes, max_pixels: int) -> Image.Image:
    with _opened(data, max_pixels) as image:
        from PIL import ImageOps

        return ImageOps.exif_transpose(image).convert("RGB")


def crop_into(out: NDArray[np.uint8], data: bytes, choose: crops.ChooseCrop, max_pixels: int) -> None:
    image = open_image(data, max_pixels)
    left, top, right, bottom, mirror = choose(*image.size)
    x, y = math.floor(left), math.floor(top)
    image = image.crop((x, y, math.ceil(right), math.ceil(bottom)))
    pixels = np.asarray(
        image.resize(out.shape[:2], Image.Resampling.BILINEAR, (left - x, top - y, right - x, bottom - y))
    )
    out[:] = pixels[:, ::-1] if mirror else pixels


@contextmanager
def _opened(data: bytes, max_pixels: int) -> Iterator[Image.Image]:
    try:
        image = Image.open(io.BytesIO(data))
        refuse_oversized(*image.size, max_pixels)
        yield image
    except (UnreadableImage, MemoryError):
        raise
    except UnidentifiedImageError:
        raise UnreadableImage("not an image") from None
    except Exception as error:
        raise UnreadableImage(str(error)) from error
