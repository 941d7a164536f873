"""Samples of more than 8 bits. Scanners and cameras store 10, 12 or 14 bits in 16-bit files, and seldom say so."""

import io
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from nighttrain.ingest.decode.memory import Box, strips

# Pillow keeps the high byte of a colour sample. Told the opposite byte order, it keeps the low one.
_OPPOSITE_ORDER = {"16B": "16L", "16L": "16B", "16N": "16B" if sys.byteorder == "little" else "16L"}
_NEAR_THE_TOP = 0.98


def white_level(brightest: float) -> float:
    """The integer sample that is shown as white.

    A dim image should stay dimmer than the rest of its set, so the range narrows by four bits at a time, and only if
    the image would be nearly black. Ten and fourteen bits are recognised by highlights at the top of their range.
    """
    for white in (2**10 - 1, 2**14 - 1):
        if _NEAR_THE_TOP * white <= brightest <= white:
            return white
    return next((white for white in (2**8 - 1, 2**12 - 1, 2**16 - 1) if brightest <= white), brightest)


def eight_bit_grey(image: Image.Image) -> Image.Image:
    """From integers or floats, which Pillow would clip at 255."""

    def samples(box: Box) -> NDArray[np.float32]:
        return np.nan_to_num(np.array(image.crop(box), np.float32), copy=False)

    boxes = strips((0, 0, *image.size))
    brightest = max(float(samples(box).max()) for box in boxes)
    white = _float_white_level(brightest) if image.mode == "F" else white_level(brightest)
    grey = Image.new("L", image.size)
    grey.info = dict(image.info)
    transparent = grey.info.pop("transparency", None)
    for box in boxes:
        strip = samples(box)
        if transparent is not None:
            strip[strip == transparent] = white
        grey.paste(Image.fromarray(_scaled(strip, white)), box)
    return grey


def has_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Whether it has 16 bits in each of red, green and blue. Only an image that is not yet loaded can tell."""
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return False
    return _raw_mode(image.tile[0].args).startswith(("RGB;16", "RGBA;16", "RGBX;16"))


def widen_colour(image: Image.Image, data: bytes) -> None:
    """Rescales a loaded image with deep colour, if the file uses only the lower bits."""
    boxes = strips((0, 0, *image.size))
    if any(np.asarray(image.crop(box))[..., :3].max() >= 2**14 >> 8 for box in boxes):
        return
    low_bytes = Image.open(io.BytesIO(data))
    low_bytes.tile = [tile._replace(args=_in_opposite_order(tile.args)) for tile in low_bytes.tile]
    low_bytes.load()

    def samples(box: Box) -> NDArray[np.uint16]:
        both = np.array(image.crop(box), np.uint16)
        both *= 256
        both += np.asarray(low_bytes.crop(box))
        return both

    white = white_level(max(int(samples(box)[..., :3].max()) for box in boxes))
    if white < 2**16 - 1:
        for box in boxes:
            image.paste(Image.fromarray(_scaled(samples(box), white)), box)


def _float_white_level(brightest: float) -> float:
    return 1 if brightest <= 1 else max(brightest, 255)


def _scaled(samples: NDArray[Any], white: float) -> NDArray[np.uint8]:
    return np.asarray(np.rint(samples.clip(0, white) * np.float32(255 / white)), np.uint8)


def _raw_mode(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else str(arguments[0])


def _in_opposite_order(arguments: Any) -> Any:
    bands, _, order = _raw_mode(arguments).partition(";")
    raw_mode = f"{bands};{_OPPOSITE_ORDER[order]}"
    return raw_mode if isinstance(arguments, str) else (raw_mode, *arguments[1:])
