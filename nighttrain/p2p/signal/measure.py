"""Times one signal pattern on a number of channels.

A step signals on every channel and waits on every channel. In an exchange both ranks add 1 and wait for "at least",
because the peer may already be a step ahead. In ping-pong they take turns, so they set, and can wait for "equal".
On a GPU's queue, the sender does the adding, and a wait ends when the peer's signal for that step has arrived.
"""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import torch

from nighttrain.p2p.gpu_clock import is_queued, time_rows
from nighttrain.p2p.settings import P2PSettings, Pattern
from nighttrain.p2p.timing import Timing, batches, latencies_us
from nighttrain.p2p.transports import Compare, Op, QueuedTransport, Transport

FEWEST_STEPS = 5
SIGNALS_PER_BATCH = 256
QUEUED_SIGNALS_PER_BATCH = 64  # what a host can queue within its head start
# Each point counts on from its own multiple of this, so that the upper half of a counter is tested too.
POINT_STRIDE = 1 << 40

SignalLoop = Callable[[int, Pattern, int, int, int], tuple[list[int], list[int]]]
"""(side, pattern, channels, first value, steps) → the clock in ns around each step, and what each wait returned."""


def points(settings: P2PSettings) -> list[tuple[Pattern, int]]:
    return [(pattern, channels) for pattern in settings.patterns for channels in settings.channels]


def sweep(transport: Transport, side: int, settings: P2PSettings, heartbeat: Callable[[], None]) -> Iterator[Timing]:
    # Only the class that defines a compiled loop gets it: one that wraps or extends it has calls of its own to time.
    loop = partial(vars(type(transport)).get("signal_loop", python_loop), transport)
    per_batch = SIGNALS_PER_BATCH
    if is_queued(transport):
        loop, per_batch = partial(queued_loop, transport), QUEUED_SIGNALS_PER_BATCH
    for number, (pattern, channels) in enumerate(points(settings), start=1):
        base = number * POINT_STRIDE
        if not is_queued(transport):  # queued signals carry the whole counter
            _start_counters_at(transport, channels, base)
        yield _measure(loop, side, pattern, channels, base, per_batch // channels, settings, heartbeat)


def _start_counters_at(transport: Transport, channels: int, base: int) -> None:
    _barrier(transport)  # the peer has finished with the old values
    for channel in range(channels):
        transport.signal(channel, Op.SET, base)
    for channel in range(channels):
        transport.wait(channel, Compare.EQ, base)


def _measure(
    loop: SignalLoop,
    side: int,
    pattern: Pattern,
    channels: int,
    base: int,
    longest_batch: int,
    settings: P2PSettings,
    heartbeat: Callable[[], None],
) -> Timing:
    warmup = math.ceil(settings.warmup / channels)
    steps = warmup + max(FEWEST_STEPS, settings.signal_count // channels)
    nanoseconds: list[int] = []
    fault = ""
    for done, count in batches(warmup, steps - warmup, longest_batch):
        first = base + done + 1
        stamps, seen = loop(side, pattern, channels, first, count)
        nanoseconds += [end - start for start, end in pairwise(stamps)]
        found = _find_fault(seen, pattern, channels, first)
        fault = fault or found
        heartbeat()
    microseconds = latencies_us(nanoseconds[warmup:], side, are_round_trips=pattern == "ping-pong")
    return Timing(mode=pattern, amount=channels, microseconds=microseconds, verified=steps * channels, fault=fault)


def _find_fault(seen: list[int], pattern: Pattern, channels: int, first: int) -> str:
    last = first + len(seen) // channels - 1
    for position, counter in enumerate(seen):
        step, channel = divmod(position, channels)
        expected = first + step
        lead = 1 if pattern == "exchange" and expected < last else 0  # the peer cannot pass the end of a batch
        if not expected <= counter <= expected + lead:
            return f"channel {channel} read {counter}, but {expected} was expected"
    return ""


def queued_loop(
    transport: QueuedTransport, side: int, pattern: Pattern, channels: int, first: int, steps: int
) -> tuple[list[int], list[int]]:
    values = torch.tensor([[value] * channels for value in range(first, first + steps)], device=transport.device)
    seen = torch.zeros((steps, channels), dtype=torch.int64, device=transport.device)
    stamps = time_rows(transport, transport.queue_signals, side, pattern == "ping-pong", values, seen)
    return stamps, seen.flatten().tolist()


def python_loop(
    transport: Transport, side: int, pattern: Pattern, channels: int, first: int, steps: int
) -> tuple[list[int], list[int]]:
    signal, wait, clock, every_channel = transport.signal, transport.wait, time.perf_counter_ns, range(channels)
    op, compare = (Op.ADD, Compare.GE) if pattern == "exchange" else (Op.SET, Compare.EQ)
    answers = pattern == "ping-pong" and side == 1
    seen: list[int] = []
    _barrier(transport)
    stamps = [clock()]
    for value in range(first, first + steps):
        if answers:
            seen += [wait(channel, compare, value) for channel in every_channel]
        for channel in every_channel:
            signal(channel, op, 1 if op is Op.ADD else value)
        if not answers:
            seen += [wait(channel, compare, value) for channel in every_channel]
        stamps.append(clock())
    _barrier(transport)
    return stamps, seen


def _barrier(transport: Transport) -> None:
    transport.exchange(*torch.zeros((2, 1), dtype=torch.uint8, device=transport.device).unbind())
