"""torch's symmetric memory, which is a private API: a buffer on each of two GPUs that both can address."""

import os
import re
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import _symmetric_memory

from nighttrain.cluster.jobs.rendezvous import join_process_group
from nighttrain.p2p.transports import Endpoint

_EXCHANGE_NUMBER = re.compile(r"(?<=SymmetricMemory/)\d+")


class SymmetricBuffers:
    """Zeroed bytes on this GPU and on the peer's, and one-bit flags. Takes over the process's default group.

    Flags are raised and awaited by kernels, in order with the copies on the current stream. A kernel that waits longer
    than the timeout traps, and `synchronize` then raises.
    """

    def __init__(self, endpoint: Endpoint, size: int) -> None:
        self._device = endpoint.device
        self._peer = 1 - endpoint.side
        self._timeout_ms = max(1, round(endpoint.settings.timeout_s * 1000))  # 0 would wait for ever
        # The implicit pool would hand the next pair a block that is still mapped for this one.
        os.environ.setdefault("TORCH_SYMMMEM_IMPLICIT_POOL", "0")
        self._store = PairStore(endpoint.store)  # kept, because torch holds only its C++ half
        # The group only carries the exchange of handles, so it stays on the CPU. NCCL refuses two ranks on one GPU.
        join_process_group(self._store, endpoint.side, 2, torch.device("cpu"), endpoint.settings.timeout_s)
        assert dist.group.WORLD is not None
        self.mine: torch.Tensor = _symmetric_memory.empty(size, dtype=torch.uint8, device=self._device).zero_()
        self._handle = _symmetric_memory.rendezvous(self.mine, dist.group.WORLD)
        self.theirs = self._handle.get_buffer(self._peer, (size,), torch.uint8)
        self.synchronize()
        dist.barrier()  # neither writes to the other before it is zeroed

    def raise_flag(self, flag: int) -> None:
        """With release ordering. If the peer has not yet lowered that flag, waits until it has."""
        self._handle.put_signal(self._peer, flag, self._timeout_ms)

    def await_flag(self, flag: int) -> None:
        """With acquire ordering. Lowers the flag again."""
        self._handle.wait_signal(self._peer, flag, self._timeout_ms)

    def synchronize(self) -> None:
        torch.cuda.current_stream(self._device).synchronize()

    def close(self) -> None:
        del self.theirs, self._handle, self.mine
        dist.destroy_process_group()


class PairStore(dist.Store):
    """Numbers the exchanges of a rendezvous from this pair's first.

    Before torch 2.16, their keys hold a count that runs on for the life of the process. Two ranks that have had
    different numbers of earlier peers would each wait for a key that the other never sets.
    """

    def __init__(self, store: dist.Store) -> None:
        super().__init__()
        self._store = store
        self._numbers: dict[str, str] = {}

    def set(self, key: str, value: str) -> None:
        self._store.set(self._renumbered(key), value)

    def get(self, key: str) -> bytes:
        return self._store.get(self._renumbered(key))

    def add(self, key: str, value: int) -> int:
        return self._store.add(self._renumbered(key), value)

    def check(self, keys: list[str]) -> bool:
        return self._store.check([*map(self._renumbered, keys)])

    def wait(self, keys: Sequence[str], *timeout: Any) -> None:
        self._store.wait([*map(self._renumbered, keys)], *timeout)

    def _renumbered(self, key: str) -> str:
        return _EXCHANGE_NUMBER.sub(lambda number: self._numbers.setdefault(number[0], str(len(self._numbers))), key)
