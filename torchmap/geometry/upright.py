"""Upright boxes, in two dimensions or in three."""

from __future__ import annotations

import math

from torchmap.arrays.backend import Array, cast, columns_of, concat, namespace, quietly, take
from torchmap.geometry.shapes import BoundedShapes, halves, overlap_ratio, product, shared_area

# The other formats give the first corner and the size.
_TWO_CORNERS, _CENTRE_AND_SIZE = ("xyxy", "xyzxyz"), ("cxcywh", "cccwhd")
_LOWEST_FLOOR = 1e-20


@quietly
def to_xywh(boxes: Array, box_format: str) -> Array:
    """Float64 rows: the first corner, then the size. Widening comes first, so none is rounded."""
    corner, size = halves(columns := columns_of(boxes, "float64"))
    if box_format in _TWO_CORNERS:
        size -= corner
    elif box_format in _CENTRE_AND_SIZE:
        corner -= size / 2
    return columns


@quietly
def convert(boxes: Array, source: str, wanted: str) -> Array:
    """The boxes in another upright format, as float64."""
    corner, size = halves(columns := to_xywh(boxes, source))
    if wanted in _TWO_CORNERS:
        size += corner
    elif wanted in _CENTRE_AND_SIZE:
        corner += size / 2
    return columns_of(columns, "float64")


class Boxes(BoundedShapes):
    """`(N, 4)` or `(N, 6)` boxes. The area of the latter is a volume.

    Their bounds are their footprint in x and y, which overlaps at least as much as they do.

    Args:
        inclusive_pixels: Add 1 to every side, as Pascal VOC does.
        exact_corners: Take the far corner of an xyxy box as given, as torchvision does, and
            not as `x + width`, as pycocotools does. The two can differ in the last bit.
    """

    @quietly
    def __init__(
        self,
        boxes: Array,
        box_format: str,
        inclusive_pixels: bool = False,
        exact_corners: bool = False,
    ) -> None:
        self.corners = to_xywh(boxes, box_format)  # (2 axes, N)
        corner, size = halves(self.corners)
        sound = size >= 0
        self.area = product(size + 1 if inclusive_pixels else size)
        far_corner = size  # from here on
        if exact_corners and box_format in _TWO_CORNERS:
            sound &= size < math.inf
            far_corner[:] = halves(boxes.T)[1]
        else:
            far_corner += corner
        sound &= namespace(boxes).isfinite(far_corner)
        self.malformed = ~product(sound)
        if inclusive_pixels:
            far_corner += 1
        self.bounds = self.corners if len(corner) == 2 else concat([corner[:2], far_corner[:2]])

    @quietly
    def overlap(
        self, rows: Array, other: Boxes, other_rows: Array, crowd: Array | None, floor: float = 0
    ) -> Array:
        shared = shared_area(take(self.corners, rows, 1), take(other.corners, other_rows, 1))
        return overlap_ratio(shared, take(self.area, rows), take(other.area, other_rows), crowd)

    def reach(self, rows: Array, floor: float, others: Boxes) -> Array:
        # From an overlap of 0.5 up, the other box's centre lies inside this one. Below that, the
        # farthest box contains this one and is 1 / floor times as wide.
        factor = max(0.5, (1 - floor) / (2 * max(floor, _LOWEST_FLOOR)))
        low, high = halves(take(self.bounds, rows, 1))
        return (high - low) * factor


class SinglePrecisionBoxes(Boxes):
    """Boxes whose IoU is rounded as Ultralytics rounds it, which decides those on a threshold."""

    @quietly
    def overlap(
        self, rows: Array, other: Boxes, other_rows: Array, crowd: Array | None, floor: float = 0
    ) -> Array:
        first = cast(take(self.corners, rows, 1), "float32")
        second = cast(take(other.corners, other_rows, 1), "float32")
        area, other_area = (product(high - low) for low, high in map(halves, (first, second)))
        shared = shared_area(first, second)
        union = area + other_area - shared
        if crowd is not None:
            union = namespace(union).where(crowd, area, union)
        return cast(shared / (union + 1e-7), "float64")
