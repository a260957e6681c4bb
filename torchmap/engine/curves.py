"""Read AP, recall and pycocotools' arrays from accumulated precision-recall curves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from torchmap.arrays.backend import (
    Array,
    beside,
    cast,
    concat,
    fill_at,
    namespace,
    offsets,
    quietly,
    repeat,
    search,
    take,
    zeros,
)
from torchmap.arrays.primitives import indices, lengths, peaks, sum_runs


@dataclass(frozen=True)
class Curves:
    """A curve for each (threshold, size range, class), as its true positives in ranked order.

    Methods return float64 `(thresholds, ranges, classes, ...)` arrays, with NaN for
    the AP and recall of a class without targets.
    """

    thresholds: int
    targets: Array  # (ranges, classes)
    starts: Array  # (curves + 1,) the first point of each curve
    false_positives: Array  # (P,) ranked before the point
    match: Array  # (P,) its place among the ranking's matches

    @cached_property
    def true_positives(self) -> Array:
        """The true positives up to and with each point."""
        count = len(self.match)
        return indices(self.match) - repeat(self.starts[:-1] - 1, lengths(self.starts), count)

    @cached_property
    def precision(self) -> Array:
        true_positives = cast(self.true_positives, "float64")
        return true_positives / (true_positives + self.false_positives)

    @cached_property
    def envelope(self) -> Array:
        """The best precision at each point's recall or beyond."""
        rows = peaks(self.precision, self.starts)
        reach = lengths(concat([zeros(rows, 1), rows + 1]))
        return repeat(take(self.precision, rows), reach, len(self.match))

    def count(self, among: Array | None = None) -> Array:
        """The number of true positives, or of those whose match is flagged in `among`."""
        starts = self.starts
        if among is not None:
            starts = take(offsets(take(among, self.match), "int32"), starts)
        return self._by_curve(cast(lengths(starts), "float64"))

    @quietly
    def recall(self, among: Array | None = None) -> Array:
        return self.count(among) / self.targets

    @quietly
    def average_precision(self, interpolation: str, recalls: Sequence[float]) -> Array:
        if interpolation == "trapezoid":
            return self._trapezoid(recalls) / (self.targets > 0)
        if interpolation == "uninterpolated":
            lost = (1 - self.precision) / self._targets_at(self.starts, len(self.match))
            return self.recall() - self._by_curve(sum_runs(lost, self.starts))

        # The envelope is a staircase. Each peak of precision is a step, which reaches back to the
        # peak before it. Its width is in true positives, or in recall thresholds.
        rows = peaks(self.precision, self.starts)
        starts = search(rows, self.starts)
        reached, whole = take(self.true_positives, rows), self._targets_at(starts, len(rows))
        if interpolation != "continuous":
            reached = search(beside(rows, np.array(recalls)), reached / whole, "right")
            # As an array, since CUDA divides by a Python number through its reciprocal
            whole = beside(rows, np.array([len(recalls)], np.float64))
        before = concat([zeros(reached, 1), reached])
        fill_at(before, starts, 0)
        areas = take(self.precision, rows) * (reached - before[:-1]) / whole
        return self._by_curve(sum_runs(areas, starts)) / (self.targets > 0)

    def _trapezoid(self, recalls: Sequence[float]) -> Array:
        """The area under the envelope when it is joined by straight lines, as Ultralytics has it.

        A line runs up to each point from the detection before it. Past the last point is 0.
        """
        before = cast(self.true_positives - 1, "float64")
        start = namespace(before).maximum(
            before / (before + self.false_positives).clip(1), self.envelope
        )
        targets = self._for_each_curve(cast(self.targets.ravel(), "float64"))[:, None]
        recall = beside(before, np.array(recalls))
        passed = (targets * recall).round()  # (curves, recalls): the points at or below each recall
        passed -= cast(passed / targets > recall, "float64")
        low, high = self._at([start, self.envelope], cast(passed, "int64") + 1)
        heights = low + (high - low) * (targets * recall - passed)
        widths = np.convolve(np.diff(recalls), [0.5, 0.5]) if len(recalls) > 1 else np.zeros(1)
        areas = (heights * beside(before, widths)).clip(0).ravel()
        return self._by_curve(sum_runs(areas, indices(self.starts) * len(recalls)))

    def _targets_at(self, starts: Array, points: int) -> Array:
        """The float64 number of targets of each point's curve."""
        targets = self._for_each_curve(cast(self.targets.ravel(), "float64"))
        return repeat(targets, lengths(starts), points)

    def at_recalls(self, columns: Sequence[Array], recalls: Sequence[float]) -> list[Array]:
        """Of each column, the value of the first point to reach each recall, or 0 if none does."""
        needed = self._for_each_curve(_needed(self.targets.ravel(), recalls))
        shape = self.thresholds, *self.targets.shape, len(recalls)
        return [values.reshape(shape) for values in self._at(columns, needed)]

    def _at(self, columns: Sequence[Array], numbers: Array) -> list[Array]:
        """`(curves, N)`: the values of each curve's points with these numbers, from 1, or 0."""
        point = numbers + self.starts[:-1, None]
        point *= point <= self.starts[1:, None]
        padded = (concat([zeros(point, 1, "float64"), values]) for values in columns)
        return [take(values, point.ravel()).reshape(point.shape) for values in padded]

    def _for_each_curve(self, by_range_and_class: Array) -> Array:
        return concat([by_range_and_class] * self.thresholds)

    def _by_curve(self, values: Array) -> Array:
        return values.reshape(self.thresholds, *self.targets.shape)


@quietly
def _needed(targets: Array, recalls: Sequence[float]) -> Array:
    """For each count of targets and each recall, the least `n > 0` with `n / targets >= recall`."""
    total, recall = cast(targets, "float64")[:, None], beside(targets, np.array(recalls))
    near = (total * recall).round()  # the answer, or one short of it
    return cast((near + (near / total < recall)).clip(1), "int64")
