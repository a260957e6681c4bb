"""Tell pixels from fractions of the image, for tensors and for files. No single row decides."""

from __future__ import annotations

from dataclasses import dataclass

from torchmap.arrays.backend import Array, fetch, namespace, quietly

SMALLEST_PIXEL = 2.0  # tools that do not clip write fractions somewhat above 1


@quietly
def in_pixels(coordinates: Array) -> Array:
    """Whether each `(N, K)` row has a value that is too large for a fraction."""
    return ((coordinates >= SMALLEST_PIXEL) & namespace(coordinates).isfinite(coordinates)).any(1)


@dataclass(frozen=True)
class Scale:
    """How many rows look like pixels, and how many like fractions.

    A row of only zeros and ones, such as the stand-in box `[0, 0, 1, 1]`, could be either.
    """

    pixels: int = 0
    fractions: int = 0
    either: int = 0

    @classmethod
    @quietly
    def of(cls, coordinates: Array, positions: Array | None = None) -> Scale:
        """With `positions`, a large row could be either too, unless it lies where pixels do."""
        large = in_pixels(coordinates)
        pixels = large if positions is None else in_pixels(positions) & ~in_pixels(-positions)
        either = ((coordinates == 0) | (coordinates == 1)).all(1) | (large & ~pixels)
        fractions = ~(large | either) & namespace(coordinates).isfinite(coordinates).all(1)
        return cls(*fetch([rows.sum() for rows in (pixels, fractions, either)]))

    @property
    def is_normalized(self) -> bool:
        return self.fractions > self.pixels or (self.either > 0 and not self.pixels)

    def __add__(self, other: Scale) -> Scale:
        return Scale(*(a + b for a, b in zip(vars(self).values(), vars(other).values())))
