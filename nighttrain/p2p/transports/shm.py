"""Our staged transport between two processes of one host. The ring itself is in ring.c.

The segment never has a name, so the kernel frees it with the last process that holds it, however that ends. Side 1
opens it through side 0's descriptor in /proc.
"""

import ctypes
import mmap
import os
from contextlib import ExitStack
from ctypes import c_int, c_uint64, c_void_p
from datetime import timedelta
from functools import cache

import torch

from nighttrain.p2p.availability import load_ring
from nighttrain.p2p.settings import MAX_CHANNELS, Direction, Pattern
from nighttrain.p2p.transports import Compare, Endpoint, Op

SEGMENT_LABEL = "nighttrain-p2p"
TIMED_OUT = 1

_SIGNATURES = {
    "ring_bytes": (c_uint64, [c_uint64, c_uint64]),
    "ring_open": (c_void_p, [c_void_p, c_int, c_int, c_uint64, c_uint64, c_uint64, c_uint64]),
    "ring_close": (None, [c_void_p]),
    "ring_transfer": (c_int, [c_void_p, c_void_p, c_uint64, c_void_p, c_uint64]),
    "ring_signal": (None, [c_void_p, c_int, c_int, c_uint64]),
    "ring_wait": (c_int, [c_void_p, c_int, c_int, c_uint64, c_void_p]),
    "ring_transfer_loop": (c_int, [c_void_p, c_int, c_void_p, c_void_p, c_uint64, c_uint64, c_void_p]),
    "ring_signal_loop": (c_int, [c_void_p, c_int, c_int, c_uint64, c_uint64, c_void_p, c_void_p]),
}


@cache
def _library() -> ctypes.CDLL:
    library = load_ring()
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


class ShmTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self.device = torch.device("cpu")
        self._endpoint = endpoint
        self._c = _library()
        settings, store, side = endpoint.settings, endpoint.store, endpoint.side
        size = self._c.ring_bytes(settings.staging_size, settings.depth)
        timeout = timedelta(seconds=settings.timeout_s)
        with ExitStack() as resources:
            if side == 0:
                fd = os.memfd_create(SEGMENT_LABEL)
                resources.callback(os.close, fd)
                os.posix_fallocate(fd, 0, size)  # a lack of memory is an error now, and not a SIGBUS later
                store.set("segment", f"/proc/{os.getpid()}/fd/{fd}")
            else:
                store.wait(["segment"], timeout)
                fd = os.open(store.get("segment"), os.O_RDWR)
                resources.callback(os.close, fd)
            # Mapped in full now, so that the first size of a sweep pays for no page that later ones get free.
            memory = resources.enter_context(mmap.mmap(fd, size, flags=mmap.MAP_SHARED | mmap.MAP_POPULATE))
            address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            shape = (settings.staging_size, settings.depth, settings.chunk_bytes)
            self._handle: int = self._c.ring_open(address, fd, side, *shape, int(settings.timeout_s * 1e9))
            if not self._handle:
                raise OSError("the shared segment could not be locked")
            resources.callback(self._c.ring_close, self._handle)
            store.set(f"attached/{side}", "")
            store.wait([f"attached/{1 - side}"], timeout)  # from here on, a peer that holds no lock is gone
            self._resources = resources.pop_all()

    def send(self, message: torch.Tensor) -> None:
        self._check(self._c.ring_transfer(self._ring(), _address(message), message.nbytes, None, 0))

    def recv(self, into: torch.Tensor) -> None:
        self._check(self._c.ring_transfer(self._ring(), None, 0, _address(into), into.nbytes))

    def exchange(self, message: torch.Tensor, into: torch.Tensor) -> None:
        self._check(self._c.ring_transfer(self._ring(), _address(message), message.nbytes, _address(into), into.nbytes))

    def signal(self, channel: int, op: Op, value: int) -> None:
        self._c.ring_signal(self._ring(), _channel(channel), op, value)

    def wait(self, channel: int, compare: Compare, value: int) -> int:
        seen = c_uint64()
        self._check(self._c.ring_wait(self._ring(), _channel(channel), compare, value, ctypes.byref(seen)))
        return seen.value

    def transfer_loop(
        self, side: int, direction: Direction, outgoing: torch.Tensor, incoming: torch.Tensor
    ) -> list[int]:
        count, size = outgoing.shape
        stamps = (c_uint64 * (count + 1))()
        buffers = (_address(outgoing), _address(incoming))
        self._check(self._c.ring_transfer_loop(self._ring(), direction == "two-way", *buffers, size, count, stamps))
        return list(stamps)

    def signal_loop(
        self, side: int, pattern: Pattern, channels: int, first: int, steps: int
    ) -> tuple[list[int], list[int]]:
        stamps, seen = (c_uint64 * (steps + 1))(), (c_uint64 * (steps * channels))()
        self._check(self._c.ring_signal_loop(self._ring(), pattern == "exchange", channels, first, steps, stamps, seen))
        return list(stamps), list(seen)

    def close(self) -> None:
        self._handle = 0
        self._resources.close()

    def _ring(self) -> int:
        if not self._handle:
            raise ValueError("the transport is closed")
        return self._handle

    def _check(self, status: int) -> None:
        if status == TIMED_OUT:
            raise self._endpoint.timeout_error()
        if status:
            raise ConnectionError(f"rank {self._endpoint.peer} is gone")


def _address(tensor: torch.Tensor) -> int:
    if not (tensor.is_cpu and tensor.is_contiguous()):
        raise ValueError("shm moves contiguous tensors in host memory")
    return tensor.data_ptr()


def _channel(channel: int) -> int:
    if not 0 <= channel < MAX_CHANNELS:
        raise IndexError(f"channel {channel} is not from 0 to {MAX_CHANNELS - 1}")
    return channel
