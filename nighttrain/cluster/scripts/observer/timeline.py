"""Divides the training thread's time between steps, waiting for data, and checkpoints."""

from __future__ import annotations

from typing import Literal, NamedTuple

Activity = Literal["fetch", "save", "synchronise", "report a checkpoint"]
"""To synchronise is to be in a call that waits for the other ranks. Reporting a checkpoint both saves and does that."""

WARM_UP_SHARE = 0.1
MOST_MARKS = 1000


class _Totals(NamedTuple):
    steps: int
    time: float
    fetching_s: float
    saving_s: float
    synchronising_s: float


class Timeline:
    """A checkpoint blocks for the whole gap, between two batches or steps, in which something is saved.

    Timing the call that saves would miss what a script does around it: gathering the state, copying, uploading.
    """

    def __init__(self) -> None:
        self.steps = self.checkpoints = 0
        self._fetching_s = self._saving_s = self._synchronising_s = 0.0
        self._marks: list[_Totals] = []
        self._mark_every = 1
        self._latest: _Totals | None = None
        self._optimizer = self._other_optimizer = 0
        self._gap_start = self._usual_step_s = self._usual_save_s = 0.0
        self._saved_at: float | None = None

    def add(self, activity: Activity, start: float, end: float) -> None:
        if activity == "fetch":
            self._end_gap(start, computed_s=0)
            self._fetching_s += end - start
            self._gap_start = end
        if activity in ("save", "report a checkpoint") and self.steps:
            self._saved_at = end
        if activity in ("synchronise", "report a checkpoint"):
            self._synchronising_s += end - start

    def step(self, optimizer: int, now: float) -> None:
        """Of several optimizers one counts. Another takes its place by stepping twice in a row."""
        if self.steps and optimizer not in (self._optimizer, self._other_optimizer):
            self._other_optimizer = optimizer
            return
        self._optimizer, self._other_optimizer = optimizer, 0
        if self._saved_at is None and self.steps:
            self._usual_step_s = now - self._gap_start
        self._end_gap(now, computed_s=self._usual_step_s)
        self._gap_start = now
        self._latest = _Totals(self.steps + 1, now, self._fetching_s, self._saving_s, self._synchronising_s)
        if self.steps % self._mark_every == 0:
            self._marks.append(self._latest)
            if len(self._marks) == MOST_MARKS:
                self._marks, self._mark_every = self._marks[::2], 2 * self._mark_every
        self.steps += 1

    def end(self, now: float) -> None:
        """What follows the last save may be a final evaluation, so it counts only as far as it did before."""
        if self._saved_at is not None:
            self._end_gap(min(now, max(self._saved_at, self._gap_start + self._usual_save_s)), computed_s=0)

    def _end_gap(self, now: float, computed_s: float) -> None:
        if self._saved_at is not None:
            self._usual_save_s = max(0.0, now - self._gap_start - computed_s)
            self._saving_s += self._usual_save_s
            self.checkpoints += 1
            self._saved_at = None

    def timings(self) -> dict[str, float] | None:
        """All but the last two are for one step after the warm-up. None until there is such a step."""
        if self._latest is None or self.steps < 2:
            return None
        first, last = self._marks[max(0, int(WARM_UP_SHARE * len(self._marks)) - 1)], self._latest
        steps = last.steps - first.steps
        return {
            "period_s": (last.time - first.time) / steps,
            "fetching_s": (last.fetching_s - first.fetching_s) / steps,
            "saving_s": (last.saving_s - first.saving_s) / steps,
            "synchronising_s": (last.synchronising_s - first.synchronising_s) / steps,
            "checkpoints": self.checkpoints,
            "checkpoint_blocked_s": self._saving_s,
        }
