"""Upright boxes."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from torchmap.geometry.shapes import BoundedShapes, Windows, overlap_ratio
from torchmap.primitives import take


def to_xywh(boxes: Tensor, box_format: str) -> list[Tensor]:
    """The float64 columns x, y, width and height. Widening comes first, so nothing is rounded."""
    a, b, c, d = (column.to(torch.float64, copy=True) for column in boxes.unbind(-1))
    if box_format == "xyxy":
        return [a, b, c.sub_(a), d.sub_(b)]
    if box_format == "cxcywh":
        return [a.sub_(c, alpha=0.5), b.sub_(d, alpha=0.5), c, d]
    return [a, b, c, d]


def convert(boxes: Tensor, source: str, wanted: str) -> Tensor:
    """`(N, 4)` boxes in another upright format, as float64."""
    x, y, width, height = to_xywh(boxes, source)
    if wanted == "xyxy":
        return torch.stack([x, y, x + width, y + height], -1)
    if wanted == "cxcywh":
        return torch.stack([x + width / 2, y + height / 2, width, height], -1)
    return torch.stack([x, y, width, height], -1)


class Boxes(BoundedShapes):
    """`(N, 4)` boxes.

    Args:
        inclusive_pixels: Add 1 to every width and height, as Pascal VOC does.
        exact_corners: Take the far corner of an xyxy box as given, as torchvision does, and
            not as `x + width`, as pycocotools does. The two can differ in the last bit.
    """

    def __init__(
        self,
        boxes: Tensor,
        box_format: str,
        inclusive_pixels: bool = False,
        exact_corners: bool = False,
    ) -> None:
        x, y, width, height = to_xywh(boxes, box_format)
        if exact_corners and box_format == "xyxy":
            right, bottom = boxes[:, 2].double(), boxes[:, 3].double()
        else:
            right, bottom = x + width, y + height
        # Multiplying by 0 turns an infinity into a NaN, and no comparison with a NaN holds.
        self.malformed = ~((right + bottom).mul_(0).add_(torch.minimum(width, height)) >= 0)
        if inclusive_pixels:
            right, bottom, width, height = right + 1, bottom + 1, width + 1, height + 1
        self.bounds = Windows(x, y, right, bottom)
        self.area = width.mul_(height)

    def overlap(
        self, rows: Tensor, other: Boxes, other_rows: Tensor, crowd: Tensor | None, floor: float = 0
    ) -> Tensor:
        shared = self.bounds.take(rows).shared_area(other.bounds.take(other_rows))
        return overlap_ratio(shared, take(self.area, rows), take(other.area, other_rows), crowd)

    def reach(self, rows: Tensor, floor: float, others: Boxes) -> tuple[Tensor, Tensor]:
        # From an overlap of 0.5 up, the other box's centre lies inside this one. Below that, the
        # farthest box contains this one and is 1 / floor times as wide.
        factor = max(0.5, (1 - floor) / (2 * floor)) if floor else math.inf
        left, top, right, bottom = self.bounds.take(rows)
        return right.sub_(left).mul_(factor), bottom.sub_(top).mul_(factor)
