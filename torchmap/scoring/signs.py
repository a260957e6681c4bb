"""What one rank's rows show of likely mistakes, in a form that adds up over the ranks."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from torchmap.arrays.backend import (
    Array,
    argsort,
    bounds,
    cast,
    fetch,
    namespace,
    nonzero,
    quietly,
    rank_within,
    take,
    to_numpy,
)
from torchmap.arrays.primitives import indices, keep
from torchmap.engine.cells import number_cells
from torchmap.engine.roles import View
from torchmap.geometry import scored_fields
from torchmap.geometry.boxes import box_shapes
from torchmap.geometry.scale import SMALLEST_PIXEL, Scale
from torchmap.inputs.checks import Tally, describe_image
from torchmap.options import Options, is_3d
from torchmap.structures import Batch, ImageId, Objects, Outcomes, TargetOutcomes, Targets

_SLACK = 2  # pixels by which a rounded box may fall short of its object


@dataclass(frozen=True)
class Range:
    """The least and the greatest of some values. Without any, `low` lies above `high`."""

    low: float = math.inf
    high: float = -math.inf

    def __add__(self, other: Range) -> Range:
        return Range(min(self.low, other.low), max(self.high, other.high))


@dataclass(frozen=True)
class Signs:
    """Cheap facts about some rows. Adding two gives those of both.

    Attributes:
        counts: Of the rows of each side, and of those that `_flags` marks.
        unranked: The detections that were left out for their NaN score.
        overfull: For each view, the fullest cell if it exceeds the cap: its number of targets, its
            image, and the view.
        class_sizes: The number of targets of each class, if there is a cap for each class.
    """

    counts: Counter[str]
    unranked: Tally
    malformed: Tally
    overfull: list[tuple[int, str, View]]
    class_sizes: Counter[int]
    predicted_scale: Scale
    target_scale: Scale
    scores: Range = Range()
    predicted_labels: Range = Range()
    target_labels: Range = Range()
    target_angles: Range = Range()
    target_mask_pixels: Range = Range()

    @classmethod
    @quietly
    def of(
        cls,
        batch: Batch,
        ids: Sequence[ImageId],
        unranked: Tally,
        outcomes: Mapping[View, Outcomes],
        options: Options,
    ) -> Signs:
        detections, targets, ranges = batch.detections, batch.targets, _ranges(batch)
        highest = [ranges.pop(side, Range()).high for side in ("detections", "targets")]
        scales = Scale(len(detections)), Scale(len(targets))
        may_be_fractions = scored_fields(options) != {"masks"} and not is_3d(options.box_format)
        if min(highest) < SMALLEST_PIXEL and may_be_fractions:
            scales = _scale(detections, options.box_format), _scale(targets, options.box_format)

        first = next(iter(outcomes.values()))
        flags = dict(_flags(targets, first.targets.counted, options))
        if (scores := ranges.get("scores", Range())).low == scores.high:
            flags["false"] = (first.detections.counted != 0) & ~first.detections.matched
        counts = Counter(dict(zip(flags, fetch([rows.sum() for rows in flags.values()]))))
        counts.update(detections=len(detections), targets=len(targets), matched=len(first.matches))
        malformed = reduce(or_, (each.detections.malformed for each in outcomes.values()))
        return cls(
            counts,
            unranked,
            Tally.of(malformed, detections, ids),
            list(_overfull(outcomes, ids, options)),
            _class_sizes(first.targets, options),
            scales[0],
            scales[1],
            **ranges,
        )

    def __add__(self, other: Signs) -> Signs:
        return Signs(*(a + b for a, b in zip(vars(self).values(), vars(other).values())))


def _ranges(batch: Batch) -> dict[str, Range]:
    """Those of `Signs`, and of each side's coordinates, in one wait."""
    detections, targets = batch.detections, batch.targets
    columns = {
        "scores": detections.scores,
        "predicted_labels": detections.labels,
        "target_labels": targets.labels,
        "target_angles": _angles(targets),
        "target_mask_pixels": targets.mask_pixels,
        "detections": _coordinates(detections),
        "targets": _coordinates(targets),
    }
    filled = {name: v for name, v in columns.items() if v is not None and len(v)}
    return {name: Range(*ends) for name, ends in zip(filled, bounds([*filled.values()]))}


def _angles(objects: Objects) -> Array | None:
    boxes = objects.boxes
    return boxes[:, 4] if boxes is not None and boxes.shape[1] == 5 else None


def _coordinates(objects: Objects) -> Array | None:
    boxes, keypoints = objects.boxes, objects.keypoints
    if keypoints is not None:
        # x alone tells the scale. That of an unlabelled point may be a NaN.
        return namespace(keypoints).nan_to_num(keypoints[..., 0])
    return boxes[:, :4] if boxes is not None and boxes.shape[1] == 5 else boxes


def _scale(objects: Objects, box_format: str) -> Scale:
    """An untrained head gives boxes of any size, so a prediction's position has to tell."""
    coordinates, boxes = _coordinates(objects), objects.boxes
    if coordinates is None:
        return Scale(len(objects))  # masks are in pixels
    if isinstance(objects, Targets):
        return Scale.of(coordinates)
    if boxes is None or objects.keypoints is not None:
        return Scale.of(coordinates, coordinates.mean(1)[:, None])
    return Scale.of(coordinates, box_shapes(boxes, box_format).centres(indices(boxes)).T)


def _flags(targets: Targets, counted: Array, options: Options) -> Iterator[tuple[str, Array]]:
    """Targets that speak of a mistake if there are enough of them."""
    rules = options.rules
    for flag in ("ignore", "difficult"):
        if getattr(targets, flag) is not None and flag not in rules.ignored_by:
            yield flag, getattr(targets, flag) & (counted != 0)
    if (angles := _angles(targets)) is not None:
        yield "fractional angles", angles != angles.round()
    uses_areas = rules.area_ranges or "keypoints" in options.iou_types
    if targets.area is not None and uses_areas and not is_3d(options.box_format):  # in any unit
        area = cast(targets.area, "float64")
        is_placeholder = area <= 1
        if targets.mask_pixels is not None:
            is_placeholder &= targets.mask_pixels > 1
        if targets.boxes is not None:
            corners = box_shapes(targets.boxes, options.box_format).bounds
            width, height = corners[2:] - corners[:2]
            is_placeholder &= (width > _SLACK) & (height > _SLACK)
            yield "areas beyond their box", area > (width + _SLACK) * (height + _SLACK)
        yield "placeholder areas", is_placeholder
        yield "areas", area == area


def _class_sizes(targets: TargetOutcomes, options: Options) -> Counter[int]:
    if not (options.rules.class_cap and options.warn_on_many_detections):
        return Counter()
    return Counter(keep(targets.labels, targets.counted & 1).tolist())


def _overfull(
    outcomes: Mapping[View, Outcomes], ids: Sequence[ImageId], options: Options
) -> Iterator[tuple[int, str, View]]:
    for view, each in outcomes.items() if options.warn_on_many_detections else ():
        rules, targets = options.only(view.iou_type).rules, each.targets
        cap = rules.caps[-1]
        if cap is None or targets.counts.max(initial=0) <= cap:
            continue
        required = nonzero(targets.counted & 1)
        cell = image = take(targets.image_of_row(), required)
        if not rules.cap_per_image:
            (cell,) = number_cells([image], [take(targets.labels, required)])
        order = argsort(cell)
        rank = to_numpy(rank_within(take(cell, order)))
        if rank.max(initial=0) >= cap:
            fullest = int(image[order[int(rank.argmax())]])
            yield int(rank.max()) + 1, describe_image(fullest, ids), view
