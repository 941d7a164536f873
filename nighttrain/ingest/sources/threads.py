"""A parallel map that keeps its order, and runs only a little ahead of its consumer."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int | None = None
) -> Iterator[Result]:
    """Unlike `Executor.map`, holds at most `ahead` items, or two for each thread, however slowly they are taken."""
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) == (ahead or 2 * threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class ByteBudget:
    """Bounds the bytes that the results of `map_ahead` hold. The one whose turn it is always gets room."""

    def __init__(self, most: int) -> None:
        self.closed = threading.Event()
        self._free, self._turn = most, 0
        self._reserved: dict[int, int] = {}
        self._waiting: dict[int, tuple[int, threading.Event]] = {}
        self._lock = threading.Lock()

    def reserve(self, position: int, size: int) -> None:
        """Waits for room. A second call for one position costs nothing."""
        with self._lock:
            if position in self._reserved or self.closed.is_set():
                return
            if size <= self._free and not self._waiting:
                self._free, self._reserved[position] = self._free - size, size
                return
            self._waiting[position] = (size, granted := threading.Event())
            self._grant()
        granted.wait()

    def release_next(self) -> None:
        with self._lock:
            self._free += self._reserved.pop(self._turn, 0)
            self._turn += 1
            self._grant()

    def close(self) -> None:
        with self._lock:
            self.closed.set()
            self._grant()

    def _grant(self) -> None:
        """In order, so that room goes to what is needed soonest."""
        for position, (size, granted) in sorted(self._waiting.items()):
            if size > self._free and position > self._turn and not self.closed.is_set():
                return
            self._free -= size
            self._reserved[position] = self._waiting.pop(position)[0]
            granted.set()
