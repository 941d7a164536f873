"""A batch of pixels to the tensor that the model takes."""

import ctypes
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from numpy.typing import NDArray

from nighttrain.common.native import NativeUnavailable, load_library

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


class Normalizer:
    """Turns N × H × W × 3 uint8 into ImageNet-normalised N × 3 × H × W float32, with channels-last strides.

    On the CPU the next call overwrites the result: faulting in a fresh tensor costs more than filling it.
    """

    def __init__(self, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)
        mean, std = torch.tensor([MEAN, STD], dtype=torch.float32, device=self.device)
        self._scale, self._shift = 1 / (255 * std), -mean / std
        self._buffer = torch.empty(0, dtype=torch.float32, device="cpu")

    def __call__(self, batch: NDArray[np.uint8]) -> torch.Tensor:
        if batch.ndim != 4 or batch.shape[3] != 3 or batch.dtype != np.uint8:
            raise ValueError(f"expected N × H × W × 3 uint8, not {batch.shape} {batch.dtype}")
        pixels = shared_tensor(np.ascontiguousarray(batch))
        if self.device.type == "cpu":
            normalised = self._on_cpu(pixels)
        else:
            normalised = torch.addcmul(self._shift, send(pixels, self.device), self._scale)
        return normalised.permute(0, 3, 1, 2)

    def _on_cpu(self, pixels: torch.Tensor) -> torch.Tensor:
        count = pixels.numel()
        if count > len(self._buffer):
            self._buffer = torch.empty(count, dtype=torch.float32, device="cpu")
        out = self._buffer[:count].view(pixels.shape)
        if kernel := _kernel():
            kernel.normalize(pixels.data_ptr(), count, self._scale.data_ptr(), self._shift.data_ptr(), out.data_ptr())
            return out
        # An image at a time stays in cache between the two passes, and torch vectorises a row but not a pixel.
        scale, shift = (values.repeat(pixels.shape[2], 1) for values in (self._scale, self._shift))
        for image, floats in zip(pixels, out, strict=True):
            torch.addcmul(shift, floats.copy_(image), scale, out=floats)
        return out


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Queues the copy on the current stream. Only from pinned memory does it run beside the GPU's other work."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def shared_tensor(batch: NDArray[np.generic]) -> torch.Tensor:
    """Ray's batches are read-only, which torch warns of although we only read them."""
    writable = {**batch.__array_interface__, "data": (batch.ctypes.data, False)}
    return torch.from_numpy(np.asarray(SimpleNamespace(__array_interface__=writable, owner=batch)))


@cache
def _kernel() -> ctypes.CDLL | None:
    try:
        library = load_library(Path(__file__).parent / "c" / "normalize.c")
    except NativeUnavailable:
        return None
    library.normalize.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_void_p] * 3]
    library.normalize.restype = None
    return library
