"""Read AP, recall and pycocotools' arrays from traced precision-recall curves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from torchmap.primitives import count_by, indices, nonzero, offsets, suffix_max, take


@dataclass(frozen=True)
class Curves:
    """A curve for each (threshold, size range, class), as its true positives in ranked order.

    Methods return float64 `(thresholds, ranges, classes, ...)` tensors, whose values mean
    nothing where there is no target.
    """

    thresholds: int
    targets: Tensor  # (ranges, classes)
    starts: Tensor  # (curves + 1,) the first point of each curve
    curve: Tensor  # (P,)
    false_positives: Tensor  # (P,) ranked before the point
    match: Tensor  # (P,) its place among the ranking's matches

    @cached_property
    def found(self) -> Tensor:
        """The true positives up to and with each point."""
        return indices(self.curve).sub_(take(self.starts - 1, self.curve))

    @cached_property
    def precision(self) -> Tensor:
        found = self.found.double()
        return found.div_(found + self.false_positives)

    @cached_property
    def envelope(self) -> Tensor:
        """The best precision at each point's recall or beyond."""
        return suffix_max(self.precision, self.curve, self.starts.shape[0])

    def cut(self, keep: Tensor) -> Curves:
        """The curves with only the matches flagged in `keep`, which must be their first ones."""
        points = nonzero(take(keep, self.match))
        columns = {k: take(getattr(self, k), points) for k in ("curve", "false_positives", "match")}
        return replace(self, starts=torch.searchsorted(points, self.starts), **columns)

    def hits(self, among: Tensor | None = None) -> Tensor:
        """The number of true positives, or of those whose match is flagged in `among`."""
        starts = self.starts
        if among is not None:
            starts = take(offsets(take(among, self.match), torch.int32), starts)
        return self._by_curve(starts.diff()).double()

    def average_precision(self, interpolation: str, recalls: Sequence[float]) -> Tensor:
        if interpolation == "uninterpolated":
            return self._sum(self.precision) / self.targets
        if interpolation == "continuous":
            return self._sum(self.envelope) / self.targets
        # Each point stands for the recall thresholds that it is the first to reach.
        slots = offsets(self.targets.flatten() + 2)
        slot_of_recall = self._needed(recalls).clamp_(min=1).add_(slots[:-1, None])
        shares = count_by(slot_of_recall.flatten(), int(slots[-1])).double()
        slot = take(slots[:-1].repeat(self.thresholds), self.curve).add_(self.found)
        return self._sum(take(shares, slot).mul_(self.envelope)) / len(recalls)

    def at_recalls(self, values: Tensor, recalls: Sequence[float]) -> Tensor:
        """The value of the first point to reach each recall, or 0 if none does."""
        needed = self._needed(recalls).clamp_(min=1).repeat(self.thresholds, 1)
        point = needed.add_(self.starts[:-1, None])  # numbered from 1, so that 0 can mean none
        point *= point <= self.starts[1:, None]
        values = take(torch.cat([values.new_zeros(1), values]).double(), point.flatten())
        return values.view(self.thresholds, *self.targets.shape, len(recalls))

    def _needed(self, recalls: Sequence[float]) -> Tensor:
        """For each (range, class) and recall, the least `n` with `n / targets >= recall`."""
        targets = self.targets.flatten()[:, None].double()
        recall = targets.new_tensor(recalls)
        below = (targets * recall).round_()  # the answer, or one short of it
        return (below + (below / targets < recall)).long()

    def _sum(self, values: Tensor) -> Tensor:
        if not values.shape[0]:
            return self._by_curve(values.new_zeros(self.starts.shape[0] - 1))
        return self._by_curve(torch.segment_reduce(values, "sum", offsets=self.starts, unsafe=True))

    def _by_curve(self, values: Tensor) -> Tensor:
        return values.view(self.thresholds, *self.targets.shape)
