"""How ranks wait for each other through the store: asleep, with a deadline, and told of any rank's failure."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from torch.distributed import PrefixStore, Store

from nighttrain.errors import CheckError, InfrastructureError, InputError, NighttrainError, UserCodeError

LONGEST_SLEEP_S = 0.1
HEARTBEAT_S = 0.25
PROGRESS_EVERY_S = 3.0

_ERRORS: dict[str, type[NighttrainError]] = {
    error.kind: error for error in (InputError, InfrastructureError, CheckError, UserCodeError)
}


class Coordinator:
    def __init__(self, store: Store, name: str, rank: int, timeout_s: float) -> None:
        # Counting its own calls gives each rank the same fresh prefix when a store is used again.
        call = store.add(f"p2p/{name}/calls/{rank}", 1)
        self.store = PrefixStore(f"p2p/{name}/{call}", store)
        self._rank = rank
        self._timeout_s = timeout_s
        self._last_heartbeat = 0.0
        self._report: Callable[[], None] = lambda: None
        self._report_due = 0.0

    def report_progress(self, report: Callable[[], None]) -> None:
        """Calls it now, and then seldom and never while this rank is timing: what shows it may need a timed core."""
        self._report, self._report_due = report, 0
        self._tick()

    def _tick(self) -> None:
        if time.monotonic() >= self._report_due:
            self._report_due = time.monotonic() + PROGRESS_EVERY_S
            self._report()

    def post(self, topic: str, text: str = "") -> None:
        self.store.set(f"{topic}/{self._rank}", text)

    def read(self, topic: str, ranks: Sequence[int]) -> list[bytes]:
        return [self.store.get(f"{topic}/{rank}") for rank in ranks]

    def take(self, topic: str, ranks: Sequence[int]) -> list[bytes]:
        """Reads, and frees the store's memory."""
        texts = self.read(topic, ranks)
        for rank in ranks:
            self.store.delete_key(f"{topic}/{rank}")
        return texts

    def wait_for(self, topic: str, ranks: Sequence[int]) -> None:
        """Sleeps until those ranks have posted. The deadline moves on for as long as some rank is at work."""
        # Twice the transports' own timeout, so that the rank nearest to a fault is the one to name it.
        timeout_s = 2 * self._timeout_s
        beats, deadline, sleep_s = -1, 0.0, 0.001
        while not self.store.check([f"{topic}/{rank}" for rank in ranks]):
            if self.store.check(["failure"]):
                raise _parse_failure(self.store.get("failure"))
            if (now_beats := self.store.add("heartbeats", 0)) != beats:
                beats, deadline = now_beats, time.monotonic() + timeout_s
            if time.monotonic() > deadline:
                late = ", ".join(str(rank) for rank in ranks if not self.store.check([f"{topic}/{rank}"]))
                raise InfrastructureError(
                    f"rank {late} did not respond in {timeout_s:g} s, while the others waited for {topic}"
                )
            self._tick()
            time.sleep(sleep_s)
            sleep_s = min(sleep_s * 1.5, LONGEST_SLEEP_S)

    def heartbeat(self) -> None:
        """Tells sleeping ranks that work goes on. Cheap enough to call between any two timed regions."""
        if time.monotonic() - self._last_heartbeat > HEARTBEAT_S:
            self.store.add("heartbeats", 1)
            self._last_heartbeat = time.monotonic()
            self._tick()

    @contextmanager
    def sharing_failure(self) -> Iterator[None]:
        """Tells the others of an error, and raises the first one of any rank: later ones are only its effects."""
        try:
            yield
        except NighttrainError as error:
            mine = f"{error.kind}:{error}"
            with suppress(RuntimeError):  # the store may be what failed
                if (first := self.store.compare_set("failure", "", mine)) != mine.encode():
                    raise _parse_failure(first) from error
            raise


def _parse_failure(stored: bytes) -> NighttrainError:
    kind, _, message = stored.decode().partition(":")
    return _ERRORS[kind](message)
