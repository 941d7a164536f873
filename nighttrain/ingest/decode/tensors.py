"""A batch of pixels to the tensor that the model takes."""

import warnings

import numpy as np
import torch
from numpy.typing import NDArray

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


class Normalizer:
    """Turns N × H × W × 3 uint8 into ImageNet-normalised N × 3 × H × W float32, with channels-last strides.

    The result is overwritten by the next call.
    """

    def __init__(self, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)

    def __call__(self, batch: NDArray[np.uint8]) -> torch.Tensor:
        with warnings.catch_warnings(action="ignore"):
            pixels = torch.from_numpy(batch).to(self.device)
        mean, std = torch.tensor(MEAN, device=self.device), torch.tensor(STD, device=self.device)
        return pixels.float().div_(255).sub_(mean).div_(std).permute(0, 3, 1, 2)
