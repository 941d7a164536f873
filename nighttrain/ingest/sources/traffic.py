"""What reading from S3 has cost."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self


@dataclass
class Traffic:
    requests: int = 0
    """Retries included."""
    bytes: int = 0
    retries: int = 0
    throttled: int = 0
    """The requests that were answered with SlowDown."""
    latencies_s: list[float] = field(default_factory=list)
    """Until the first byte, of each request that succeeded."""
    request_s: float = 0.0
    """Spent on requests and on backing off, summed over the threads."""
    throttled_s: float = 0.0
    """The part of that which throttling cost."""

    def add(self, other: "Traffic") -> None:
        self.requests += other.requests
        self.bytes += other.bytes
        self.retries += other.retries
        self.throttled += other.throttled
        self.latencies_s += other.latencies_s
        self.request_s += other.request_s
        self.throttled_s += other.throttled_s

    @classmethod
    def total(cls, parts: Iterable["Traffic"]) -> Self:
        total = cls()
        for part in parts:
            total.add(part)
        return total


class Meter:
    """Collects the traffic of a reader's threads."""

    def __init__(self) -> None:
        self._traffic, self._lock = Traffic(), threading.Lock()

    def add(self, traffic: Traffic) -> None:
        with self._lock:
            self._traffic.add(traffic)

    def take(self) -> Traffic:
        """All since the last call."""
        with self._lock:
            taken, self._traffic = self._traffic, Traffic()
        return taken
