"""shm beside Gloo, MPICH and a plain memory copy: the same two processes, cores, buffers and method.

    uv pip install mpich mpi4py
    mpiexec -n 2 python -m benchmarks.p2p [--sizes 8..128MiB] [--repeats 5] [any other p2p option]

Exits 1 if a payload arrives wrong, or if shm misses a target.
"""

import ctypes
import os
import statistics
import sys
import time
import traceback
from collections import defaultdict
from functools import partial

import torch
from mpi4py import MPI
from torch.distributed import PrefixStore

from benchmarks import p2p_mpich
from nighttrain.cluster.jobs.rendezvous import host_store, join_store
from nighttrain.common.text import format_size
from nighttrain.errors import CheckError, InputError
from nighttrain.p2p.command import option_parser, print_table, settings_from
from nighttrain.p2p.report import figure
from nighttrain.p2p.sendrecv import measure as sendrecv
from nighttrain.p2p.settings import Direction, P2PSettings
from nighttrain.p2p.signal import measure as signal
from nighttrain.p2p.sizes import KIB, MIB
from nighttrain.p2p.timing import Timing, gigabytes_per_second, slower_side
from nighttrain.p2p.transports import Endpoint
from nighttrain.p2p.transports.gloo import GlooTransport
from nighttrain.p2p.transports.shm import ShmTransport
from nighttrain.record import Table

CPU = torch.device("cpu")
WORLD = MPI.COMM_WORLD
SIDE = WORLD.rank
PEERS = ("MPICH, mpi4py", "MPICH, C")

Medians = dict[tuple[str, int], dict[str, float]]
"""(direction or pattern, bytes or channels) → contender → µs."""


