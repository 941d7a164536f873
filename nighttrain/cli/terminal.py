"""Shows a run's progress on stderr: a bar on a terminal, and an occasional line anywhere else."""

import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from nighttrain.common.text import printable
from nighttrain.record import RunRecord

LINE_EVERY_S = 10


class Terminal:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._bar = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            TimeElapsedColumn(),
            TextColumn("{task.fields[text]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=2,  # drawing shares its cores with the benchmarks
            disable=not self._console.is_interactive,
        )
        self._step, self._task = "", TaskID(-1)
        self._next_line = 0.0
        self.record: RunRecord | None = None
        self.links: list[str] = []

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def say(self, text: str) -> None:
        self._console.print(printable(text))

    def progress(self, step: str, fraction: float | None, text: str) -> None:
        text = printable(text)
        if step != self._step:
            if self._step:
                self._bar.remove_task(self._task)
            self._step, self._task = step, self._bar.add_task(step, total=None, text=text)
            self._next_line = time.monotonic() + LINE_EVERY_S
        self._bar.update(self._task, text=text, total=None if fraction is None else 1, completed=fraction)
        if self._bar.disable and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + LINE_EVERY_S
            self._console.print(f"{step}: {text}")

    def recorded(self, record: RunRecord, links: list[str]) -> None:
        self.record, self.links = record, links
