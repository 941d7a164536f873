"""Finds steps and drifts in many series at once, from the nights so far.

It is a one-sided CUSUM on robust z-scores, restarted at each recent night against the baseline before that night. A
night adds `z - SLACK`. Clipping z keeps a lone dip from raising an alarm, and a cap by how often the baseline had a
like value does the same for a series with two modes.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nighttrain.results.alerts.baseline import TINY, Floats, Scale, baseline
from nighttrain.results.wording import relative_change

MIN_HISTORY = 5
BASELINE = 60
"""The most nights that a level and its noise are measured on."""
LOOK_BACK = 20
"""The most nights ago that a change may have begun."""
SINCE_ONSET = np.triu(np.ones((LOOK_BACK, LOOK_BACK), bool))

SLACK = 1.0
"""A night adds to the evidence only what it is worse than this many deviations."""
CLIP = 2.5
UNSURE_LEVEL = 1.5
ALIKE = 0.15
"""Two nights are alike if their distances from the level differ by at most this share."""
PER_NAT = 0.7
"""A night adds at most this much for each nat of its surprisal, beyond the first, among the baseline's nights."""
LEAST_CAP = 0.3
"""So that a series that stays in its slower mode still raises an alarm, after 14 nights."""
ALARM = 4.1
"""Three clearly bad nights, and never two."""
SUDDEN = 4.0
"""A step of this many deviations is no lucky spell."""
DETECTABLE = 2.0
"""A step of this many deviations is found within ten nights, nine times in ten."""


@dataclass(frozen=True)
class Shift:
    """A departure of one series from its level. Nights are positions in the series; figures are in its unit."""

    row: int
    onset: int
    night: int
    worse: bool
    evidence: float
    deviations: float
    """Its size, or the last night's if that is less."""
    before: float
    after: float
    noise: float

    @property
    def nights(self) -> int:
        return self.night - self.onset + 1


