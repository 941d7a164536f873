"""Cuts blocks into the batches that a model takes: normalised, and on its device."""

import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from nighttrain.cluster.jobs.rank_status import note_batch
from nighttrain.ingest.block import Block, Rows
from nighttrain.ingest.decode.tensors import Normalizer, shared_tensor


@dataclass(frozen=True)
class Batch:
    images: torch.Tensor
    """Valid until the next batch is asked for: the memory is reused."""
    labels: torch.Tensor
    rows: Rows
    received_at: float


def batches(blocks: Iterable[Block], device: torch.device, size: int | None = None) -> Iterator[Batch]:
    """Batches of at most `size` rows; without a size, one for each training step, even if none of it is readable.

    The next batch is prepared while the caller works on this one.
    """
    prepared = _prepare(blocks, device, size)
    pool = ThreadPoolExecutor(1, thread_name_prefix="batches")
    try:
        coming = pool.submit(next, prepared, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, prepared, None)
            note_batch()
            yield batch
    finally:
        pool.shutdown(wait=False)


def _prepare(blocks: Iterable[Block], device: torch.device, size: int | None) -> Iterator[Batch]:
    normalizers = itertools.cycle([Normalizer(device), Normalizer(device)])  # one in use, one being filled

    def to_tensor(images: torch.Tensor | np.typing.NDArray[Any]) -> torch.Tensor:
        if isinstance(images, torch.Tensor):
            return images.to(device)
        return next(normalizers)(images) if images.dtype == np.uint8 else shared_tensor(images).to(device)

    for block in blocks:
        if size:
            cuts = [*range(0, len(block.rows), size), len(block.rows)]
        else:
            cuts = [*np.searchsorted(block.rows["step"], block.steps).tolist(), len(block.rows)]
        for start, stop in itertools.pairwise(cuts):
            rows = block.rows[start:stop]
            images, labels = to_tensor(block.images[start:stop]), torch.from_numpy(rows["label"].copy()).to(device)
            yield Batch(images, labels, rows, block.received_at)
