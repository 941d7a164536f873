"""Our staged transport between two GPUs of one host: a ring in the receiver's memory, which the sender writes to.

Each side's buffer holds its counters, one to a cache line, and then the slots. A slot has two flags: the sender raises
"full" after copying in, and the receiver raises "free" after copying out. A counter has one flag, for a receiver that
waits on its GPU.
"""

import time
from collections.abc import Callable
from ctypes import c_int64
from itertools import zip_longest

import torch

from nighttrain.p2p.settings import MAX_CHANNELS
from nighttrain.p2p.transports import COUNTER_MASK, Compare, Endpoint, Op
from nighttrain.p2p.transports.symmetric import SymmetricBuffers

LINE = 128
COUNTER_BYTES = MAX_CHANNELS * LINE


class CudaTransport:
    def __init__(
        self, endpoint: Endpoint, allocate: Callable[[Endpoint, int], SymmetricBuffers] = SymmetricBuffers
    ) -> None:
        self.device = endpoint.device
        self._endpoint = endpoint
        self._slot_size, self._depth = endpoint.settings.gpu_staging_size, endpoint.settings.depth
        self._buffers = allocate(endpoint, COUNTER_BYTES + self._slot_size * self._depth)
        self._my_counters, self._my_slots = self._lay_out(self._buffers.mine)
        self._their_counters, self._their_slots = self._lay_out(self._buffers.theirs)
        self._signalled = [0] * MAX_CHANNELS  # nobody else writes the peer's counters, so an add needs no remote read
        self._sent = self._received = 0

    def send(self, message: torch.Tensor) -> None:
        self.queue_transfer(message, None)

    def recv(self, into: torch.Tensor) -> None:
        self.queue_transfer(None, into)
        self.synchronize()

    def exchange(self, message: torch.Tensor, into: torch.Tensor) -> None:
        self.queue_transfer(message, into)
        self.synchronize()

    def signal(self, channel: int, op: Op, value: int) -> None:
        counter = self._signalled[channel] = op.apply(self._signalled[channel], value)
        self._their_counters[channel].fill_(c_int64(counter).value)

    def wait(self, channel: int, compare: Compare, value: int) -> int:
        deadline = time.monotonic() + self._endpoint.settings.timeout_s
        while not compare.holds(counter := int(self._my_counters[channel]) & COUNTER_MASK, value):
            if time.monotonic() > deadline:
                raise self._endpoint.timeout_error()
        return counter

    def queue_transfer(self, message: torch.Tensor | None, into: torch.Tensor | None) -> None:
        # Chunk by chunk in turn: whatever a kernel waits for, the peer has queued ahead of its own next wait.
        chunks = [() if whole is None else whole.split(self._slot_size) for whole in (message, into)]
        for outgoing, incoming in zip_longest(*chunks):
            if outgoing is not None:
                self._push(outgoing)
            if incoming is not None:
                self._pull(incoming)

    def queue_signals(self, values: torch.Tensor | None, seen: torch.Tensor | None) -> None:
        first_flag = 2 * self._depth
        if values is not None:
            for channel, value in enumerate(values.unbind()):
                self._their_counters[channel].copy_(value)
                self._buffers.raise_flag(first_flag + channel)
        if seen is not None:
            for channel, into in enumerate(seen.unbind()):
                self._buffers.await_flag(first_flag + channel)
                into.copy_(self._my_counters[channel])

    def join(self) -> None:
        """Its work is on the current stream already."""

    def synchronize(self) -> None:
        self._buffers.synchronize()

    def close(self) -> None:
        del self._my_counters, self._my_slots, self._their_counters, self._their_slots
        self._buffers.close()

    def _lay_out(self, buffer: torch.Tensor) -> tuple[tuple[torch.Tensor, ...], tuple[torch.Tensor, ...]]:
        counters = buffer[:COUNTER_BYTES].view(torch.int64)[:: LINE // 8]
        return counters.unbind(), buffer[COUNTER_BYTES:].split(self._slot_size)

    def _push(self, chunk: torch.Tensor) -> None:
        slot = self._sent % self._depth
        if self._sent >= self._depth:
            self._buffers.await_flag(self._depth + slot)
        self._their_slots[slot][: len(chunk)].copy_(chunk)
        self._buffers.raise_flag(slot)
        self._sent += 1

    def _pull(self, chunk: torch.Tensor) -> None:
        slot = self._received % self._depth
        self._buffers.await_flag(slot)
        chunk.copy_(self._my_slots[slot][: len(chunk)])
        self._buffers.raise_flag(self._depth + slot)
        self._received += 1
