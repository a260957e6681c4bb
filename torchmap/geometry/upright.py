"""Upright boxes."""

from __future__ import annotations

import math

from torchmap.arrays.backend import Array, cast, columns_of, namespace, quietly, take
from torchmap.geometry.shapes import BoundedShapes, overlap_ratio, shared_area

_LOWEST_FLOOR = 1e-20


@quietly
def to_xywh(boxes: Array, box_format: str) -> Array:
    """`(4, N)` float64 x, y, width and height. Widening comes first, so nothing is rounded."""
    columns = columns_of(boxes, "float64")
    corner, size = columns[:2], columns[2:]
    if box_format == "xyxy":
        size -= corner
    elif box_format == "cxcywh":
        corner -= size / 2
    return columns


@quietly
def convert(boxes: Array, source: str, wanted: str) -> Array:
    """`(N, 4)` boxes in another upright format, as float64."""
    columns = to_xywh(boxes, source)
    corner, size = columns[:2], columns[2:]
    if wanted == "xyxy":
        size += corner
    elif wanted == "cxcywh":
        corner += size / 2
    return columns_of(columns, "float64")


class Boxes(BoundedShapes):
    """`(N, 4)` boxes.

    Args:
        inclusive_pixels: Add 1 to every width and height, as Pascal VOC does.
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
        self.bounds = to_xywh(boxes, box_format)
        corner, size = self.bounds[:2], self.bounds[2:]
        sound = size >= 0
        self.area = (size[0] + 1) * (size[1] + 1) if inclusive_pixels else size[0] * size[1]
        far_corner = size  # from here on
        if exact_corners and box_format == "xyxy":
            sound &= size < math.inf
            far_corner[:] = boxes.T[2:]
        else:
            far_corner += corner
        sound &= abs(far_corner) < math.inf
        self.malformed = ~(sound[0] & sound[1])
        if inclusive_pixels:
            far_corner += 1

    @quietly
    def overlap(
        self, rows: Array, other: Boxes, other_rows: Array, crowd: Array | None, floor: float = 0
    ) -> Array:
        shared = shared_area(take(self.bounds, rows, 1), take(other.bounds, other_rows, 1))
        return overlap_ratio(shared, take(self.area, rows), take(other.area, other_rows), crowd)

    def reach(self, rows: Array, floor: float, others: Boxes) -> Array:
        # From an overlap of 0.5 up, the other box's centre lies inside this one. Below that, the
        # farthest box contains this one and is 1 / floor times as wide.
        factor = max(0.5, (1 - floor) / (2 * max(floor, _LOWEST_FLOOR)))
        bounds = take(self.bounds, rows, 1)
        return (bounds[2:] - bounds[:2]) * factor


class SinglePrecisionBoxes(Boxes):
    """Boxes whose IoU is rounded as Ultralytics rounds it, which decides those on a threshold."""

    @quietly
    def overlap(
        self, rows: Array, other: Boxes, other_rows: Array, crowd: Array | None, floor: float = 0
    ) -> Array:
        bounds = cast(take(self.bounds, rows, 1), "float32")
        other_bounds = cast(take(other.bounds, other_rows, 1), "float32")
        area, other_area = ((b[2] - b[0]) * (b[3] - b[1]) for b in (bounds, other_bounds))
        shared = shared_area(bounds, other_bounds)
        union = area + other_area - shared
        if crowd is not None:
            union = namespace(union).where(crowd, area, union)
        return cast(shared / (union + 1e-7), "float64")
