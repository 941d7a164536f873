"""Which part of an image a transform shows."""

import math
from collections.abc import Callable
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

AREA_SHARE = (0.05, 1.0)
ASPECT_RATIO = (0.75, 1.33)
ATTEMPTS = 10
EVALUATION_ZOOM = 256 / 224


class Crop(NamedTuple):
    """A box in pixels of the upright image, and whether to mirror it afterwards."""

    left: float
    top: float
    right: float
    bottom: float
    mirror: bool = False


class StoredCrop(NamedTuple):
    """A box in the pixels as stored, and what makes it upright after resizing: the flips, then the transposition."""

    left: float
    top: float
    right: float
    bottom: float
    flip_x: bool
    flip_y: bool
    transpose: bool


ChooseCrop = Callable[[int, int], Crop]
"""From the upright image's width and height, which only the decoder knows."""


def whole(width: int, height: int) -> Crop:
    return Crop(0, 0, width, height)


def centre(width: int, height: int, size: int) -> Crop:
    """What torchvision's Resize and then CenterCrop show, with their rounding."""
    short_side = round(size * EVALUATION_ZOOM)
    resized_width, resized_height = (short_side * side // min(width, height) for side in (width, height))
    left, top = round((resized_width - size) / 2), round((resized_height - size) / 2)
    return Crop(
        left * width / resized_width,
        top * height / resized_height,
        (left + size) * width / resized_width,
        (top + size) * height / resized_height,
    )


def random_resized(width: int, height: int, seed: int) -> Crop:
    """The algorithm of torchvision's RandomResizedCrop and RandomHorizontalFlip."""
    random = Random(seed)
    mirror = random.random() < 0.5
    narrowest, widest = ASPECT_RATIO
    for _ in range(ATTEMPTS):
        area = width * height * random.uniform(*AREA_SHARE)
        ratio = narrowest * (widest / narrowest) ** random.random()
        crop_width, crop_height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < crop_width <= width and 0 < crop_height <= height:
            left, top = random.randrange(width - crop_width + 1), random.randrange(height - crop_height + 1)
            break
    else:
        crop_width = round(height * widest) if width / height > widest else width
        crop_height = round(width / narrowest) if width / height < narrowest else height
        left, top = (width - crop_width) // 2, (height - crop_height) // 2
    return Crop(left, top, left + crop_width, top + crop_height, mirror)


def as_stored(choose: ChooseCrop, width: int, height: int, orientation: int) -> StoredCrop:
    """Chooses a crop of the upright image, and finds it in the file's own rows and columns."""
    transpose = orientation >= 5
    if transpose:
        width, height = height, width
    left, top, right, bottom, mirror = choose(width, height)
    flip_x, flip_y = orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)
    if flip_x:
        left, right = width - right, width - left
    if flip_y:
        top, bottom = height - bottom, height - top
    if transpose:
        return StoredCrop(top, left, bottom, right, flip_y, flip_x != mirror, transpose)
    return StoredCrop(left, top, right, bottom, flip_x != mirror, flip_y, transpose)


def upright(pixels: NDArray[np.uint8], crop: StoredCrop) -> NDArray[np.uint8]:
    """Finishes a resized crop that has had its `flip_x`: the decoders do that far quicker than numpy."""
    flipped = pixels[::-1] if crop.flip_y else pixels
    return flipped.swapaxes(0, 1) if crop.transpose else flipped
