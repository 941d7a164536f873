"""Symmetric memory and NCCL between simulated GPUs, for ranks that are threads of this process."""

import contextlib
import queue
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import torch
import torch.distributed as dist

from nighttrain.p2p.sendrecv import payloads
from nighttrain.p2p.transports import cuda, nccl
from tests.support.simulated_gpu import Event, OnGpu, Stream, current_stream, simulated_gpus

PATIENCE_S = 20


class Links:
    def __init__(self):
        self.memory, self.lock = {}, threading.Lock()
        self.queues = defaultdict(queue.Queue)
        self.here = threading.local()

    def queue(self, *name):
        with self.lock:
            return self.queues[name]


class Buffers:
    """In place of SymmetricBuffers."""

    def __init__(self, links, endpoint, size):
        self.links, self.device = links, endpoint.device
        self.out, self.back = (endpoint.rank, endpoint.peer), (endpoint.peer, endpoint.rank)
        with links.lock:
            halves = [
                links.memory.setdefault(way, torch.zeros(size, dtype=torch.uint8)) for way in (self.back, self.out)
            ]
        self.mine, self.theirs = (OnGpu(half, self.device) for half in halves)

    def raise_flag(self, flag):
        current_stream(self.device).enqueue(lambda: self.links.queue(self.out, flag).put(1))

    def await_flag(self, flag):
        current_stream(self.device).enqueue(lambda: self.links.queue(self.back, flag).get(timeout=PATIENCE_S))

    def synchronize(self):
        current_stream(self.device).synchronize()

    def close(self):
        pass


def _nccl(links):
    """As NCCL may: it works on a stream of its own, and a send ends only once its receive has run."""

    def join_process_group(store, rank, world_size, device, timeout_s):
        store.set(f"gpu {rank}", str(device.index))
        links.here.ends, links.here.stream = (device.index, int(store.get(f"gpu {1 - rank}"))), Stream(device)

    def batch_isend_irecv(operations):
        (mine, theirs), stream = links.here.ends, links.here.stream
        assert {tensor.device for _, tensor in operations} == {stream.device}

        def group():
            sends = [tensor for kind, tensor in operations if kind == "send"]
            for tensor in sends:
                links.queue("data", mine, theirs).put(tensor.host.clone())
            for tensor in (tensor for kind, tensor in operations if kind == "receive"):
                arrived = links.queue("data", theirs, mine).get(timeout=PATIENCE_S)
                assert (arrived.shape, arrived.dtype) == (tensor.shape, tensor.dtype), "a send met the wrong receive"
                tensor.host.copy_(arrived)
                links.queue("taken", theirs, mine).put(1)
            for _ in sends:
                links.queue("taken", mine, theirs).get(timeout=PATIENCE_S)

        stream.wait_stream(current_stream(stream.device))
        stream.enqueue(group)
        done = stream.record_event()
        return [SimpleNamespace(wait=lambda: current_stream(stream.device).wait_event(done))]

    return join_process_group, SimpleNamespace(
        P2POp=lambda kind, tensor, peer: (kind, tensor),
        isend="send",
        irecv="receive",
        batch_isend_irecv=batch_isend_irecv,
        group=SimpleNamespace(WORLD=None),
    )


@contextlib.contextmanager
def linked_gpus(nccl_log=lambda: ""):
    """Yields the MonkeyPatch."""
    links, threads = Links(), torch.get_num_threads()
    with simulated_gpus() as patch:
        join, distributed = _nccl(links)
        patch.setattr(nccl, "join_process_group", join)
        patch.setattr(nccl, "dist", distributed)
        patch.setattr(nccl, "process_log", lambda: _Log(nccl_log))
        patch.setattr(cuda.CudaTransport.__init__, "__defaults__", (lambda *given: Buffers(links, *given),))
        patch.setattr(Event, "query", lambda event: event.synchronize() is None)  # polling is a way to wait
        patch.setattr(torch.cuda, "_sleep", lambda cycles: None)
        patch.setattr(torch.cuda, "can_device_access_peer", lambda device, peer: True)
        patch.setattr(payloads, "GPU_TILE", 1009)
        try:
            yield patch
        finally:
            payloads._noise.cache_clear()
            torch.set_num_threads(threads)


class _Log:
    def __init__(self, text):
        self.readings = iter(["", text()])

    def read(self):
        return next(self.readings)

    def pass_on(self):
        pass


def on_each(function, gpus):
    """Calls `function(store, rank, device)` for each of these GPUs, in threads that start on GPU 0."""
    store = dist.HashStore()
    with ThreadPoolExecutor(len(gpus)) as pool:
        running = [pool.submit(function, store, rank, torch.device("cuda", gpu)) for rank, gpu in enumerate(gpus)]
        return [one.result() for one in running]
