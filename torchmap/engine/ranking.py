"""Put the outcomes of all images in one order: by class, then from the highest score down."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from torchmap.backend import Array, beside, concat, nonzero, search, take, zeros
from torchmap.primitives import (
    argsort,
    descending,
    distinct,
    indices,
    is_first,
    keep,
    run_of_row,
    unsort,
)
from torchmap.structures import Outcomes


@dataclass(frozen=True)
class Ranking:
    """A detection's position is its place in `order`. Ties keep the order of the outcomes."""

    outcomes: Outcomes
    classes: Array  # (K,) ascending labels
    order: Array  # (N,) the row at each position
    starts: Array  # (K + 1,) the first position of each class
    target_class: Array  # (G,) index into `classes`
    counted: Array  # (N,) `outcomes.detections.counted` at each position
    match_position: Array  # (M,) ascending
    match_class: Array  # (M,)
    match_row: Array  # (M,) into `outcomes.matches`

    def class_at_position(self) -> Array:
        return run_of_row(self.starts, len(self.order))

    def of_matches(self, column: Array) -> Array:
        """A column of the detections, for the matches."""
        return take(column, take(self.order, self.match_position))


def rank(outcomes: Outcomes, other_classes: Sequence[int] = ()) -> Ranking:
    """Rank the detections. The classes are those that occur, and `other_classes`."""
    found, truth = outcomes.detections, outcomes.targets
    order = argsort(found.labels, descending(found.scores))
    labels = take(found.labels, order)
    others = beside(labels, np.array(other_classes, np.int64))
    classes = distinct(concat([keep(labels, is_first(labels)), truth.labels, others]))
    starts = concat([zeros(labels, 1), search(labels, classes, "right")])
    position = nonzero(take(found.matched, order))
    return Ranking(
        outcomes,
        classes,
        order,
        starts,
        target_class=search(classes, truth.labels),
        counted=take(found.counted, order),
        match_position=position,
        match_class=run_of_row(search(position, starts), len(position)),
        match_row=unsort(indices(position), argsort(take(order, position))),
    )
