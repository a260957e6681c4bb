"""Each kind of shape is an area and an overlap. The engine knows no more about it than that."""

from __future__ import annotations

from torchmap.backend import Array, cast, stack
from torchmap.geometry import boxes as upright
from torchmap.geometry import rotated
from torchmap.geometry.boxes import Boxes
from torchmap.geometry.keypoints import Keypoints
from torchmap.geometry.masks import Masks
from torchmap.geometry.rotated import RotatedBoxes
from torchmap.geometry.shapes import BoundedShapes, Shapes
from torchmap.options import BOX_WIDTHS, Options
from torchmap.structures import Batch, Objects


def format_of(boxes: Array, declared: str) -> str:
    """The format of a column: the declared one, unless rotated `BoundingBoxes` made it corners."""
    return "xyxyxyxy" if boxes.shape[1] == 8 else declared


def convert_boxes(boxes: Array, source: str, wanted: str) -> Array:
    """Float64 boxes in the `wanted` format, which must be a rotated one if `source` is."""
    if source == wanted:
        return cast(boxes, "float64")
    if BOX_WIDTHS[wanted] == 4:
        return upright.convert(boxes, source, wanted)
    if BOX_WIDTHS[source] == 4:
        x, y, width, height = upright.to_xywh(boxes, source)
        boxes, source = stack([x, y, width, height, x * 0], 1), "xywhr"
    return rotated.convert(boxes, source, wanted)


def box_shapes(boxes: Array, box_format: str) -> BoundedShapes:
    """Upright or rotated boxes as plain geometry, whatever the protocol."""
    if boxes.shape[1] > 4:
        return RotatedBoxes(boxes, format_of(boxes, box_format))
    return Boxes(boxes, box_format, exact_corners=True)


def shapes_of(objects: Objects, batch: Batch, iou_type: str, options: Options) -> Shapes:
    """The shapes that `iou_type` scores, for the detections or the targets of `batch`."""
    if iou_type == "segm":
        return Masks(objects, batch)
    if iou_type == "keypoints":
        assert objects.keypoints is not None
        boxes = None if objects.boxes is None else box_shapes(objects.boxes, options.box_format)
        is_target = objects is batch.targets
        return Keypoints(objects.keypoints, options.keypoint_sigmas, boxes, objects.area, is_target)
    assert objects.boxes is not None
    if objects.boxes.shape[1] > 4:
        return box_shapes(objects.boxes, options.box_format)
    inclusive = options.rules.inclusive_pixels
    return Boxes(objects.boxes, options.box_format, inclusive, exact_corners=inclusive)
