"""Notice targets whose coordinates belong to a resized copy of their picture.

Resizing keeps the left and top edges in place and moves the other two. Objects that merely keep to
the middle, or hang over the edges, do so on both sides. Only the targets are asked, so that a weak
model raises no alarm.
"""

from __future__ import annotations

import numpy as np

_FEWEST_IMAGES = 3
_LEAST_SHIFT, _WIDE_MARGIN = 0.04, 0.1  # of the picture's side
_WITNESSES = 8  # by chance, the 8 outermost edges are all on one side once in 256 times


def looks_resized(images: list[np.ndarray]) -> bool:
    """For each image, the xyxy bounds of its targets as fractions of its picture."""
    bounds = np.vstack(images)
    image = np.arange(len(images)).repeat([len(targets) for targets in images])
    is_outside = (bounds[:, :2] >= 1).any(1)
    if len(set(image[is_outside])) >= max(min(len(images), _FEWEST_IMAGES), len(images) / 10):
        return True
    return all(_is_lopsided(bounds[:, axis], 1 - bounds[:, axis + 2], image) for axis in (0, 1))


def _is_lopsided(near: np.ndarray, far: np.ndarray, image: np.ndarray) -> bool:
    """Whether the far edge seems moved, given each target's distance to the two edges."""
    near_margin, far_margin = np.fmin.reduce(near), np.fmin.reduce(far)
    stop_short = (near < far_margin - _LEAST_SHIFT) & (far_margin > _WIDE_MARGIN)
    overshoot = (far < min(near_margin, 0) - _LEAST_SHIFT) & (near_margin < _WIDE_MARGIN)
    witnesses = image[stop_short | overshoot]
    return len(witnesses) >= _WITNESSES and len(set(witnesses)) >= _FEWEST_IMAGES
