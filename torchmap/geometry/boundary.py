"""Boundary IoU (Cheng et al., CVPR 2021): the smaller of two masks' IoU and that of their bands.

A band is the mask less its erosion. Each is worked out on the host, within the mask's bounds.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from torchmap.arrays.backend import Array, beside, concat, namespace, search, take
from torchmap.errors import InputError
from torchmap.geometry.masks import Masks
from torchmap.geometry.shapes import Kind
from torchmap.options import Options
from torchmap.structures import Batch, Objects


class Band(NamedTuple):
    top: int
    left: int
    pixels: np.ndarray  # booleans, within the mask's bounds
    area: int

    @classmethod
    def of(cls, mask: np.ndarray, fraction: float) -> Band:
        """The band of a mask that is not empty. Its width is a fraction of the image's diagonal."""
        width = max(1, round(fraction * math.sqrt(mask.shape[0] ** 2 + mask.shape[1] ** 2)))
        top, bottom = np.flatnonzero(mask.any(1))[[0, -1]].tolist()
        left, right = np.flatnonzero(mask[top : bottom + 1].any(0))[[0, -1]].tolist()
        pixels = mask[top : bottom + 1, left : right + 1].copy()
        if min(pixels.shape) > 2 * width:
            pixels[width:-width, width:-width] ^= _eroded(_eroded(pixels, width).T, width).T
        return cls(top, left, pixels, int(np.count_nonzero(pixels)))

    def iou(self, other: Band) -> float:
        """For masks that overlap."""
        top, left = max(self.top, other.top), max(self.left, other.left)
        first, second = (
            band.pixels[top - band.top :, left - band.left :] for band in (self, other)
        )
        height, width = map(min, first.shape, second.shape)
        shared = np.count_nonzero(first[:height, :width] & second[:height, :width])
        return shared / (self.area + other.area - shared)


def _eroded(pixels: np.ndarray, reach: int) -> np.ndarray:
    """Where `2 * reach + 1` rows in succession are all foreground. The span doubles each time."""
    span = 1
    while step := min(span, 2 * reach + 1 - span):
        pixels, span = pixels[:-step] & pixels[step:], span + step
    return pixels


class Boundaries(Masks):
    """A crowd has no boundary worth the name, so overlap with it is that of the masks."""

    def __init__(self, objects: Objects, batch: Batch, options: Options) -> None:
        super().__init__(objects, batch)
        if (lowest := min(options.rules.iou_thresholds)) < options.band_floor:
            raise InputError(
                f"Boundaries were compared only where masks overlap by {options.band_floor:g} or "
                f"more. Score again with {lowest:g} among the `iou_thresholds`."
            )
        assert batch.mask_overlaps is not None
        self.band_iou = concat([batch.mask_overlaps.band_iou, beside(self.area, np.zeros(1))])

    def overlap(
        self, rows: Array, other: Masks, other_rows: Array, crowd: Array | None, floor: float = 0
    ) -> Array:
        xp, of_masks = namespace(rows), super().overlap(rows, other, other_rows, crowd, floor)
        of_bands = take(self.band_iou, search(self.pairs, rows << 32 | other_rows))
        smaller = xp.minimum(of_masks, of_bands)
        return smaller if crowd is None else xp.where(crowd, of_masks, smaller)


KIND = Kind("masks", Boundaries, overlap="boundary IoU")
