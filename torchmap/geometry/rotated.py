"""Rotated boxes in torchvision's formats: angles are in degrees, anticlockwise on the screen."""

from __future__ import annotations

import math

import numpy as np

from torchmap.arrays.backend import (
    Array,
    beside,
    block_size,
    cast,
    device_of,
    namespace,
    nonzero,
    quietly,
    stack,
    take,
)
from torchmap.geometry.shapes import BoundedShapes, overlap_ratio, shared_area

_ROUNDING = 1e-12  # a shared area this small, relative to the boxes, is an error of summation


@quietly
def corners(boxes: Array, box_format: str) -> tuple[Array, Array]:
    """The float64 x and y of the corners in order around each box, both `(4, N)`."""
    xp = namespace(boxes)
    columns = [cast(column, "float64", copy=True) for column in boxes.T]
    if box_format == "xyxyxyxy":
        return stack(columns[0::2]), stack(columns[1::2])
    x, y, width, height, degrees = columns
    cos, sin = xp.cos(xp.deg2rad(degrees)), xp.sin(xp.deg2rad(degrees))
    unit = np.array([[0, 1, 1, 0], [0, 0, 1, 1]]) - (0.5 if box_format == "cxcywhr" else 0.0)
    along, across = beside(x, unit[..., None])
    return (
        along * (width * cos) + across * (height * sin) + x,
        across * (height * cos) - along * (width * sin) + y,
    )


@quietly
def convert(boxes: Array, source: str, wanted: str) -> Array:
    """Rotated boxes in another rotated format, as float64."""
    xp = namespace(boxes)
    x, y = corners(boxes, source)
    if source != "xyxyxyxy":  # corners would hide a negative side
        x = xp.where((boxes[:, 2:4] < 0).any(1), math.nan, x)
    if wanted == "xyxyxyxy":
        return stack([x.T, y.T], 2).reshape(-1, 8)
    origin = (x.mean(0), y.mean(0)) if wanted == "cxcywhr" else (x[0], y[0])
    width, height = (xp.hypot(x[i + 1] - x[i], y[i + 1] - y[i]) for i in (0, 1))
    return stack([*origin, width, height, xp.rad2deg(xp.arctan2(y[0] - y[1], x[1] - x[0]))], 1)


class RotatedBoxes(BoundedShapes):
    """`(N, 5)` boxes with an angle, or `(N, 8)` corners of any simple quadrilateral."""

    @quietly
    def __init__(self, boxes: Array, box_format: str) -> None:
        xp = namespace(boxes)
        self.x, self.y = x, y = corners(boxes, box_format)
        self.bounds = stack([xp.amin(x, 0), xp.amin(y, 0), xp.amax(x, 0), xp.amax(y, 0)])
        self.rectangles = box_format != "xyxyxyxy"
        if self.rectangles:
            width, height = (cast(boxes[:, column], "float64") for column in (2, 3))
            self.area, sound = width * height, (width >= 0) & (height >= 0)
        else:
            diagonals = (x[2] - x[0]) * (y[3] - y[1]) - (x[3] - x[1]) * (y[2] - y[0])
            self.area, sound = abs(diagonals) / 2, ~_crosses_itself(x, y)
        self.malformed = ~(sound & xp.isfinite(x.sum(0) + y.sum(0)))

    @quietly
    def overlap(
        self,
        rows: Array,
        other: RotatedBoxes,
        other_rows: Array,
        crowd: Array | None,
        floor: float = 0,
    ) -> Array:
        xp = namespace(rows)
        area, other_area = take(self.area, rows), take(other.area, other_rows)
        smaller = xp.minimum(area, other_area)
        in_bounds = shared_area(take(self.bounds, rows, 1), take(other.bounds, other_rows, 1))
        ceiling = overlap_ratio(xp.minimum(in_bounds, smaller), area, other_area, crowd)
        promising, size = nonzero(ceiling > floor * (1 - 1e-9)), block_size(device_of(rows)) // 32
        shared = xp.zeros_like(area)
        for start in range(0, len(promising), size):
            pairs = promising[start : start + size]
            first, second = (
                self._corners(take(rows, pairs)),
                other._corners(take(other_rows, pairs)),
            )
            shared[pairs] = _polygon_overlap(*first, *second)
        shared = xp.minimum(shared, smaller) * (shared > _ROUNDING * smaller)
        return overlap_ratio(shared, area, other_area, crowd)

    def _corners(self, rows: Array) -> list[Array]:
        return [stack([take(corner, rows) for corner in axis]) for axis in (self.x, self.y)]

    def reach(self, rows: Array, floor: float, others: RotatedBoxes) -> Array:
        half = _half_sizes(take(self.bounds, rows, 1))
        if floor >= 0.5 and others.rectangles:
            return half  # any line through a rectangle's centre halves it
        other_half = _half_sizes(take(others.bounds, nonzero(~others.malformed), 1))
        return half + namespace(half).amax(other_half, 1)[:, None] if other_half.shape[1] else half


def _half_sizes(bounds: Array) -> Array:
    return (bounds[2:] - bounds[:2]) / 2


def _following(values: Array) -> Array:
    """The value at the next corner."""
    return namespace(values).roll(values, -1, 0)


def _crosses_itself(x: Array, y: Array) -> Array:
    """Whether the corners are out of order, so that the outline turns twice each way."""
    dx, dy = _following(x) - x, _following(y) - y
    turn = dx * _following(dy) - dy * _following(dx)
    noise = 1e-6 * (dx * dx + dy * dy).sum(0)
    return ((turn > noise).sum(0) == 2) & ((turn < -noise).sum(0) == 2)


def _polygon_overlap(x: Array, y: Array, other_x: Array, other_y: Array) -> Array:
    """The area common to two simple polygons, each given as `(corners, pairs)` columns.

    On any vertical line, the length inside both polygons is half the signed sum of the distances
    between an edge of one and an edge of the other. Integrating that over x, for each pair of
    edges, needs no clipping and has no special case for edges that touch or coincide.
    """
    xp = namespace(x)
    left, right, height, slope, sign = (  # (4, 1, P)
        column[:, None] for column in _edges(x - x[0], y - y[0])
    )
    left2, right2, height2, slope2, sign2 = _edges(other_x - x[0], other_y - y[0])  # (4, P)
    start = xp.maximum(left, left2)
    width = (xp.minimum(right, right2) - start).clip(0)
    first = height - height2 + (start - left) * slope - (start - left2) * slope2
    last = first + width * (slope - slope2)
    # Twice the mean distance: that of a trapezium, less what is lost where the edges cross.
    span = abs(first) + abs(last)
    distance = span + 2 * (first * last).clip(None, 0) / (span + 1e-300)
    return abs(((distance * width * sign).sum(0) * sign2).sum(0)) / 4


def _edges(x: Array, y: Array) -> tuple[Array, ...]:
    """Each edge's left and right end, its y at the left end, its slope, and its direction."""
    xp, next_x = namespace(x), _following(x)
    run = next_x - x
    slope = (_following(y) - y) / (run + (run == 0))  # upright edges have no width, so any will do
    left = xp.minimum(x, next_x)
    return left, xp.maximum(x, next_x), y + (left - x) * slope, slope, xp.sign(run)
