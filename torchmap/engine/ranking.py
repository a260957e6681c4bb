"""Put the outcomes of all images in one order: by class, then from the highest score down."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from torchmap.arrays.backend import (
    Array,
    arange,
    argsort,
    beside,
    block_count,
    cast,
    count_by,
    device_of,
    in_parallel,
    nonzero,
    offsets,
    search,
    stack,
    take,
    to_numpy,
    zeros,
)
from torchmap.arrays.primitives import bit_of, descending, indices, run_of_row
from torchmap.engine.cells import number_classes
from torchmap.engine.class_cap import capped
from torchmap.engine.roles import within_cap
from torchmap.structures import Outcomes

_MOST_GROUPS = 8  # each costs a pass over all rows


@dataclass(frozen=True)
class Ranking:
    """A detection's position is its place in `order`. Ties keep the order of the outcomes."""

    outcomes: Outcomes
    classes: Array  # (K,) ascending labels
    order: Array  # (N,) the row at each position
    starts: Array  # (K + 1,) the first position of each class
    class_of_row: Array  # (N,) index into `classes`
    target_class: Array  # (G,) index into `classes`
    counted: Array  # (N,) `outcomes.detections.counted` at each position
    match_position: Array  # (M,) ascending
    match_class: Array  # (M,)
    match_row: Array  # (M,) into `outcomes.matches`
    target_order: Array  # (G,) the targets, class by class
    target_starts: Array  # (K + 1,) into that

    def required_targets(self, ranges: slice) -> Array:
        """`(ranges, K)`: how many targets have to be found."""
        required = bit_of(take(self.outcomes.targets.counted, self.target_order), ranges)
        first = indices(required)[:, None] * len(self.target_order) + self.target_starts
        before = take(offsets(required.ravel()), first.ravel()).reshape(first.shape)
        return before[:, 1:] - before[:, :-1]

    def blocks(self, matches: int) -> list[tuple[Ranking, slice]]:
        """Consecutive classes with about so many `matches`, and their places among all."""
        if (count := len(self.match_row) // matches + 1) == 1:
            return [(self, slice(None))]
        columns = self.starts, search(self.match_position, self.starts), self.target_starts
        starts, match_starts, target_starts = to_numpy(stack(columns))
        cuts = match_starts.searchsorted(np.arange(1, count) * len(self.match_row) // count)
        blocks = []
        for first, stop in pairwise(sorted({0, *cuts.tolist(), len(self.classes)})):
            rows, matched = slice(*starts[[first, stop]]), slice(*match_starts[[first, stop]])
            block = replace(
                self,
                classes=self.classes[first:stop],
                order=self.order[rows],
                starts=self.starts[first : stop + 1] - rows.start,
                counted=self.counted[rows],
                match_position=self.match_position[matched] - rows.start,
                match_class=self.match_class[matched] - first,
                match_row=self.match_row[matched],
                target_order=self.target_order[target_starts[first] : target_starts[stop]],
                target_starts=self.target_starts[first : stop + 1] - target_starts[first],
            )
            blocks.append((block, slice(first, stop)))
        return blocks

    def within(self, cap: int) -> Ranking:
        """Only the detections that a smaller cap admits."""
        is_admitted = within_cap(take(self.outcomes.detections.rank, self.order), cap)
        positions, matches = nonzero(is_admitted), nonzero(take(is_admitted, self.match_position))
        earlier = offsets(is_admitted)
        return replace(
            self,
            order=take(self.order, positions),
            starts=take(earlier, self.starts),
            counted=take(self.counted, positions),
            match_position=take(earlier, take(self.match_position, matches)),
            match_class=take(self.match_class, matches),
            match_row=take(self.match_row, matches),
        )

    def of_matches(self, column: Array) -> Array:
        """A column of the detections, for the matches."""
        return take(column, take(self.order, self.match_position))


def rank(outcomes: Outcomes, other_classes: Sequence[int], class_cap: int | None) -> Ranking:
    """Rank the detections. The classes are those that occur, and `other_classes`."""
    detections, targets = outcomes.detections, outcomes.targets
    others = beside(targets.labels, np.array(other_classes, np.int64))
    classes, (class_of_row, target_class, _) = number_classes(
        [detections.labels, targets.labels, others]
    )
    starts = offsets(count_by(class_of_row, len(classes)))
    order = _order(class_of_row, detections.scores, starts)
    if class_cap is not None:
        outcomes = capped(outcomes, order, starts, class_cap)
        detections = outcomes.detections
    position = nonzero(take(detections.matched, order), len(outcomes.matches))
    target_order = argsort(target_class)
    return Ranking(
        outcomes,
        classes,
        order,
        starts,
        class_of_row=class_of_row,
        target_class=target_class,
        counted=take(detections.counted, order),
        match_position=position,
        match_class=run_of_row(search(position, starts), len(position)),
        match_row=cast(take(offsets(detections.matched, "int32"), take(order, position)), "int64"),
        target_order=target_order,
        target_starts=search(take(target_class, target_order), arange(classes, len(classes) + 1)),
    )


def _order(class_of_row: Array, scores: Array, starts: Array) -> Array:
    """Sort a few groups of classes apart, which suits both the cache and the threads."""
    groups = min(_MOST_GROUPS, block_count(len(scores), device_of(scores)))
    if groups < 2:
        return argsort(class_of_row, descending(scores))

    order, first = zeros(starts, len(scores)), to_numpy(starts)

    def sort_group(classes: tuple[int, int]) -> None:
        low, high = classes
        rows = nonzero((class_of_row >= low) & (class_of_row < high))
        places = argsort(take(class_of_row, rows), descending(take(scores, rows)))
        order[first[low] : first[high]] = take(rows, places)

    cuts = first.searchsorted(np.arange(1, groups) * len(scores) // groups).tolist()
    ends = sorted({0, *cuts, len(starts) - 1})
    in_parallel(sort_group, list(pairwise(ends)), device_of(scores))
    return order
