"""Apply a protocol to the rows of some images: who takes part, and who counts in which range."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from torchmap.backend import Array, cast, concat, namespace, nonzero, take, zeros
from torchmap.engine.cells import number_cells
from torchmap.engine.pairs import Side
from torchmap.geometry import Keypoints, Shapes, shapes_of
from torchmap.options import Options
from torchmap.primitives import argsort, descending, indices, is_among, keep, rank_within, unsort
from torchmap.protocols import Protocol
from torchmap.structures import Batch, Detections, Objects

_NO_CAP = 2**31 - 1  # above every int32 rank


class View(NamedTuple):
    """One way to score a batch."""

    iou_type: str
    pooled: bool = False  # whether all classes are treated as one

    def labels_of(self, objects: Objects) -> Array:
        return objects.labels * 0 if self.pooled else objects.labels


@dataclass(frozen=True)
class Roles:
    """Columns for the rows of a batch, and the two sides of its search for pairs."""

    detections: Side  # those that may match, cell by cell from the highest score down
    targets: Side
    rank: Array
    counted: Array
    target_counted: Array
    crowd: Array | None
    reusable: Array


def assign_roles(batch: Batch, view: View, options: Options) -> Roles:
    rules, found, truth = options.rules, batch.detections, batch.targets
    shapes, target_shapes = (shapes_of(s, batch, view.iou_type, options) for s in (found, truth))
    area = shapes.area if view.iou_type == "bbox" else stated_area(found, shapes)
    target_area = stated_area(truth, target_shapes)
    image, target_image = found.image_of_row(), truth.image_of_row()
    cell, target_cell = image, target_image
    if not view.pooled:
        cell, target_cell = number_cells([image, target_image], [found.labels, truth.labels])
    order = argsort(cell, descending(found.scores))
    cell = take(cell, order)

    rank = _ranks(found, image, cell, order, rules)
    scored = within_cap(rank, rules.caps[-1])
    liable, required = scored, ~truth.flagged(rules.ignored_by)
    target_rows = indices(target_cell)
    if rules.federated:
        present = target_area > 0
        target_rows, target_cell = nonzero(present), keep(target_cell, present)
        required &= present
        checked, exhaustive = _coverage(batch, present, None if view.pooled else order)
        scored = scored & checked & (shapes.malformed | (area > 0))
        liable = scored & exhaustive
    if isinstance(target_shapes, Keypoints):
        required &= ~target_shapes.unlabelled

    if not (able := scored & ~shapes.malformed).all():
        playing = nonzero(take(able, order))
        order, cell = take(order, playing), take(cell, playing)
    return Roles(
        detections=Side(shapes, order, cell),
        targets=Side(target_shapes, target_rows, target_cell),
        rank=rank,
        counted=_size_bits(area, shapes.malformed, rules) * liable,
        target_counted=_size_bits(target_area, target_shapes.malformed, rules) * required,
        crowd=truth.iscrowd if rules.crowd_overlap else None,
        reusable=truth.flagged(rules.reusable_by),
    )


def within_cap(rank: Array, cap: int | None) -> Array:
    return rank < min(cap or _NO_CAP, _NO_CAP)


def stated_area(objects: Objects, shapes: Shapes) -> Array:
    xp, stated = namespace(shapes.area), objects.area
    return shapes.area if stated is None else xp.where(xp.isnan(stated), shapes.area, stated)


def _ranks(found: Detections, image: Array, cell: Array, order: Array, rules: Protocol) -> Array:
    """Each detection's place under the caps, or 0 if no cap can affect it."""
    if not rules.max_detections or found.counts.max(initial=0) <= rules.max_detections[0]:
        return zeros(order, len(order), "int32")
    if rules.cap_per_image:
        cell, order = image, argsort(image, descending(found.scores))
    return unsort(rank_within(cell), order)


def _size_bits(area: Array, malformed: Array, rules: Protocol) -> Array:
    """A bit for "all" and for each range that holds the area. A malformed shape is in every one."""
    dtype = "uint8" if len(rules.range_names) <= 8 else "int64"
    bits = zeros(area, len(area), dtype) + 1
    for place, (_, low, high) in enumerate(rules.area_ranges, 1):
        bits += cast((area >= low) & (area <= high) | malformed, dtype) * (1 << place)
    return bits


def _coverage(batch: Batch, present: Array, order: Array | None) -> tuple[Array, Array]:
    """For each detection, whether its image was checked for its class, and labelled in full.

    `order` sorts the detections by cell, if that is known.
    """
    assert batch.negative is not None and batch.not_exhaustive is not None
    tables = batch.detections, batch.targets, batch.negative, batch.not_exhaustive
    cell, positive, negative, partial = number_cells(
        [table.image_of_row() for table in tables], [table.labels for table in tables]
    )
    order = argsort(cell) if order is None else order
    cell = take(cell, order)
    checked = is_among(cell, concat([keep(positive, present), negative]))
    return unsort(checked, order), unsort(~is_among(cell, partial), order)
