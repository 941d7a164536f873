"""Which shifts of a group are worth an alert.

The detector's own alarm is right for one series. A nightly has hundreds, so each group gets the false alarms of less
than one: the fewer of its series have moved, the more each must show (as in Simes' test).
"""

import math
from dataclasses import dataclass

from nighttrain.results.alerts.detector import ALARM, SUDDEN, Shift
from nighttrain.results.series import Series
from nighttrain.results.stage_history import StageRun

LEAST_EVIDENCE = 0.9
"""One clearly bad night."""
LEAST_DEVIATIONS = 1.3
SUDDEN_WITH_CAUSE = 2.3
"""A sudden step need only be seen twice: in a rerun, or on a second night. With a likely cause, less is sudden."""
LASTING = ALARM + 3.2
"""The evidence that a smaller step, or a drift, needs. The figures below add to it."""
PER_RIVAL = 2.5
YOUNG_BASELINE = 40
"""Divided by its nights, which may have been calm by chance."""
WITHOUT_RERUN = 1.5
OF_GOOD_NEWS = 6.0
DESPITE_RERUN = 6.0
CACHE_LINE_US = 1.0
"""A latency under this is a few cache-line transfers. It triples, for minutes, when two ranks' cores share no cache."""


@dataclass(frozen=True)
class Candidate:
    series: Series
    shift: Shift
    nights: list[StageRun]
    """Those that have the series."""
    has_cause: bool

    @property
    def first(self) -> StageRun:
        return self.nights[self.shift.onset]

    def is_sudden(self, comparisons: float = 1) -> bool:
        return self.shift.deviations >= (SUDDEN_WITH_CAUSE if self.has_cause else SUDDEN) * math.sqrt(comparisons)

    @property
    def may_be_core_placement(self) -> bool:
        is_tiny = self.series.unit in ("µs", "us") and min(self.shift.before, self.shift.after) < CACHE_LINE_US
        return is_tiny and not self.has_cause

    def is_repeated_by(self, value: float) -> bool:
        """Nearer to the new level than to the old."""
        before, after = self.shift.before, self.shift.after
        middle = math.sqrt(before * after) if before > 0 and after > 0 else (before + after) / 2
        return value >= middle if after > before else value <= middle


def convincing(moved: list[Candidate], watched: int, extra: float = 0, sudden_for: float = 1) -> list[Candidate]:
    """Those that clear the bar, in a group of `watched` series; `sudden_for` is the nights that a step must last."""

    def clears(one: Candidate, rivals: float) -> bool:
        if one.is_sudden(rivals) and one.shift.nights >= sudden_for and not one.may_be_core_placement:
            return True
        bar = LASTING + extra + PER_RIVAL * math.log(rivals) + YOUNG_BASELINE / one.shift.onset
        return one.shift.evidence >= bar and one.shift.deviations >= LEAST_DEVIATIONS

    # Drop those that fall short; that raises the bar for the rest.
    while moved:
        rivals = watched / len(moved)
        cleared = [one for one in moved if clears(one, 1 if one.series.role == "headline" else rivals)]
        if len(cleared) == len(moved):
            break
        moved = cleared
    return moved
