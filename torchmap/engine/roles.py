"""Apply a protocol to the rows of some images: who takes part, and who counts in which range."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from torchmap.arrays.backend import (
    Array,
    argsort,
    beside,
    concat,
    namespace,
    nonzero,
    rank_within,
    take,
    zeros,
)
from torchmap.arrays.primitives import descending, indices, is_among, keep, unsort
from torchmap.engine.cells import number_cells
from torchmap.engine.pairs import Searched
from torchmap.engine.repeats import first_equal
from torchmap.geometry import shapes_of
from torchmap.geometry.shapes import Shapes
from torchmap.options import Options
from torchmap.protocols import Protocol
from torchmap.structures import CLASS_LISTS, Batch, Detections, Objects

NO_CAP = 2**31 - 1  # the rank of a detection that no cap admits


class View(NamedTuple):
    """One way to score a batch."""

    iou_type: str
    pooled: bool = False  # whether all classes are treated as one

    def labels_of(self, objects: Objects) -> Array:
        return objects.labels * 0 if self.pooled else objects.labels


@dataclass(frozen=True)
class Roles:
    """The two sides of the search for pairs, and columns for the D detections and G targets."""

    detections: Searched  # those that may match, cell by cell from the highest score down
    targets: Searched
    rank: Array  # (D,) its place by score among the detections that share its cap
    counted: Array  # (D,) a bit for each size range in which it is a false positive unless matched
    target_counted: Array  # (G,) a bit for each size range in which it has to be found
    crowd: Array | None  # (G,) whether overlap with it is over the detection's area alone
    reusable: Array  # (G,) whether it absorbs any number of detections


def assign_roles(batch: Batch, view: View, options: Options) -> Roles:
    """Decide which rows may match, and what each counts as if it stays unmatched."""
    rules, detections, targets = options.rules, batch.detections, batch.targets
    shapes = shapes_of(detections, batch, view.iou_type, options)
    target_shapes = shapes_of(targets, batch, view.iou_type, options)
    area, target_area = stated_area(detections, shapes), stated_area(targets, target_shapes)

    # Detections take their turns cell by cell, from the highest score down.
    image = detections.image_of_row()
    cell, target_cell = image, targets.image_of_row()
    if not view.pooled:
        cell, target_cell = number_cells([cell, target_cell], [detections.labels, targets.labels])
    order = argsort(cell, descending(detections.scores))
    cell = take(cell, order)
    rank = _ranks(detections, image, cell, order, rules)

    # Beyond the cap, a detection is neither matched nor false. An ignored target is never missed.
    may_match = may_be_false = within_cap(rank, rules.caps[-1])
    required, target_rows = ~targets.flagged(rules.ignored_by), indices(target_cell)
    if rules.crowd_is_target:
        required |= targets.flagged(["iscrowd"])
    if target_shapes.blank is not None:
        required &= ~target_shapes.blank
    if rules.drops_empty_targets or rules.drops_repeated_targets:
        present = (target_area > 0) | (not rules.drops_empty_targets)
        if rules.drops_repeated_targets:
            present &= first_equal(targets) == target_rows
        target_rows, target_cell = nonzero(present), keep(target_cell, present)
        required &= present
    if rules.drops_empty_detections:
        may_match = may_be_false = may_match & (shapes.malformed | (area > 0))
    if rules.class_lists:
        checked, exhaustive = _coverage(batch, target_rows, None if view.pooled else order)
        may_match = may_match & checked
        may_be_false = may_match & exhaustive

    may_match = may_match & ~shapes.malformed
    if not may_match.all():
        turns = nonzero(take(may_match, order))
        order, cell = take(order, turns), take(cell, turns)
    return Roles(
        detections=Searched(shapes, order, cell),
        targets=Searched(target_shapes, target_rows, target_cell),
        rank=rank,
        counted=_size_bits(area, shapes.malformed, rules) * may_be_false,
        target_counted=_size_bits(target_area, target_shapes.malformed, rules) * required,
        crowd=targets.iscrowd if rules.crowd_overlap and "iscrowd" in rules.ignored_by else None,
        reusable=targets.flagged(rules.reusable_by),
    )


def within_cap(rank: Array, cap: int | None) -> Array:
    return rank < min(cap or NO_CAP, NO_CAP)


def stated_area(objects: Objects, shapes: Shapes) -> Array:
    xp, stated = namespace(shapes.area), objects.area
    return shapes.area if stated is None else xp.where(xp.isnan(stated), shapes.area, stated)


def _ranks(
    detections: Detections, image: Array, cell: Array, order: Array, rules: Protocol
) -> Array:
    """Each detection's place under the caps, or 0 if no cap can affect it."""
    if not rules.max_detections or detections.counts.max(initial=0) <= rules.max_detections[0]:
        return zeros(order, len(order), "int32")
    if rules.cap_per_image:
        cell, order = image, argsort(image, descending(detections.scores))
    return unsort(rank_within(cell), order)


def _size_bits(area: Array, malformed: Array, rules: Protocol) -> Array:
    """A bit for "all" and for each range that holds the area. A malformed shape is in every one."""
    dtype = "uint8" if len(rules.range_names) <= 8 else "int64"
    ends = np.array([(-math.inf, math.inf), *(ends[1:] for ends in rules.area_ranges)])
    low, high = beside(area, ends.T[..., None].copy())  # (ranges, 1)
    inside = (area >= low) & (area <= high) | malformed
    inside[0] = True  # even an area that overflowed
    bits = inside * beside(area, (1 << np.arange(len(ends))).astype(dtype)[:, None])
    return bits.sum(0, dtype=bits.dtype)


def _coverage(batch: Batch, target_rows: Array, order: Array | None) -> tuple[Array, Array]:
    """For each detection, whether its image was checked for its class, and labelled in full.

    `order` sorts the detections by cell, if that is known.
    """
    lists = {name: batch.tables()[name] for name in CLASS_LISTS if name in batch.tables()}
    tables = [batch.detections, batch.targets, *lists.values()]
    cell, target_cell, *listed = number_cells(
        [table.image_of_row() for table in tables], [table.columns()["labels"] for table in tables]
    )
    cells = dict(zip(lists, listed))
    partial = cells.pop("not_exhaustive", cell[:0])
    order = argsort(cell) if order is None else order
    cell = take(cell, order)
    checked = is_among(cell, concat([take(target_cell, target_rows), *cells.values()]))
    return unsort(checked, order), unsort(~is_among(cell, partial), order)
