"""Rotated boxes in torchvision's formats: angles are in degrees, anticlockwise on the screen."""

from __future__ import annotations

import torch
from torch import Tensor

from torchmap.geometry.shapes import BoundedShapes, Windows, overlap_ratio
from torchmap.primitives import block_size, nonzero, take

_ROUNDING = 1e-12  # a shared area this small, relative to the boxes, is an error of summation


def corners(boxes: Tensor, box_format: str) -> tuple[Tensor, Tensor]:
    """The float64 x and y of the corners in order around each box, both `(4, N)`."""
    columns = torch.stack([column.double() for column in boxes.unbind(1)])
    if box_format == "xyxyxyxy":
        return columns[0::2], columns[1::2]
    x, y, width, height, degrees = columns
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    along = x.new_tensor([[0], [1], [1], [0]])
    across = x.new_tensor([[0], [0], [1], [1]])
    if box_format == "cxcywhr":
        along, across = along - 0.5, across - 0.5
    return (
        (along * (width * cos)).addcmul_(across, height * sin).add_(x),
        (across * (height * cos)).addcmul_(along, width * sin, value=-1).add_(y),
    )


def convert(boxes: Tensor, source: str, wanted: str) -> Tensor:
    """Rotated boxes in another rotated format, as float64."""
    x, y = corners(boxes, source)
    if source != "xyxyxyxy":  # corners would hide a negative side
        x = x.masked_fill((boxes[:, 2:4] < 0).any(1), torch.nan)
    if wanted == "xyxyxyxy":
        return torch.stack([x.T, y.T], -1).flatten(1)
    origin = (x.mean(0), y.mean(0)) if wanted == "cxcywhr" else (x[0], y[0])
    width, height = (torch.hypot(x[i + 1] - x[i], y[i + 1] - y[i]) for i in (0, 1))
    degrees = torch.atan2(y[0] - y[1], x[1] - x[0]).rad2deg()
    return torch.stack([*origin, width, height, degrees], -1)


class RotatedBoxes(BoundedShapes):
    """`(N, 5)` boxes with an angle, or `(N, 8)` corners of any simple quadrilateral."""

    def __init__(self, boxes: Tensor, box_format: str) -> None:
        self.x, self.y = x, y = corners(boxes, box_format)
        self.bounds = Windows(x.amin(0), y.amin(0), x.amax(0), y.amax(0))
        self.rectangles = box_format != "xyxyxyxy"
        if self.rectangles:
            width, height = boxes[:, 2].double(), boxes[:, 3].double()
            self.area, sound = width * height, torch.minimum(width, height) >= 0
        else:
            diagonals = (x[2] - x[0]) * (y[3] - y[1]) - (x[3] - x[1]) * (y[2] - y[0])
            self.area, sound = diagonals.abs() / 2, ~_crosses_itself(x, y)
        self.malformed = ~(sound & (x.sum(0) + y.sum(0)).isfinite())

    def overlap(
        self,
        rows: Tensor,
        other: RotatedBoxes,
        other_rows: Tensor,
        crowd: Tensor | None,
        floor: float = 0,
    ) -> Tensor:
        area, other_area = take(self.area, rows), take(other.area, other_rows)
        smaller = torch.minimum(area, other_area)
        at_most = self.bounds.take(rows).shared_area(other.bounds.take(other_rows)).minimum(smaller)
        ceiling = overlap_ratio(at_most, area, other_area, crowd)
        shared = torch.zeros_like(area)
        for pairs in nonzero(ceiling > floor * (1 - 1e-9)).split(block_size(area.device) // 32):
            ours, theirs = take(rows, pairs), take(other_rows, pairs)
            shared[pairs] = _shared_area(
                *(side.index_select(1, ours) for side in (self.x, self.y)),
                *(side.index_select(1, theirs) for side in (other.x, other.y)),
            )
        shared = shared.minimum(smaller).mul_(shared > _ROUNDING * smaller)
        return overlap_ratio(shared, area, other_area, crowd)

    def reach(self, rows: Tensor, floor: float, others: RotatedBoxes) -> tuple[Tensor, Tensor]:
        left, top, right, bottom = self.bounds.take(rows)
        x, y = (right - left) / 2, (bottom - top) / 2
        if (floor >= 0.5 and others.rectangles) or not others.area.shape[0]:
            return x, y  # a line through a rectangle's centre halves it
        left, top, right, bottom = others.bounds
        widest, tallest = (
            (s * ~others.malformed).nan_to_num().max() for s in (right - left, bottom - top)
        )
        return x + widest / 2, y + tallest / 2


def _crosses_itself(x: Tensor, y: Tensor) -> Tensor:
    """Whether the corners are out of order, so that the outline turns twice each way."""
    dx, dy = x.roll(-1, 0) - x, y.roll(-1, 0) - y
    turn = dx * dy.roll(-1, 0) - dy * dx.roll(-1, 0)
    noise = 1e-6 * (dx.square() + dy.square()).sum(0)
    return ((turn > noise).sum(0) == 2) & ((turn < -noise).sum(0) == 2)


def _shared_area(x: Tensor, y: Tensor, other_x: Tensor, other_y: Tensor) -> Tensor:
    """The area common to two simple polygons, each given as `(corners, pairs)` columns.

    On any vertical line, the length inside both polygons is half the signed sum of the distances
    between an edge of one and an edge of the other. Integrating that over x, for each pair of
    edges, needs no clipping and has no special case for edges that touch or coincide.
    """
    origin_x, origin_y = x[0], y[0]
    ours = [side[:, None] for side in _edges(x - origin_x, y - origin_y)]  # (4, 1, P)
    theirs = [side[None] for side in _edges(other_x - origin_x, other_y - origin_y)]  # (1, 4, P)
    (left, right, height, slope, sign), (left2, right2, height2, slope2, sign2) = ours, theirs
    start = torch.maximum(left, left2)
    width = torch.minimum(right, right2).sub_(start).clamp_(min=0)
    first = (
        (height - height2).addcmul_(start - left, slope).addcmul_(start - left2, slope2, value=-1)
    )
    last = torch.addcmul(first, width, slope - slope2)
    # Twice the mean distance: that of a trapezium, less what is lost where the edges cross.
    span = first.abs().add_(last.abs())
    crossing = first.mul_(last).clamp_(max=0).div_(span.clamp(min=1e-300))
    return span.add_(crossing, alpha=2).mul_(width).mul_(sign).mul_(sign2).sum((0, 1)).abs_() / 4


def _edges(x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
    """Each edge's left and right end, its y at the left end, its slope, and its direction."""
    next_x, next_y = x.roll(-1, 0), y.roll(-1, 0)
    slope = ((next_y - y) / (next_x - x)).nan_to_num_(0.0, 0.0, 0.0)  # upright edges have no width
    left = torch.minimum(x, next_x)
    return left, torch.maximum(x, next_x), y + (left - x) * slope, slope, (next_x - x).sign_()
