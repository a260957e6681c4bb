"""What the engine needs to know of any kind of shape."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Self

from torchmap.arrays.backend import Array, cast, concat, namespace, quietly, take
from torchmap.options import Options
from torchmap.structures import Batch, Objects


class Kind(NamedTuple):
    """All that the rest of the package knows about an IoU type.

    Attributes:
        field: The key of the inputs that it scores: "boxes", "masks" or "keypoints".
        shapes: Builds the shapes of the detections, or of the targets, of a batch.
        malformed_target: What to tell the user about one, if a target can be malformed.
        overlap: What its overlap is called.
        recall_at_thresholds: Whether the summary gives recall at single thresholds, like AP.
    """

    field: str
    shapes: Callable[[Objects, Batch, Options], Shapes]
    malformed_target: str | None = None
    overlap: str = "IoU"
    recall_at_thresholds: bool = False


def halves(rows: Array) -> tuple[Array, Array]:
    """Of a row for each end of each axis, views of the low ends and of the high ones."""
    return rows[: len(rows) // 2], rows[len(rows) // 2 :]


def product(sides: Array) -> Array:
    """Of a row for each of two or three axes."""
    return sides[0] * sides[1] if len(sides) == 2 else sides[0] * sides[1] * sides[2]


def shared_area(corners: Array, other: Array) -> Array:
    """The area or volume that each upright box shares with its counterpart.

    Boxes are columns here: a row each for left, top, right and bottom, or six such rows.
    """
    xp, (low, high), (other_low, other_high) = namespace(corners), halves(corners), halves(other)
    sides = xp.minimum(high, other_high) - xp.maximum(low, other_low)
    return product(xp.maximum(sides, xp.zeros_like(sides)))  # three times as fast as a scalar


class Shapes(ABC):
    """The shapes of one side: the detections, or the targets."""

    area: Array  # (N,) float64
    malformed: Array  # (N,) bool: not finite, or inside out
    blank: Array | None = None  # (N,) bool: targets that offer nothing to compare, and are ignored

    @abstractmethod
    def overlap(
        self, rows: Array, other: Self, other_rows: Array, crowd: Array | None, floor: float = 0
    ) -> Array:
        """The float64 overlap of each `(rows[i], other_rows[i])` pair of well-formed shapes.

        Where `crowd[i]` is set, the other shape is a crowd. An overlap below `floor` may be
        returned as any value below it.
        """


class BoundedShapes(Shapes):
    """Shapes whose place limits what they can overlap, so that most pairs need no look."""

    bounds: Array  # (4, N) float64

    @quietly
    def centres(self, rows: Array) -> Array:
        """`(2, rows)`: the middle of the bounds, in float32."""
        return take(cast(self.bounds[:2] + self.bounds[2:], "float32"), rows, 1) * 0.5

    @abstractmethod
    def reach(self, rows: Array, floor: float, others: Self) -> Array:
        """`(2, rows)`: how far from each centre, in x and y, lie the centres of all `others` that
        overlap the shape by `floor` or more, whether it is a crowd or not."""

    @quietly
    def windows(self, rows: Array, floor: float, others: Self) -> Array:
        """Float32 rectangles that hold those centres, with room for every rounding error."""
        centres = self.centres(rows)
        reach = cast(self.reach(rows, floor, others), "float32") * 1.0001 + abs(centres) * 1e-6
        return concat([centres - reach, centres + reach])

    @quietly
    def coarse_bounds(self, rows: Array) -> Array:
        """The bounds in float32. Rounding keeps order, so those that touched still do."""
        return take(cast(self.bounds, "float32"), rows, 1)


@quietly
def overlap_ratio(shared: Array, area: Array, other_area: Array, crowd: Array | None) -> Array:
    """Intersection over union, or over `area` for crowds, rounded as in pycocotools; 0 if empty."""
    union = area + other_area - shared
    if crowd is not None:
        union = namespace(union).where(crowd, area, union)
    return shared / (union + (union == 0))
