"""Boxes in any format: upright, rotated or 3D."""

from __future__ import annotations

from torchmap.arrays.backend import Array, cast, columns_of, stack
from torchmap.errors import InputError
from torchmap.geometry import rotated, upright
from torchmap.geometry.shapes import BoundedShapes, Kind
from torchmap.options import BOX_WIDTHS, Options, is_3d
from torchmap.structures import Batch, Objects


def format_of(boxes: Array, declared: str) -> str:
    """The format of a column: the declared one, unless rotated `BoundingBoxes` made it corners."""
    return "xyxyxyxy" if boxes.shape[1] == 8 else declared


def are_rotated(boxes: Array) -> bool:
    return boxes.shape[1] in (5, 8)


def convert_boxes(boxes: Array, source: str, wanted: str) -> Array:
    """Float64 boxes in the `wanted` format, which must be a rotated one if `source` is."""
    if source == wanted:
        return cast(boxes, "float64")
    if is_3d(source) != is_3d(wanted):
        raise InputError(
            f"{source if is_3d(source) else wanted!r} boxes are 3D, but files, pictures and "
            "torchvision's BoundingBoxes are 2D. 3D boxes are scored from plain tensors alone."
        )
    if BOX_WIDTHS[wanted] in (4, 6):
        return upright.convert(boxes, source, wanted)
    if BOX_WIDTHS[source] == 4:
        x, y, width, height = upright.to_xywh(boxes, source)
        boxes, source = stack([x, y, width, height, x * 0], 1), "xywhr"
    return rotated.convert(boxes, source, wanted)


def box_shapes(boxes: Array, box_format: str) -> BoundedShapes:
    """Boxes as plain geometry, whatever the protocol."""
    if are_rotated(boxes):
        return rotated.RotatedBoxes(boxes, format_of(boxes, box_format))
    return upright.Boxes(boxes, box_format, exact_corners=True)


def _shapes(objects: Objects, batch: Batch, options: Options) -> BoundedShapes:
    assert objects.boxes is not None
    if are_rotated(objects.boxes):
        return box_shapes(objects.boxes, options.box_format)
    inclusive = options.rules.inclusive_pixels
    if options.rules.single_precision:
        return upright.SinglePrecisionBoxes(objects.boxes, options.box_format, inclusive, True)
    return upright.Boxes(objects.boxes, options.box_format, inclusive, exact_corners=inclusive)


def upright_bounds(boxes: Array, box_format: str) -> Array:
    """The float64 xyxy or xyzxyz bounds of boxes in any format."""
    shapes = box_shapes(boxes, box_format)
    corners = shapes.corners if isinstance(shapes, upright.Boxes) else shapes.bounds
    return columns_of(corners, "float64")


KIND = Kind(
    "boxes",
    _shapes,
    malformed_target="A target box must be finite, with no negative side. The likely cause is a "
    "wrong box_format, which is {box_format!r}.",
)
