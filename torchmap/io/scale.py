"""Settle whether a file holds pixels or fractions of the image, and refuse a mixture."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from torchmap.errors import InputError
from torchmap.geometry.scale import Scale, in_pixels

Complain = Callable[[np.ndarray, str], InputError]  # about the first of some flagged rows
_SURELY_PIXELS = 8.0
_STRAY = 0.1  # the share of the rows that may look otherwise


def like_fractions(coordinates: np.ndarray) -> bool:
    """Whether most of these `(N, ...)` rows are small enough to be fractions."""
    return Scale.of(coordinates).is_normalized


def is_normalized(coordinates: np.ndarray, stated: str | None, complain: Complain) -> bool:
    """Whether `(N, ...)` rows are fractions. Raises if they are a mixture."""
    if not len(coordinates) or stated == "pixels":
        return False
    if stated == "normalized" or like_fractions(coordinates):
        too_large = ((coordinates > _SURELY_PIXELS) & np.isfinite(coordinates)).any(1)
        if (stated and like_fractions(coordinates)) or not too_large.any():
            return True
        raise complain(
            too_large,
            "this box is in pixels, but the boxes were said to be fractions of the image"
            if stated
            else "this box is in pixels, and most others are fractions. Mend it, or state `scale`",
        )
    fractions = ~in_pixels(coordinates) & (coordinates != coordinates.round()).any(1)
    if fractions.sum() > max(1, _STRAY * len(fractions)):
        raise complain(
            fractions,
            "this box is in fractions of the image, and most others are in pixels. Mend it, or "
            "state `scale`",
        )
    return False
