"""What the engine needs to know of any kind of shape."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import torch
from torch import Tensor

from torchmap.primitives import take


class Windows(NamedTuple):
    """Upright rectangles, as one column for each side."""

    left: Tensor
    top: Tensor
    right: Tensor
    bottom: Tensor

    def take(self, rows: Tensor) -> Windows:
        return Windows(*(take(side, rows) for side in self))

    def shared_area(self, other: Windows) -> Tensor:
        """The area that each rectangle shares with its counterpart."""
        width = torch.minimum(self.right, other.right).sub_(torch.maximum(self.left, other.left))
        height = torch.minimum(self.bottom, other.bottom).sub_(torch.maximum(self.top, other.top))
        return width.clamp_(min=0).mul_(height.clamp_(min=0))


class Shapes(ABC):
    """The shapes of one side: the detections, or the targets."""

    area: Tensor  # (N,) float64
    malformed: Tensor  # (N,) bool: not finite, or inside out

    @abstractmethod
    def overlap(
        self, rows: Tensor, other: Self, other_rows: Tensor, crowd: Tensor | None, floor: float = 0
    ) -> Tensor:
        """The float64 overlap of each `(rows[i], other_rows[i])` pair.

        Where `crowd[i]` is set, the other shape is a crowd. An overlap below `floor` may be
        returned as any value below it.
        """


class BoundedShapes(Shapes):
    """Shapes whose place limits what they can overlap, so that most pairs need no look."""

    bounds: Windows  # float64

    def centres(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The middle of the bounds, in float32."""
        left, top, right, bottom = self.bounds
        x, y = take((left + right).float(), rows), take((top + bottom).float(), rows)
        return x.mul_(0.5), y.mul_(0.5)

    @abstractmethod
    def reach(self, rows: Tensor, floor: float, others: Self) -> tuple[Tensor, Tensor]:
        """How far from each centre, in x and y, lie the centres of all `others` that overlap
        the shape by `floor` or more, whether it is a crowd or not."""

    def windows(self, rows: Tensor, floor: float, others: Self) -> Windows:
        """Float32 rectangles that hold those centres, with room for every rounding error."""
        (x, y), reach = self.centres(rows), self.reach(rows, floor, others)
        dx, dy = (r.float().mul_(1.0001).add_(c.abs(), alpha=1e-6) for r, c in zip(reach, (x, y)))
        return Windows(x - dx, y - dy, x + dx, y + dy)


def overlap_ratio(shared: Tensor, area: Tensor, other_area: Tensor, crowd: Tensor | None) -> Tensor:
    """Intersection over union, or over `area` for crowds, rounded as in pycocotools; 0 if empty."""
    union = (area + other_area).sub_(shared)
    if crowd is not None:
        union = torch.where(crowd, area, union)
    return (shared / union).nan_to_num_(nan=0.0)
