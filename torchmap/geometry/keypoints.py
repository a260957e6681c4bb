"""Keypoints, whose overlap is COCO's object keypoint similarity (OKS)."""

from __future__ import annotations

import math

from torchmap.arrays.backend import (
    Array,
    block_size,
    cast,
    concat,
    device_of,
    namespace,
    nonzero,
    quietly,
    stack,
    take,
)
from torchmap.geometry.boxes import box_shapes
from torchmap.geometry.shapes import Kind, Shapes
from torchmap.geometry.skeletons import NO_POINT, sigmas_of
from torchmap.options import Options
from torchmap.structures import Batch, Objects

BOX_FILL = 0.53  # of a person's box, as CrowdPose's evaluator and Ultralytics assume
_EPSILON = 2.0**-52  # pycocotools adds it to the area
_LEAST_EXPONENT = -100.0  # exp() is slow where it underflows, and this is 0 for every purpose


class Keypoints(Shapes):
    """`(N, K, 3)` keypoints: x, y, and for targets whether the point is labelled.

    The area is the given `area`, else that of the box, else that of the points' extent. A target
    fills only part of its box, and is malformed if none of the three gives it a scale.
    """

    @quietly
    def __init__(self, objects: Objects, batch: Batch, options: Options) -> None:
        keypoints: Array = objects.keypoints
        xp, points = namespace(keypoints), range(options.keypoint_count)
        is_target, spanned = objects is batch.targets, None
        # Each is (K, N).
        self.x, self.y = (stack([keypoints[:, k, axis] for k in points]) for axis in (0, 1))
        if is_target:
            sigmas = sigmas_of(objects, options)
            self.falloff = xp.where(sigmas > 0, -0.125 / sigmas**2, 1)  # negative in the skeleton
            self.labelled = stack([keypoints[:, k, 2] > 0 for k in points]) & (sigmas > 0)
            self.blank = ~self.labelled.any(0)
            self.x, self.y = (
                cast(xp.where(self.labelled, v, 0), "float64") for v in (self.x, self.y)
            )
            spanned = self.labelled | self.blank
        elif isinstance(options.keypoint_sigmas, dict):
            spanned = (sigmas_of(objects, options) > 0) & (NO_POINT[2] != keypoints[..., 2].T)
            # A target of a longer skeleton finds nothing near its other points.
            self.x, self.y = (xp.where(spanned, v, math.inf) for v in (self.x, self.y))

        left, top, right, bottom = self.bounds = _extent(self.x, self.y, spanned)
        self.area = (right - left) * (bottom - top)
        self.malformed = ~xp.isfinite(self.area)
        if objects.boxes is not None:
            boxes = box_shapes(objects.boxes, options.box_format)
            given = ~xp.isnan(boxes.area)
            self.bounds = xp.where(given, boxes.bounds, self.bounds)
            self.area = xp.where(given, boxes.area * (BOX_FILL if is_target else 1), self.area)
            self.malformed |= boxes.malformed & given
        has_scale = self.area > 0
        if (area := objects.area) is not None:
            self.area = xp.where(xp.isnan(area), self.area, area)
            has_scale |= ~xp.isnan(area)
        if is_target:
            self.malformed |= ~(has_scale | self.blank)

    def overlap(
        self,
        rows: Array,
        other: Keypoints,
        other_rows: Array,
        crowd: Array | None,
        floor: float = 0,
    ) -> Array:
        size = block_size(device_of(rows)) // len(self.x) + 1
        blocks = (slice(start, start + size) for start in range(0, len(rows) + 1, size))
        return concat([self._similarity(rows[b], other, other_rows[b]) for b in blocks])

    @quietly
    def _similarity(self, rows: Array, targets: Keypoints, target_rows: Array) -> Array:
        x, y = take(self.x, rows, 1), take(self.y, rows, 1)  # (K, P)
        dx, dy = take(targets.x, target_rows, 1) - x, take(targets.y, target_rows, 1) - y
        labelled, falloff = take(targets.labelled, target_rows, 1), targets.falloff
        falloff = falloff if falloff.shape[1] == 1 else take(falloff, target_rows, 1)

        # A target without labels is as far away as its box, grown by its size on each side.
        blank = take(targets.blank, target_rows)
        if len(pairs := nonzero(blank)):
            left, top, right, bottom = take(targets.bounds, take(target_rows, pairs), 1)
            for gap, points, low, high in ((dx, x, left, right), (dy, y, top, bottom)):
                position = cast(take(points, pairs, 1), "float64")
                gap[:, pairs] = position - position.clip(2 * low - high, 2 * high - low)
            labelled |= blank & (falloff < 0)

        exponent = (dx * dx + dy * dy) * falloff / (take(targets.area, target_rows) + _EPSILON)
        similarity = namespace(rows).exp(exponent.clip(_LEAST_EXPONENT, 0))
        return (similarity * labelled).sum(0) / labelled.sum(0)


def _extent(x: Array, y: Array, spanned: Array | None) -> Array:
    """The `(4, N)` float64 bounds of the points, or of those that are `spanned`."""
    xp, ends = namespace(x), []
    for extreme, neutral in ((xp.amin, math.inf), (xp.amax, -math.inf)):
        ends += [
            extreme(v if spanned is None else xp.where(spanned, v, neutral), 0) for v in (x, y)
        ]
    return cast(stack(ends), "float64")


KIND = Kind(
    "keypoints",
    Keypoints,
    malformed_target="Labelled keypoints must be finite, and their box must fit box_format. They "
    "also need a scale: if they span no area, give the target an 'area' or a box.",
    overlap="OKS",
    recall_at_thresholds=True,
)
