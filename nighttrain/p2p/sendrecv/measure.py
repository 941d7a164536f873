"""Times one message size. The same method serves every transport, and the peers in benchmarks/.

Messages go in short batches: written beforehand, timed with nothing in between, and compared afterwards.
"""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import torch

from nighttrain.p2p.gpu_clock import is_queued, time_rows
from nighttrain.p2p.sendrecv import payloads
from nighttrain.p2p.settings import Direction, P2PSettings
from nighttrain.p2p.sizes import KIB, MIB
from nighttrain.p2p.timing import Timing, batches, latencies_us
from nighttrain.p2p.transports import QueuedTransport, Transport

BATCH_BYTES = 256 * KIB
QUEUED_BATCH_BYTES = 128 * MIB
LONGEST_BATCH = 20
FEWEST_ITERATIONS = 5

TransferLoop = Callable[[int, Direction, torch.Tensor, torch.Tensor], list[int]]
"""(side, direction, outgoing rows, incoming rows) → the clock in ns before the first row and after each."""


def points(settings: P2PSettings) -> list[tuple[Direction, int]]:
    return [(direction, size) for direction in settings.directions for size in settings.message_sizes]


def sweep(transport: Transport, side: int, settings: P2PSettings, heartbeat: Callable[[], None]) -> Iterator[Timing]:
    loop: TransferLoop
    if is_queued(transport):
        loop = partial(queued_loop, transport)
    else:
        # Only the class that defines a compiled loop gets it: one that wraps or extends it has its own calls to time.
        loop = partial(vars(type(transport)).get("transfer_loop", python_loop), transport)
    for direction, size in points(settings):
        yield measure(loop, transport.device, side, direction, size, settings, heartbeat, is_queued(transport))


def measure(
    loop: TransferLoop,
    device: torch.device,
    side: int,
    direction: Direction,
    size: int,
    settings: P2PSettings,
    heartbeat: Callable[[], None] = lambda: None,
    queued: bool = False,
) -> Timing:
    """Buffers, warm-up and counts depend on the size alone, so it measures the same alone as in a sweep."""
    rows, warmup, timed = batch_shape(size, settings, queued)
    outgoing = torch.empty((rows, size), dtype=torch.uint8, device=device)
    incoming = torch.empty_like(outgoing)
    payloads.fill(incoming, 1 - side, -rows)  # maps its pages, and leaves no byte right by accident
    nanoseconds: list[int] = []
    fault = ""
    for first, count in batches(warmup, timed, rows):
        payloads.fill(outgoing[:count], side, first)
        stamps = loop(side, direction, outgoing[:count], incoming[:count])
        nanoseconds += [end - start for start, end in pairwise(stamps)]
        found = payloads.find_fault(incoming[:count], 1 - side, first)
        fault = fault or found
        heartbeat()
    microseconds = latencies_us(nanoseconds[warmup:], side, are_round_trips=direction == "one-way")
    return Timing(mode=direction, amount=size, microseconds=microseconds, verified=warmup + timed, fault=fault)


def batch_shape(size: int, settings: P2PSettings, queued: bool) -> tuple[int, int, int]:
    """The messages in a batch, those of the warm-up, and those that are timed."""
    rows = max(1, min((QUEUED_BATCH_BYTES if queued else BATCH_BYTES) // size, LONGEST_BATCH))
    return rows, *iteration_counts(size, settings, FEWEST_ITERATIONS * rows if queued else FEWEST_ITERATIONS)


def iteration_counts(size: int, settings: P2PSettings, fewest: int) -> tuple[int, int]:
    timed = min(settings.iterations, max(fewest, settings.bytes_per_size // size))
    return math.ceil(settings.warmup * timed / settings.iterations), timed


def queued_loop(
    transport: QueuedTransport, side: int, direction: Direction, outgoing: torch.Tensor, incoming: torch.Tensor
) -> list[int]:
    return time_rows(transport, transport.queue_transfer, side, direction == "one-way", outgoing, incoming)


def python_loop(
    transport: Transport, side: int, direction: Direction, outgoing: torch.Tensor, incoming: torch.Tensor
) -> list[int]:
    rows = list(zip(outgoing.unbind(), incoming.unbind(), strict=True))
    token, answer = torch.zeros((2, 1), dtype=torch.uint8, device=outgoing.device).unbind()
    send, recv, exchange, clock = transport.send, transport.recv, transport.exchange, time.perf_counter_ns
    for _ in range(2):  # the first wakes a peer that fell asleep; the second starts both together
        exchange(token, answer)
    stamps = [clock()]
    for message, into in rows:
        if direction == "two-way":
            exchange(message, into)
        elif side == 0:
            send(message)
            recv(into)  # the peer answers only once it has the data, so a send that returns early gains nothing
        else:
            recv(into)
            send(message)
        stamps.append(clock())
    exchange(token, answer)  # neither rank starts to compare, and takes a shared core, while the other is timing
    return stamps
