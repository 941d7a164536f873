"""torch's symmetric memory, which is a private API: a buffer on each of two GPUs that both can address."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed import _symmetric_memory

from nighttrain.p2p.transports import Endpoint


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
        # The group only carries the exchange of handles. Unlike NCCL, Gloo accepts two ranks on one GPU.
        timeout = timedelta(seconds=endpoint.settings.timeout_s)
        dist.init_process_group("gloo", store=endpoint.store, rank=endpoint.side, world_size=2, timeout=timeout)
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
