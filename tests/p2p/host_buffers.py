"""Host memory in place of two GPUs' symmetric memory, so that the cuda ring's own logic runs anywhere."""

import mmap
import os
import time

import torch

from nighttrain.p2p.transports.cuda import CudaTransport

FLAGS = 1024


class HostBuffers:
    def __init__(self, endpoint, size):
        if endpoint.side == 0:
            fd = os.memfd_create("test-buffers")
            os.ftruncate(fd, 2 * (FLAGS + size))
            endpoint.store.set("buffers", f"/proc/{os.getpid()}/fd/{fd}")
        else:
            fd = os.open(endpoint.store.get("buffers"), os.O_RDWR)
        halves = torch.frombuffer(mmap.mmap(fd, 0), dtype=torch.uint8).view(2, -1)
        self.my_flags, self.mine = halves[endpoint.side].split([FLAGS, size])
        self.their_flags, self.theirs = halves[1 - endpoint.side].split([FLAGS, size])

    def raise_flag(self, flag):
        assert not self.their_flags[flag], "on a GPU, this would stall the stream"
        self.their_flags[flag] = 1

    def await_flag(self, flag):
        while not self.my_flags[flag]:
            time.sleep(0.0001)
        self.my_flags[flag] = 0

    def synchronize(self):
        pass

    def close(self):
        pass


def cuda_ring(endpoint):
    return CudaTransport(endpoint, HostBuffers)
