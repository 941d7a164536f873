"""The usual level of a series and its noise, undisturbed by the odd bad night."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nighttrain.results.series import HUGE

Floats = NDArray[np.float64]

OUTLIER = 3.6
NORMAL_80TH = 1.2816
"""Four in five normal values lie within this many deviations of their mean."""
YOUTH = 5
"""Noise that is known from n nights is taken to be 1 + YOUTH / n times as large."""
YOUNG_NOISE_FLOOR = 0.08
"""A few nights may agree by chance, so noise is taken to be at least this share of the level, over n."""
TINY = 1e-12
LARGEST_EXPONENT = 700
"""Of e, that a float holds."""


@dataclass(frozen=True)
class Scale:
    """Turns values into badness, which is larger for worse nights. Timings vary by ratios, so it takes logarithms."""

    sign: int
    logarithmic: bool

    @classmethod
    def of(cls, first_values: Sequence[float], higher_is_better: bool) -> Self:
        return cls(-1 if higher_is_better else 1, min(first_values, default=0) > 0)

    def badness(self, values: Floats) -> Floats:
        return self.sign * (np.log(np.maximum(values, TINY)) if self.logarithmic else np.clip(values, -HUGE, HUGE))

    def value(self, badness: float) -> float:
        signed = self.sign * badness
        return float(np.exp(min(signed, LARGEST_EXPONENT)) if self.logarithmic else signed) + 0.0


def baseline(
    windows: Floats, at_level: NDArray[np.bool_], logarithmic: NDArray[np.bool_], min_change: float
) -> tuple[Floats, Floats, Floats]:
    """For each window: its level, its noise, and how far from that level another night may fall by chance.

    Nights that are not `at_level` are residuals about earlier levels, and NaN is no night.
    """
    median = _quantile(np.where(at_level, windows, np.nan), 0.5)
    residuals = windows - np.where(at_level, median[:, None], 0)
    sizes = np.abs(residuals)
    reach = OUTLIER * _quantile(sizes, 0.8) / NORMAL_80TH
    # A count or a coarse timer may mostly repeat one value. If it leaves that value now and then, that is its noise.
    reach[(reach == 0) & ((sizes > 0).sum(axis=1) > 2)] = np.inf
    usual = sizes <= reach[:, None]
    nights, nights_at_level = usual.sum(axis=1), np.maximum((usual & at_level).sum(axis=1), 1)
    level = median + residuals.sum(axis=1, where=usual & at_level) / nights_at_level
    squares = np.square(windows - np.where(at_level, level[:, None], 0))
    noise = np.sqrt(squares.sum(axis=1, where=usual) / np.maximum(nights - 1, 1))

    # However steady a series has been, a change too small to matter is no more than three deviations.
    share = np.maximum(max(min_change / 3, 1e-6), np.where(noise > TINY, YOUNG_NOISE_FLOOR / nights, 0))
    least = np.maximum(share * np.where(logarithmic, 1, np.abs(level)), TINY)
    sigma = noise * (1 + YOUTH / nights) * np.sqrt(1 + 1 / nights_at_level)
    return level, noise, np.maximum(sigma, least)


def _quantile(rows: Floats, share: float) -> Floats:
    """As np.nanquantile, which loops over the rows in Python."""
    ordered, index = np.sort(rows, axis=1), np.arange(len(rows))
    position = share * ((~np.isnan(rows)).sum(axis=1) - 1)
    below, above = ordered[index, np.floor(position).astype(int)], ordered[index, np.ceil(position).astype(int)]
    return np.asarray(below + (above - below) * (position % 1))
