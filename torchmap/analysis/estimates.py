"""Intervals: from the spread of samples by Student's t, and from counts by Wilson's score."""

from __future__ import annotations

import math
import warnings
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from torchmap.arrays.backend import offsets, quietly
from torchmap.errors import InputError

_MOST_FREEDOM = 1000  # beyond which t no longer changes in the third digit


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1 (0.95, not 95); got {level}.")


@quietly
def lowest_share(hits: np.ndarray, tries: np.ndarray, level: float) -> np.ndarray:
    """The low end of Wilson's interval for `hits / tries`; NaN without tries."""
    z = NormalDist().inv_cdf((1 + level) / 2)
    margin = z * np.sqrt(hits / tries * (tries - hits) + z * z / 4)
    return ((hits + z * z / 2 - margin) / (tries + z * z)).clip(0)


def spread_of(draws: np.ndarray) -> np.ndarray:
    """The standard deviation of each column. Draws in which it is undefined say nothing."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanstd(draws, 0, ddof=1)


class Support(NamedTuple):
    """The number of targets that each value rests on, and of the images that hold them."""

    targets: np.ndarray
    images: np.ndarray


class Estimate(NamedTuple):
    """Some values, with the standard error and the degrees of freedom of each."""

    value: np.ndarray
    error: np.ndarray
    freedom: np.ndarray

    @classmethod
    def of(cls, value: np.ndarray, draws: np.ndarray, support: Support, level: float) -> Estimate:
        """From `(samples, values)` draws. The error is infinite if the support is too small.

        A few targets may all fall one way by chance, and then the draws agree and prove nothing.
        """
        is_open = (support.images < 2) | (support.targets < 1 - math.log2(1 - level))
        error = np.where(is_open, math.inf, spread_of(draws))
        defined = np.count_nonzero(~np.isnan(draws), 0)
        return cls(value, error, np.minimum(defined, support.images) - 1)

    def interval(self, level: float) -> np.ndarray:
        """`(2, values)`: the low and the high ends."""
        t = [np.interp((1 + level) / 2, *_student(n)[::-1]) for n in self.freedom.tolist()]
        return np.stack([self.value - t * self.error, self.value + t * self.error])

    @quietly
    def chance_above_zero(self) -> np.ndarray:
        """It exceeds `(1 + level) / 2` just where the interval at that level lies above 0."""
        t = np.where(self.value == 0, 0, self.value / self.error)
        return np.array([np.interp(x, *_student(n)) for x, n in zip(t, self.freedom.tolist())])


@lru_cache(maxsize=64)
def _student(freedom: int) -> tuple[np.ndarray, np.ndarray]:
    """A table of t, and of the probability below it.

    With `t = sqrt(freedom) * tan(angle)`, the angle's density is `cos(angle) ** (freedom - 1)`.
    """
    freedom = min(max(freedom, 1), _MOST_FREEDOM)
    angle = np.linspace(-np.pi / 2, np.pi / 2, 4001)
    below = offsets(np.cos((angle[:-1] + angle[1:]) / 2) ** (freedom - 1), "float64")
    return np.sqrt(freedom) * np.tan(angle), below / below[-1]
