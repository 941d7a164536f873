"""The five operations: what each rank gives and must get, and how nccl-tests counts their bytes.

A size is that of the whole array. Values are small whole numbers, so that sums are exact in any order. They differ by
rank, by position and by iteration, so that one that is dropped, moved or left stale shows.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

ELEMENT_BYTES = 4
PERIOD = 4093  # a prime, so that no rank's chunk lines up with it


class Place(NamedTuple):
    rank: int
    size: int

    def chunk(self, array: Tensor) -> Tensor:
        return array.view(self.size, -1)[self.rank]

    def summed(self, array: Tensor) -> Tensor:
        """Over the ranks, if each added its own number."""
        return array * self.size + self.size * (self.size - 1) // 2

    def from_each(self, chunks: Tensor) -> Tensor:
        return (chunks + torch.arange(self.size, device=chunks.device)[:, None]).flatten()


class Operation(NamedTuple):
    call: Callable[[Tensor, Tensor], object]
    """Takes the output and the input, which are one tensor if it works in place."""
    expected: Callable[[Tensor, Place], Tensor]
    """The output, if each rank's input is the array plus its number."""
    bus_factor: Callable[[int], float]
    in_place: bool = False
    takes_a_chunk: bool = False
    gives_a_chunk: bool = False

    @property
    def splits(self) -> bool:
        return not self.in_place


OPERATIONS = {
    "all_reduce": Operation(
        lambda output, _: dist.all_reduce(output),
        lambda array, place: place.summed(array),
        lambda n: 2 * (n - 1) / n,
        in_place=True,
    ),
    "all_gather": Operation(
        dist.all_gather_into_tensor,
        lambda array, place: place.from_each(array.view(place.size, -1)),
        lambda n: (n - 1) / n,
        takes_a_chunk=True,
    ),
    "reduce_scatter": Operation(
        dist.reduce_scatter_tensor,
        lambda array, place: place.summed(place.chunk(array)),
        lambda n: (n - 1) / n,
        gives_a_chunk=True,
    ),
    "all_to_all": Operation(
        dist.all_to_all_single, lambda array, place: place.from_each(place.chunk(array)), lambda n: (n - 1) / n
    ),
    "broadcast": Operation(
        lambda output, _: dist.broadcast(output, src=0), lambda array, _: array, lambda n: 1, in_place=True
    ),
}


def whole_bytes(operation: str, size: int, ranks: int) -> int:
    """Rounded down to whole elements for each rank, as nccl-tests does, but never to none."""
    unit = ELEMENT_BYTES * (ranks if OPERATIONS[operation].splits else 1)
    return max(1, size // unit) * unit


def array(elements: int, iteration: int, device: torch.device) -> Tensor:
    period = ((torch.arange(PERIOD, device=device) * 1553 + iteration) % PERIOD).float()
    return period.repeat(-(-elements // PERIOD))[:elements]
