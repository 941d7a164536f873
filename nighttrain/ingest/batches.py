"""Cuts blocks into the batches that a model takes: normalised, and on its device."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from nighttrain.cluster.jobs.rank_status import note_batch
from nighttrain.ingest.block import Block, Rows
from nighttrain.ingest.decode.tensors import Normalizer, send, shared_tensor
from nighttrain.ingest.prefetch import prefetch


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
    for batch in prefetch(_prepare(blocks, device, size), device, lambda batch: (batch.images, batch.labels)):
        note_batch()
        yield batch


def _prepare(blocks: Iterable[Block], device: torch.device, size: int | None) -> Iterator[Batch]:
    normalizers = itertools.cycle([Normalizer(device), Normalizer(device)])  # one in use, one being filled

    def to_tensor(images: torch.Tensor | np.typing.NDArray[Any]) -> torch.Tensor:
        if isinstance(images, torch.Tensor):
            return send(images, device)
        return next(normalizers)(images) if images.dtype == np.uint8 else send(shared_tensor(images), device)

    for block in blocks:
        if size:
            cuts = [*range(0, len(block.rows), size), len(block.rows)]
        else:
            cuts = [*np.searchsorted(block.rows["step"], block.steps).tolist(), len(block.rows)]
        for start, stop in itertools.pairwise(cuts):
            rows = block.rows[start:stop]
            images, labels = to_tensor(block.images[start:stop]), send(torch.from_numpy(rows["label"].copy()), device)
            yield Batch(images, labels, rows, block.received_at)
