"""MPICH as a contender in p2p.py: sendrecv's timed loop, through mpi4py's buffer calls and again from C."""

import ctypes
import sys
import tempfile
import time
from pathlib import Path

import torch
from mpi4py import MPI

from nighttrain.common.native import load_library
from nighttrain.p2p.sendrecv.measure import TransferLoop
from nighttrain.p2p.settings import Direction

LOOP_IN_C = """
#include <mpi.h>
#include <stdint.h>
#include <time.h>

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

void loop(int side, int two_way, char *out, char *in, int size, int count, uint64_t *stamps) {
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Barrier(world);
    MPI_Barrier(world);
    *stamps++ = now_ns();
    for (; count--; out += size, in += size) {
        if (two_way) {
            MPI_Sendrecv(out, size, MPI_BYTE, !side, 0, in, size, MPI_BYTE, !side, 0, world, MPI_STATUS_IGNORE);
        } else if (side == 0) {
            MPI_Send(out, size, MPI_BYTE, 1, 0, world);
            MPI_Recv(in, size, MPI_BYTE, 1, 0, world, MPI_STATUS_IGNORE);
        } else {
            MPI_Recv(in, size, MPI_BYTE, 0, 0, world, MPI_STATUS_IGNORE);
            MPI_Send(out, size, MPI_BYTE, 0, 0, world);
        }
        *stamps++ = now_ns();
    }
    MPI_Barrier(world);
}
"""


def mpi4py_loop(side: int, direction: Direction, outgoing: torch.Tensor, incoming: torch.Tensor) -> list[int]:
    # Buffers are described beforehand, so that mpi4py does the least that it can while the clock runs.
    rows = [
        ([message.data, MPI.BYTE], [into.data, MPI.BYTE])
        for message, into in zip(outgoing.numpy(), incoming.numpy(), strict=True)
    ]
    world, peer, clock = MPI.COMM_WORLD, 1 - side, time.perf_counter_ns
    send, recv, exchange = world.Send, world.Recv, world.Sendrecv
    world.Barrier()
    world.Barrier()
    stamps = [clock()]
    for message, into in rows:
        if direction == "two-way":
            exchange(message, peer, 0, into, peer, 0)
        elif side == 0:
            send(message, peer, 0)
            recv(into, peer, 0)
        else:
            recv(into, peer, 0)
            send(message, peer, 0)
        stamps.append(clock())
    world.Barrier()
    return stamps


def compiled_loop() -> TransferLoop:
    """Linked against the MPICH of this environment, which mpi4py has already loaded and initialised."""
    prefix = Path(sys.prefix)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "mpich_loop.c"
        source.write_text(LOOP_IN_C)
        library = load_library(source, [f"-I{prefix / 'include'}", str(prefix / "lib" / "libmpi.so.12")])

    def loop(side: int, direction: Direction, outgoing: torch.Tensor, incoming: torch.Tensor) -> list[int]:
        count, size = outgoing.shape
        stamps = (ctypes.c_uint64 * (count + 1))()
        buffers = (ctypes.c_void_p(outgoing.data_ptr()), ctypes.c_void_p(incoming.data_ptr()))
        library.loop(side, direction == "two-way", *buffers, size, count, stamps)
        return list(stamps)

    return loop
