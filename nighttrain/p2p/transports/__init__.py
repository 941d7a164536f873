"""The protocol that both benchmarks run over, and the transports by name."""

import importlib
import operator
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import torch
from torch.distributed import Store

from nighttrain.errors import InputError
from nighttrain.p2p.settings import P2PSettings

COUNTER_MASK = (1 << 64) - 1


class Op(IntEnum):
    SET = 0
    ADD = 1

    def apply(self, counter: int, value: int) -> int:
        return (value if self is Op.SET else counter + value) & COUNTER_MASK


class Compare(IntEnum):
    EQ = 0
    NE = 1
    LT = 2
    LE = 3
    GT = 4
    GE = 5

    def holds(self, counter: int, value: int) -> bool:
        return bool(_COMPARISONS[self](counter, value))


_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)


@dataclass(frozen=True)
class Endpoint:
    """What a factory is given to build one end of a connection."""

    store: Store
    """Shared with the peer alone, and empty at first."""
    side: int
    """0 or 1. Side 0 speaks first."""
    rank: int
    peer: int
    device: torch.device
    settings: P2PSettings

    def timeout_error(self) -> TimeoutError:
        return TimeoutError(f"rank {self.peer} made no progress in {self.settings.timeout_s:g} s")


class Transport(Protocol):
    """One end of a connection. Messages are contiguous uint8 tensors, and both ends know their sizes.

    No call waits longer than `settings.timeout_s` for a peer that makes no progress.
    """

    device: torch.device
    """Where its messages must live."""

    def send(self, message: torch.Tensor) -> None:
        """May return before the peer has the message."""

    def recv(self, into: torch.Tensor) -> None:
        """Returns once `into` holds the whole message."""

    def exchange(self, message: torch.Tensor, into: torch.Tensor) -> None:
        """Sends and receives at once, whatever the size."""

    def signal(self, channel: int, op: Op, value: int) -> None:
        """Changes the peer's unsigned 64-bit counter for that channel, without waiting for the peer."""

    def wait(self, channel: int, compare: Compare, value: int) -> int:
        """Waits until this end's counter compares so with `value`, and returns the counter."""

    def close(self) -> None: ...


class QueuedTransport(Transport, Protocol):
    """One whose work can be queued on a GPU, in order, while the host runs on. It is timed with CUDA events."""

    def queue_transfer(self, message: torch.Tensor | None, into: torch.Tensor | None) -> None:
        """Sends, receives, or does both at once."""

    def queue_signals(self, values: torch.Tensor | None, seen: torch.Tensor | None) -> None:
        """Sets the peer's counters to `values`, and reads its own once the peer has set them: one int64 a channel."""

    def join(self) -> None:
        """Makes the current stream wait for all that was queued."""

    def synchronize(self) -> None:
        """Waits for all that was queued, and for the current stream."""


Factory = Callable[[Endpoint], Transport]

_BUILT_IN = {
    "gloo": "nighttrain.p2p.transports.gloo:GlooTransport",
    "nccl": "nighttrain.p2p.transports.nccl:NcclTransport",
    "shm": "nighttrain.p2p.transports.shm:ShmTransport",
    "cuda": "nighttrain.p2p.transports.cuda:CudaTransport",
}


def find_factory(name: str) -> Factory:
    """A built-in transport, or the user's `module:factory`."""
    importlib.invalidate_caches()
    try:
        factory: Factory = pkgutil.resolve_name(_BUILT_IN.get(name, name))
    except Exception as error:
        raise InputError(f"p2p.transports: {name} could not be imported: {type(error).__name__}: {error}") from error
    if not callable(factory):
        raise InputError(f"p2p.transports: {name} must be a function from an Endpoint to a Transport")
    return factory