class Detector:
    def __init__(self, rows: Sequence[Sequence[float]], higher_is_better: Sequence[bool], min_change: float) -> None:
        """Rows hold finite values, oldest first, and may differ in length: all end on the last night."""
        self.nights = max(map(len, rows), default=0)
        self._min_change = min_change
        self._scales = [Scale.of(row[:MIN_HISTORY], higher) for row, higher in zip(rows, higher_is_better, strict=True)]
        self._logarithmic = np.array([scale.logarithmic for scale in self._scales], bool)
        width = BASELINE + LOOK_BACK + self.nights
        self._first = np.array([width - len(row) for row in rows], int)
        self._start = self._first.copy()
        """Where the present level began. Earlier nights are kept as residuals, which still tell of the noise."""
        self._badness = np.full((len(rows), width), np.nan)
        for index, row in enumerate(rows):
            self._badness[index, self._first[index] :] = self._scales[index].badness(np.asarray(row, float))
        self._level, self._noise, self._sigma = np.full((3, len(rows), width), np.nan)
        self._measured = np.zeros((len(rows), width), bool)

    def restart(self, row: int, night: int) -> None:
        """Takes the nights from this one on as the series' new level."""
        start, end = self._start[row], self._first[row] + night
        if end > start:
            self._badness[row, start:end] -= np.median(self._badness[row, max(start, end - BASELINE) : end])
            if end - start == 1:
                self._badness[row, start] = np.nan  # a lone night says nothing about noise
            self._start[row] = end
            self._measured[row] = False

    def shifts(self, worse: bool, least_evidence: float, nights_ago: int = 0) -> list[Shift]:
        """The shifts in one direction that are large enough to matter, and have this much evidence."""
        sign = 1 if worse else -1
        recent = self._measure(nights_ago)
        level, sigma = self._level[:, recent, None], self._sigma[:, recent, None]
        z_scores = sign * (self._badness[:, None, recent] - level) / sigma  # by row, onset and night
        # A level that rests on few nights may be off, and every night since would repeat that error.
        nights_at_level = np.maximum(np.arange(recent.start, recent.stop) - self._start[:, None], 1)
        allowance = np.maximum(UNSURE_LEVEL * (1 / np.sqrt(nights_at_level) - 1 / np.sqrt(LOOK_BACK)), 0)[:, :, None]
        gains = np.clip(z_scores - allowance, -CLIP, CLIP) - SLACK
        found = []
        for row in np.flatnonzero(_cusum(gains).max(axis=1) >= least_evidence).tolist():
            evidence = _cusum(np.minimum(gains[row], self._caps(row, recent)))
            best = int(evidence.argmax())
            best += _last_jump(z_scores[row, best, best:].tolist())
            if evidence[best] >= least_evidence:
                onset = recent.start + best + _first_changed(z_scores[row, best, best:].tolist())
                shift = self._shift(row, onset, recent.stop - 1, sign, float(evidence[best]))
                if shift.deviations > 0 and abs(shift.after - shift.before) > self._min_change * abs(shift.before):
                    found.append(shift)
        return found

    def detectable(self) -> list[float | None]:
        """For each series, the smallest relative change that would be found. None if it is too young, or at 0."""
        recent = self._measure(0)
        found: list[float | None] = []
        for row, scale in enumerate(self._scales):
            known = recent.start + np.flatnonzero(~np.isnan(self._sigma[row, recent]))
            if not len(known) or not (before := scale.value(level := self._level[row, known[-1]])):
                found.append(None)
                continue
            after = scale.value(level + DETECTABLE * self._sigma[row, known[-1]])
            change = relative_change(before, after)
            found.append(None if change is None else max(self._min_change, abs(change)))
        return found

    def _caps(self, row: int, recent: slice) -> Floats:
        """By onset and night, the most that the night may add: less, the more of the baseline's nights were like it."""
        onsets, level = np.arange(recent.start, recent.stop), self._level[row, recent, None]
        before = onsets[:, None] + np.arange(-BASELINE, 0)
        residuals = self._badness[row, before] - np.where(before >= self._start[row], level, 0)
        excess = (self._badness[row, recent] - level)[:, :, None]
        alike = (np.abs(residuals[:, None, :] - excess) <= ALIKE * np.abs(excess)).sum(axis=2)
        share = alike / np.maximum(np.isfinite(residuals).sum(axis=1, keepdims=True), 1)
        surprisal = -np.log(np.maximum(share, TINY))
        return np.asarray(np.maximum(PER_NAT * (surprisal - 1), LEAST_CAP))

    def _shift(self, row: int, onset: int, last: int, sign: int, evidence: float) -> Shift:
        scale, level, first = self._scales[row], self._level[row, onset], int(self._first[row])
        since = self._badness[row, onset : last + 1].tolist()
        now = statistics.median(since)
        deviations = float(min(sign * (now - level), sign * (since[-1] - level)) / self._sigma[row, onset])
        before = scale.value(level)
        noise = float(self._noise[row, onset]) * (before if scale.logarithmic else 1)
        return Shift(row, onset - first, last - first, sign > 0, evidence, deviations, before, scale.value(now), noise)

    def _measure(self, nights_ago: int) -> slice:
        """Sees to it that each recent night has the baseline of the nights before it."""
        end = self._badness.shape[1] - nights_ago
        recent = slice(end - LOOK_BACK, end)
        rows, columns = np.nonzero(~self._measured[:, recent])
        columns += recent.start
        self._measured[:, recent] = True
        enough = (columns - self._first[rows] >= MIN_HISTORY) & (columns > self._start[rows])
        self._sigma[rows[~enough], columns[~enough]] = np.nan
        rows, columns = rows[enough], columns[enough]
        windows = sliding_window_view(self._badness, BASELINE, axis=1)[rows, columns - BASELINE]
        at_level = np.arange(-BASELINE, 0) >= (self._start[rows] - columns)[:, None]
        measured = baseline(windows, at_level, self._logarithmic[rows], self._min_change)
        self._level[rows, columns], self._noise[rows, columns], self._sigma[rows, columns] = measured
        return recent


def _cusum(gains: Floats) -> Floats:
    """For each onset, the sum of the gains since. A change that is over by the last night has none."""
    return np.where(gains[..., -1] > 0, gains.sum(axis=-1, where=SINCE_ONSET), -np.inf)


def _first_changed(deviations: list[float], size: float | None = None) -> int:
    """Where a step of this size fits best; by default, a step of their median."""
    size = size or statistics.median(deviations)
    gains = list(accumulate(min(deviation, size) - size / 2 for deviation in reversed(deviations)))
    return len(gains) - 1 - gains.index(max(gains))


def _last_jump(deviations: list[float]) -> int:
    """A large step, or a lone dip, may follow some mildly bad nights. They are no evidence for it."""
    jump = _first_changed(deviations, deviations[-1])
    return jump if jump and deviations[-1] - statistics.median(deviations[:jump]) > SUDDEN else 0
