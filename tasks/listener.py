"""Lets whoever started a flow in this process watch it: the command line shows progress bars this way."""

from contextvars import ContextVar
from typing import Protocol

from prefect import get_run_logger

from nighttrain.record import RunRecord


class Listener(Protocol):
    def say(self, text: str) -> None: ...

    def progress(self, step: str, fraction: float | None, text: str) -> None: ...

    def recorded(self, record: RunRecord, links: list[str]) -> None: ...


listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def say(text: str) -> None:
    get_run_logger().info("%s", text)
    if watching := listener.get():
        watching.say(text)


def show_progress(step: str, fraction: float | None, text: str) -> None:
    if watching := listener.get():
        watching.progress(step, fraction, text)