def main() -> int:
    parser = option_parser("sendrecv", __doc__)
    parser.add_argument("--repeats", type=int, default=5, help="Turns for each contender; the median is reported.")
    parser.prog = "mpiexec -n 2 python -m benchmarks.p2p"
    parser.set_defaults(sizes=["8..128MiB"])
    options = parser.parse_args()
    if WORLD.size != 2:
        parser.error("start it with mpiexec -n 2")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    try:
        settings = settings_from(options)
    except InputError as error:
        parser.error(str(error))
    cores = sorted(set().union(*WORLD.allgather(os.sched_getaffinity(0))))[:2]
    if len(cores) < 2:
        parser.error("it needs two cores")
    os.sched_setaffinity(0, cores)
    torch.set_num_threads(1)
    gloo, shm = connect(settings)
    loops: dict[str, sendrecv.TransferLoop] = {
        "shm": shm.transfer_loop,
        "MPICH, C": p2p_mpich.compiled_loop(),
        "shm, Python": partial(sendrecv.python_loop, shm),
        "MPICH, mpi4py": p2p_mpich.mpi4py_loop,
        "Gloo": partial(sendrecv.python_loop, gloo),
    }
    turns: dict[tuple[str, int], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(options.repeats):  # contenders take turns, so that a busy moment falls on all of them
        for direction, size in sendrecv.points(settings):
            for name, loop in loops.items():
                pin(name, cores)
                turns[direction, size][name].append(p50(sendrecv.measure(loop, CPU, SIDE, direction, size, settings)))
            pin("copy", cores)
            turns[direction, size]["copy"].append(copy_microseconds(direction, size, settings))
        for name, transport in (("shm", shm), ("Gloo", gloo)):
            pin(name, cores)
            for timing in signal.sweep(transport, SIDE, P2PSettings(channels=[1]), lambda: None):
                turns[timing.mode, timing.amount][name].append(p50(timing))
    medians = {point: {name: statistics.median(all_) for name, all_ in row.items()} for point, row in turns.items()}
    return report(medians, settings) if SIDE == 0 else 0


def connect(settings: P2PSettings) -> tuple[GlooTransport, ShmTransport]:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    hosted = host_store("127.0.0.1", settings.timeout_s) if SIDE == 0 else None
    port = WORLD.bcast(hosted.port if hosted else None)
    store = hosted or join_store("127.0.0.1", port, settings.timeout_s)
    gloo, shm = (Endpoint(PrefixStore(name, store), SIDE, SIDE, 1 - SIDE, CPU, settings) for name in ("gloo", "shm"))
    return GlooTransport(gloo), ShmTransport(shm)


def pin(contender: str, cores: list[int]) -> None:
    """A core for each rank. Gloo gets the run of both: pinned, it waits whole time slices for its own helper thread."""
    os.sched_setaffinity(0, cores if contender == "Gloo" else [cores[SIDE]])


def p50(timing: Timing) -> float:
    both = WORLD.allgather(timing)
    if fault := both[0].fault or both[1].fault:
        raise CheckError(f"{timing.mode}, {timing.amount}: {fault}")
    return statistics.median(slower_side(*both))


def copy_microseconds(direction: Direction, size: int, settings: P2PSettings) -> float:
    """memmove within a process, by the same method: one rank copies for one-way, and both do for two-way."""

    def loop(side: int, _: Direction, outgoing: torch.Tensor, incoming: torch.Tensor) -> list[int]:
        rows = [(into.data_ptr(), message.data_ptr()) for message, into in zip(outgoing, incoming, strict=True)]
        copied = size if side == 0 or direction == "two-way" else 0
        WORLD.Barrier()
        stamps = [time.perf_counter_ns()]
        for into, message in rows:
            ctypes.memmove(into, message, copied)
            stamps.append(time.perf_counter_ns())
        WORLD.Barrier()
        return stamps

    timing = sendrecv.measure(loop, CPU, SIDE, "two-way", size, settings)  # "two-way": the times are not halved
    return p50(timing.model_copy(update={"fault": ""}))  # it holds its own payload, and not the peer's


def report(medians: Medians, settings: P2PSettings) -> int:
    for direction in settings.directions:
        print_table(transfer_table(direction, {size: medians[direction, size] for size in settings.message_sizes}))
    for pattern in settings.patterns:
        print(f"signal {pattern}:", ", ".join(f"{name} {figure(us)} µs" for name, us in medians[pattern, 1].items()))
    if small := medians.get(("one-way", 8)):
        python, gap = small["MPICH, mpi4py"] - small["MPICH, C"], small["MPICH, mpi4py"] - small["shm"]
        print(f"At 8 B, Python's calls are {figure(python)} µs of the {figure(gap)} µs between mpi4py and shm.")
    print()
    verdicts = one_way_targets(medians) + two_way_targets(medians)
    for pattern in settings.patterns:
        verdicts.append((f"signal {pattern}, 100× Gloo", medians[pattern, 1]["Gloo"] / medians[pattern, 1]["shm"], 100))
    rows = [[target, f"{figure(ratio)}×", "met" if ratio >= wanted else "missed"] for target, ratio, wanted in verdicts]
    print_table(Table(title="Targets for shm", columns=["target", "measured", ""], rows=rows))
    return 1 if any(ratio < wanted for _, ratio, wanted in verdicts) else 0


def transfer_table(direction: Direction, rows: dict[int, dict[str, float]]) -> Table:
    def cell(size: int, microseconds: float) -> str:
        if size < 16 * KIB:
            return f"{figure(microseconds)} µs"
        return f"{figure(gigabytes_per_second(size, direction, microseconds))} GB/s"

    return Table(
        title=f"sendrecv {direction}",
        columns=["size", *next(iter(rows.values()))],
        rows=[[format_size(size), *(cell(size, us) for us in row.values())] for size, row in rows.items()],
    )


def one_way_targets(medians: Medians) -> list[tuple[str, float, float]]:
    """(what is asked, how many times faster shm is, how many times it should be)."""
    found, direction = [], "one-way"
    for peer in PEERS:
        if ratios := {size: row[peer] / row["shm"] for (mode, size), row in medians.items() if mode == direction}:
            worst = min(ratios, key=lambda size: ratios[size])
            found.append((f"{direction}, no slower than {peer} (closest: {format_size(worst)})", ratios[worst], 1.0))
        for size in sorted(ratios.keys() & {64 * KIB, MIB}):
            found.append((f"{direction}, 1.5× {peer} at {format_size(size)}", ratios[size], 1.5))
    return found


def two_way_targets(medians: Medians) -> list[tuple[str, float, float]]:
    """A ring makes two copies where MPICH makes one, so near the speed of memory it is held to a plain copy."""
    return [
        (f"two-way, 1.3× MPICH or 0.9× a copy, at {format_size(size)}", wanted / row["shm"], 1.0)
        for (mode, size), row in medians.items()
        if mode == "two-way" and (wanted := max(row["MPICH, C"] / 1.3, row["copy"] / 0.9))
    ]


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Exception:
        traceback.print_exc()
        WORLD.Abort(1)  # or the other rank would wait in MPI for ever
