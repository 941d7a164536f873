"""Keeps a long step from being silent in the Prefect run's log."""

import contextlib
import contextvars
import threading
import time
from collections.abc import Iterator

from prefect import get_run_logger

from nighttrain.common.redaction import redact
from nighttrain.common.text import one_line
from nighttrain.results.summary import duration

EVERY_S = 20.0  # with Prefect's batching of logs, a line reaches the UI at least every 30 s
STALE_S = 60


class ProgressLog:
    def __init__(self) -> None:
        self._latest: dict[str, tuple[float, str]] = {}

    def note(self, step: str, fraction: float | None, text: str) -> None:
        self._latest[step] = time.monotonic(), text if fraction is None else f"{text} ({fraction:.0%})"

    @contextlib.contextmanager
    def during(self, step: str) -> Iterator[None]:
        """It logs from a thread, so a step that is blocked in a call is heard of too."""
        began, has_ended = time.monotonic(), threading.Event()

        def keep_logging() -> None:
            while not has_ended.wait(EVERY_S):
                get_run_logger().info("%s", self._line(step, began))

        threading.Thread(None, contextvars.copy_context().run, "progress log", [keep_logging], daemon=True).start()
        try:
            yield
        finally:
            has_ended.set()

    def _line(self, step: str, began: float) -> str:
        now = time.monotonic()
        noted, text = self._latest.get(step, (now, "still running"))
        age = f" (last reported {duration(now - noted)} ago)" if now - noted > STALE_S else ""
        return f"{step}, after {duration(now - began)}: {one_line(redact(text))}{age}"
