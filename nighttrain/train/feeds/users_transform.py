"""`train.transform`, in the place of our augmentation."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps

from nighttrain.common.user_code import blaming, load_function
from nighttrain.errors import UserCodeError
from nighttrain.ingest.decode import Transform, pillow


@dataclass(frozen=True)
class UsersTransform(Transform):
    function: str = ""

    def begin(self, out: NDArray[np.uint8], data: bytes, seed: int) -> Callable[[], None]:
        def finish() -> None:
            image = pillow.open_image(bytes(data), self.max_pixels)
            # By row and epoch, so that a resumed run sees the same pixels. Each keeps only 32 bits of a seed.
            mixed = random.Random(seed).getrandbits(32)
            random.seed(mixed)
            np.random.seed(mixed)
            torch.default_generator.manual_seed(mixed)
            with blaming(self.function):
                changed = self._as_image(load_function(self.function)(image))
            out[:] = np.asarray(ImageOps.fit(changed.convert("RGB"), (self.size, self.size), pillow.BILINEAR))

        return finish

    def _as_image(self, returned: object) -> Image.Image:
        if isinstance(returned, torch.Tensor) and returned.dtype == torch.uint8 and returned.ndim == 3:
            returned = returned.permute(1, 2, 0).squeeze(2).numpy()
        if isinstance(returned, np.ndarray) and returned.dtype == np.uint8:
            return Image.fromarray(returned)
        if isinstance(returned, Image.Image):
            return returned
        kind = f"{type(returned).__name__} {getattr(returned, 'dtype', '')}".strip()
        raise UserCodeError(
            f"{self.function} must return a Pillow image or pixels of uint8, not {kind}. Leave out ToTensor and "
            "Normalize: nighttrain normalises on the GPU, in the same way for training and validation."
        )
