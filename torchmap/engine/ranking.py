"""Put the outcomes of all images in one order: by class, then from the highest score down."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torchmap.primitives import argsort, descending, distinct, nonzero, run_of_row, take
from torchmap.structures import Outcomes


@dataclass(frozen=True)
class Ranking:
    """A detection's position is its place in `order`. Ties keep the order of the outcomes."""

    outcomes: Outcomes
    classes: Tensor  # (K,) ascending labels
    order: Tensor  # (N,) the row at each position
    starts: Tensor  # (K + 1,) the first position of each class
    target_class: Tensor  # (G,) index into `classes`
    match_position: Tensor  # (M,) ascending
    match_class: Tensor  # (M,)
    match_row: Tensor  # (M,) into `outcomes.matches`

    def class_at_position(self) -> Tensor:
        return run_of_row(self.starts, self.order.shape[0])


def rank(outcomes: Outcomes, other_classes: Sequence[int] = ()) -> Ranking:
    """Rank the detections. The classes are those that occur, and `other_classes`."""
    found, truth = outcomes.detections, outcomes.targets
    order = argsort(found.labels, descending(found.scores))
    labels = take(found.labels, order)
    seen = [labels.unique_consecutive(), truth.labels, labels.new_tensor(other_classes)]
    classes = distinct(torch.cat(seen))
    starts = torch.cat([torch.searchsorted(labels, classes), labels.new_full((1,), len(found))])
    position = nonzero(take(found.matched, order))
    return Ranking(
        outcomes,
        classes,
        order,
        starts,
        target_class=torch.searchsorted(classes, truth.labels),
        match_position=position,
        match_class=run_of_row(torch.searchsorted(position, starts), position.shape[0]),
        match_row=take(found.matched.cumsum(0, dtype=torch.int32), take(order, position)) - 1,
    )
