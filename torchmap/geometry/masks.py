"""Masks, once reduced to their areas and the pixels that pairs of them share."""

from __future__ import annotations

import torch
from torch import Tensor

from torchmap.geometry.shapes import Shapes, overlap_ratio
from torchmap.primitives import take
from torchmap.structures import Batch, Objects


class Masks(Shapes):
    """The masks of one side of `batch`. Overlaps are looked up, from detections to targets."""

    def __init__(self, objects: Objects, batch: Batch) -> None:
        assert objects.mask_pixels is not None and batch.mask_overlaps is not None
        self.area = objects.mask_pixels.double()
        self.malformed = torch.zeros_like(self.area, dtype=torch.bool)
        if objects is batch.detections:
            detection, target = batch.mask_overlaps.rows_in(batch.detections, batch.targets)
            end = detection.new_tensor([torch.iinfo(torch.int64).max])  # every search finds a row
            self.pairs = torch.cat([detection << 32 | target, end])
            self.pixels = torch.cat([batch.mask_overlaps.pixels, end])

    def overlap(
        self, rows: Tensor, other: Masks, other_rows: Tensor, crowd: Tensor | None, floor: float = 0
    ) -> Tensor:
        pairs = rows << 32 | other_rows
        found = torch.searchsorted(self.pairs, pairs)
        shared = (take(self.pixels, found) * (take(self.pairs, found) == pairs)).double()
        return overlap_ratio(shared, take(self.area, rows), take(other.area, other_rows), crowd)
