"""Message contents that either end can work out, so that the receiver compares every byte that it gets.

Each byte differs from its neighbours, from the other direction's stream as a whole, and from the byte in the same place
in each of the 255 messages before. A byte that is dropped, repeated, moved or left stale therefore shows.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
import torch

# Long messages are made tile by tile, so that checking one needs no third buffer. The length is prime, so that no
# ring's slots line up with it.
TILE = 262_139
GPU_TILE = 16_777_213


def fill(messages: torch.Tensor, side: int, first: int) -> None:
    """Writes the messages that `side` sends in iterations `first` onwards, one in each row."""
    for _, part, noise, shifts in _tiles(messages, side, first):
        torch.add(noise, shifts, out=part)


def find_fault(messages: torch.Tensor, side: int, first: int) -> str:
    """Describes the first byte that is not what `fill` would have written; empty if there is none."""
    for start, part, noise, shifts in _tiles(messages, side, first):
        difference = torch.add(noise, shifts).bitwise_xor_(part)
        if difference.max():
            row, column = difference.nonzero()[0].tolist()
            got = int(part[row, column])
            sent = got ^ int(difference[row, column])
            return f"byte {start + column} of message {first + row} was {got:#04x}, not {sent:#04x}"
    return ""


def _tiles(
    messages: torch.Tensor, side: int, first: int
) -> Iterator[tuple[int, torch.Tensor, torch.Tensor, torch.Tensor]]:
    noise = _noise(side, messages.device)
    shifts = torch.arange(first, first + len(messages), device=messages.device).to(torch.uint8).unsqueeze(1)
    for start in range(0, messages.shape[1], len(noise)):
        part = messages[:, start : start + len(noise)]
        yield start, part, noise[: part.shape[1]], shifts
        shifts = shifts + 1


@cache
def _noise(side: int, device: torch.device) -> torch.Tensor:
    # A bit generator's raw stream, unlike its distributions, is the same in every numpy version that a node may have.
    length = TILE if device.type == "cpu" else GPU_TILE
    random_bytes = np.random.PCG64(side).random_raw(length // 8 + 1).view(np.uint8)[:length]
    return torch.from_numpy(np.cumsum(np.maximum(random_bytes, 1), dtype=np.uint8)).to(device)
