"""One point of a sweep as one rank timed it, and as both ranks of a link did."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from nighttrain.p2p.ranks import Link

SAMPLES_KEPT = 5


class Timing(BaseModel):
    mode: str
    """A direction, or a signal pattern."""
    amount: int
    """Bytes, or channels."""
    microseconds: list[float]
    """One for each timed iteration. Empty on the rank that only answers."""
    verified: int
    """Messages or signals that this rank received and compared, warm-up included."""
    fault: str = ""
    """The first thing that arrived wrong."""


@dataclass(frozen=True)
class Measurement:
    link: Link
    transport: str
    on_gpu: bool
    timings: tuple[Timing, Timing]
    by_gpu_clock: bool = False
    nccl_path: str = ""

    @property
    def mode(self) -> str:
        return self.timings[0].mode

    @property
    def amount(self) -> int:
        return self.timings[0].amount

    @property
    def faults(self) -> list[str]:
        return [f"at {end.name}, {t.fault}" for end, t in zip(self.link.ends, self.timings, strict=True) if t.fault]

    @cached_property
    def microseconds(self) -> list[float]:
        return slower_side(*self.timings)

    @cached_property
    def p50(self) -> float:
        return float(np.median(self.microseconds))

    @cached_property
    def p99(self) -> float:
        return float(np.percentile(self.microseconds, 99))

    @property
    def samples(self) -> list[float]:
        return samples_of(self.microseconds)

    def gb_s(self, microseconds: float) -> float:
        return gigabytes_per_second(self.amount, self.mode, microseconds)


def samples_of(microseconds: list[float]) -> list[float]:
    """Medians of successive parts of the run: enough to show its spread, and small enough to keep nightly."""
    return [float(np.median(part)) for part in np.array_split(microseconds, min(SAMPLES_KEPT, len(microseconds)))]


def gigabytes_per_second(size: int, direction: str, microseconds: float) -> float:
    return size * (2 if direction == "two-way" else 1) / microseconds / 1000


def batches(warmup: int, timed: int, longest: int) -> Iterator[tuple[int, int]]:
    """The first iteration and the length of each. None mixes warm-up with timed ones, since a GPU times it whole."""
    for start, end in ((0, warmup), (warmup, warmup + timed)):
        for first in range(start, end, longest):
            yield first, min(longest, end - first)


def latencies_us(nanoseconds: list[int], side: int, are_round_trips: bool) -> list[float]:
    """A round trip is timed by the side that starts it, and counts half."""
    if are_round_trips:
        return [each / 2000 for each in nanoseconds] if side == 0 else []
    return [each / 1000 for each in nanoseconds]


def slower_side(*timings: Timing) -> list[float]:
    """When both ranks receive at once, the work is done when the slower of them has its data."""
    return max((timing.microseconds for timing in timings if timing.microseconds), key=np.median)
