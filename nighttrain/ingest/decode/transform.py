"""The training and evaluation transforms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from nighttrain.common.native import NativeUnavailable
from nighttrain.ingest.decode import compiled, crops, pillow

Augmentation = Literal["imagenet", "light", "shift", "none", "whole"]
SHIFT_SHARE = 1 / 14
CHECK_SIZE = 64


@dataclass(frozen=True)
class Transform:
    """From an image file to `size` × `size` RGB pixels, as a pure function of the file and a seed.

    `imagenet` is a random resized crop and flip, and `none` its evaluation transform, a centre crop.
    For small, tightly framed images, `whole` only resizes, `shift` also shifts, and `light` also flips.
    """

    size: int = 224
    augmentation: Augmentation = "imagenet"
    max_pixels: int = 100_000_000

    def __post_init__(self) -> None:
        if self.size < 1:
            raise ValueError(f"size must be at least 1, not {self.size}")
        if self.augmentation not in get_args(Augmentation):
            raise ValueError(f"augmentation must be one of {get_args(Augmentation)}, not {self.augmentation!r}")

    def for_evaluation(self) -> "Transform":
        return replace(self, augmentation="none" if self.augmentation in ("imagenet", "none") else "whole")

    def into(self, out: NDArray[np.uint8], data: bytes, seed: int) -> None:
        """Fills `out`, or raises UnreadableImage and leaves its contents undefined."""
        self.begin(out, data, seed)()

    def begin(self, out: NDArray[np.uint8], data: bytes, seed: int) -> Callable[[], None]:
        """`into` in two steps: this reads the header and chooses the crop, and what it returns decodes."""
        if out.shape != (self.size, self.size, 3) or out.dtype != np.uint8 or not out.flags.carray:
            raise ValueError(f"out must be a writable, C-contiguous {self.size} × {self.size} × 3 array of uint8")
        choose: crops.ChooseCrop = crops.whole
        if self.augmentation == "imagenet":
            choose = partial(crops.random_resized, seed=int(seed))
        elif self.augmentation == "none":
            choose = partial(crops.centre, size=self.size)
        data = bytes(data)  # free for bytes, and lets an Arrow buffer through
        decode = compiled.prepare(out, data, choose, self.max_pixels)

        def finish() -> None:
            if not (decode and decode()):
                pillow.crop_into(out, data, choose, self.max_pixels)
            if self.augmentation in ("light", "shift"):
                _shift(out, Random(int(seed)), may_flip=self.augmentation == "light")

        return finish


def decode_image(data: bytes, size: int = 224) -> NDArray[np.uint8]:
    """The evaluation transform: the short side resized to `size` × 256 / 224, and the centre cropped."""
    out = np.empty((size, size, 3), np.uint8)
    Transform(size, "none").into(out, data, seed=0)
    return out


def check_image(data: bytes, max_pixels: int) -> None:
    """Decodes all of the image, and raises UnreadableImage if a transform would."""
    Transform(CHECK_SIZE, "whole", max_pixels).into(np.empty((CHECK_SIZE, CHECK_SIZE, 3), np.uint8), data, seed=0)


def decoder_name() -> str:
    """What decodes common JPEGs on this machine. The first call builds the C decoder."""
    library = compiled.library()
    if isinstance(library, NativeUnavailable):
        return f"Pillow (fallback: {library})"
    return f"C crop decoder ({'AVX2' if library.uses_avx2() else 'portable'})"


def _shift(pixels: NDArray[np.uint8], random: Random, may_flip: bool) -> None:
    """What comes into view is black, as with torchvision's RandomCrop(size, padding)."""
    size = len(pixels)
    margin = round(size * SHIFT_SHARE)
    padded = np.zeros((size + 2 * margin, size + 2 * margin, 3), np.uint8)
    flip = may_flip and random.random() < 0.5
    padded[margin : margin + size, margin : margin + size] = pixels[:, ::-1] if flip else pixels
    left, top = random.randint(0, 2 * margin), random.randint(0, 2 * margin)
    pixels[:] = padded[top : top + size, left : left + size]
