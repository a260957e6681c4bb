"""Keypoints, whose overlap is COCO's object keypoint similarity (OKS)."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from torchmap.geometry.shapes import BoundedShapes, Shapes, Windows
from torchmap.primitives import block_size, nonzero, take

_EPSILON = 2.0**-52  # pycocotools adds it to the area
_LEAST_EXPONENT = -100.0  # exp() is slow where it underflows, and this is 0 for every purpose


class Keypoints(Shapes):
    """`(N, K, 3)` keypoints: x, y, and for targets whether the point is labelled.

    The area is the given `area`, else that of the box, else that of the points' extent.
    """

    def __init__(
        self,
        keypoints: Tensor,
        sigmas: Sequence[float],
        boxes: BoundedShapes | None,
        area: Tensor | None,
        is_target: bool,
    ) -> None:
        self.x, self.y = (keypoints[..., axis].contiguous() for axis in (0, 1))
        self.falloff = -0.125 / torch.tensor(sigmas, dtype=torch.float64, device=self.x.device) ** 2
        low = high = (self.x, self.y)
        if is_target:
            self.labelled = labelled = keypoints[..., 2] > 0
            self.unlabelled = ~labelled.any(1)
            self.x, self.y = (torch.where(labelled, v, 0).double() for v in (self.x, self.y))
            left_out = ~(labelled | self.unlabelled[:, None])
            low = self.x.masked_fill(left_out, torch.inf), self.y.masked_fill(left_out, torch.inf)
            high = (
                self.x.masked_fill(left_out, -torch.inf),
                self.y.masked_fill(left_out, -torch.inf),
            )
        ends = [v.amin(1) for v in low] + [v.amax(1) for v in high]
        left, top, right, bottom = self.bounds = Windows(*(end.double() for end in ends))
        self.area = (right - left) * (bottom - top)
        self.malformed = ~self.area.isfinite()
        if boxes is not None:
            given = ~boxes.area.isnan()
            self.bounds = Windows(*(b.where(given, p) for b, p in zip(boxes.bounds, self.bounds)))
            self.area = boxes.area.where(given, self.area)
            self.malformed |= boxes.malformed & given
        if area is not None:
            self.area = self.area.where(area.isnan(), area)

    def overlap(
        self,
        rows: Tensor,
        other: Keypoints,
        other_rows: Tensor,
        crowd: Tensor | None,
        floor: float = 0,
    ) -> Tensor:
        size = 4 * block_size(rows.device) // self.x.shape[1] + 1
        blocks = zip(rows.split(size), other_rows.split(size))
        return torch.cat([self._similarity(ours, other, theirs) for ours, theirs in blocks])

    def _similarity(self, rows: Tensor, targets: Keypoints, target_rows: Tensor) -> Tensor:
        dx = take(targets.x, target_rows).sub_(take(self.x, rows))  # (P, K)
        dy = take(targets.y, target_rows).sub_(take(self.y, rows))
        weight = take(targets.labelled, target_rows)

        # A target without labels is as far away as its box, grown by its size on each side.
        blank = nonzero(take(targets.unlabelled, target_rows))
        left, top, right, bottom = (
            s[:, None] for s in targets.bounds.take(take(target_rows, blank))
        )
        for gap, points, low, high in ((dx, self.x, left, right), (dy, self.y, top, bottom)):
            position = take(points, take(rows, blank)).double()
            gap[blank] = position - position.clamp(2 * low - high, 2 * high - low)
        weight = weight.index_fill_(0, blank, True).double()

        area = take(targets.area, target_rows).add_(_EPSILON)[:, None]
        exponent = dx.square_().addcmul_(dy, dy).mul_(self.falloff).div_(area)
        return exponent.clamp_(min=_LEAST_EXPONENT).exp_().mul_(weight).sum(1) / weight.sum(1)
