from typing import Protocol

from nighttrain.record import RunRecord


class Listener(Protocol):
    """Watches a run in this process, as the command line does to draw its progress."""

    def say(self, text: str) -> None: ...

    def progress(self, step: str, fraction: float | None, text: str) -> None: ...

    def recorded(self, record: RunRecord, links: list[str]) -> None: ...
