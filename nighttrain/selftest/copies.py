"""Checks of what crosses between the host and the GPU."""

from collections.abc import Callable

import numpy as np
import torch

from nighttrain.errors import CheckError
from nighttrain.ingest.decode.tensors import MEAN, STD, Normalizer, send
from nighttrain.ingest.prefetch import prefetch
from nighttrain.selftest.timing import median_seconds
from nighttrain.train.checkpoints.snapshot import Snapshot

STATE_BYTES = 256 << 20  # about ResNet-50's with AdamW
BATCH_SHAPE = (128, 224, 224, 3)
BUSY_SIDE = 4096


def snapshot(device: torch.device) -> dict[str, float]:
    weights, taker = torch.zeros(STATE_BYTES // 4, device=device), Snapshot()
    for step in (1, 2, 3):
        _keep_busy(device)
        weights.fill_(step)
        frozen = taker.take({"weights": weights})["weights"]
        last = float(frozen[-1])  # at once, as an upload might
        weights.fill_(-1)
        if last != step or not (frozen == step).all():
            raise CheckError(f"the snapshot of step {step} holds other values")
    seconds = median_seconds(lambda: taker.take({"weights": weights}), device)
    return {"blocked_ms": 1000 * seconds, "gb_s": STATE_BYTES / seconds / 1e9}


def normalizer(device: torch.device) -> dict[str, float]:
    pixels = np.random.default_rng(0).integers(0, 256, (4, 16, *BATCH_SHAPE[1:]), np.uint8)
    copies = []
    for images in prefetch((Normalizer(device)(batch) for batch in pixels), device, lambda images: [images]):
        _keep_busy(device)  # so that the batch is dropped, and the next ones arrive, before it has been read
        copies.append(images.clone())
    for batch, copy in zip(pixels, copies, strict=True):
        plain = ((torch.from_numpy(batch) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2)
        torch.testing.assert_close(copy.cpu(), Normalizer("cpu")(batch) if device.type == "cuda" else plain)
    normalize, batch = Normalizer(device), np.zeros(BATCH_SHAPE, np.uint8)
    return {"rows_per_s": len(batch) / median_seconds(lambda: normalize(batch), device)}


def pinned(device: torch.device) -> dict[str, float]:
    pageable = torch.randint(256, BATCH_SHAPE, dtype=torch.uint8)
    locked = pageable.pin_memory()
    ways: dict[str, Callable[[], torch.Tensor]] = {
        "pageable_gb_s": lambda: pageable.to(device),
        "pinned_gb_s": lambda: locked.to(device, non_blocking=True),
        "pinning_included_gb_s": lambda: send(pageable, device),
    }
    for name, copy in ways.items():
        if not torch.equal(copy().cpu(), pageable):
            raise CheckError(f"the bytes changed on their way to the GPU ({name})")
    return {name: pageable.numel() / median_seconds(copy, device, 20) / 1e9 for name, copy in ways.items()}


def _keep_busy(device: torch.device) -> None:
    """Queues far more work than the host needs to get ahead of the GPU."""
    if device.type == "cuda":
        matrix = torch.ones(BUSY_SIDE, BUSY_SIDE, device=device)
        for _ in range(20):
            torch.mm(matrix, matrix)
