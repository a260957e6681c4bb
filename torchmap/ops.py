"""NMS and pairwise IoU as plain functions, on the metric's engine."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchmap.arrays.backend import (
    Array,
    argsort,
    device_named,
    device_of,
    namespace,
    nonzero,
    take,
    to_engine,
    to_tensor,
    zeros,
)
from torchmap.arrays.primitives import descending, expand_in_blocks
from torchmap.engine.cells import number_cells
from torchmap.engine.nms import survivors
from torchmap.errors import InputError, fractions, one_of
from torchmap.geometry.boxes import box_shapes, convert_boxes
from torchmap.inputs.batch import as_boxes, own_format
from torchmap.inputs.fields import Widen, as_real, as_tensor
from torchmap.options import BOX_WIDTHS


@torch.compiler.disable
def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor,
    iou_threshold: float,
    *,
    images: Tensor | None = None,
    box_format: str = "xyxy",
) -> Tensor:
    """The indices of the boxes that survive NMS, from the highest score down.

    Each class keeps what `torchvision.ops.nms` keeps on it alone in float64. Of equal scores,
    the earlier box wins.

    Args:
        boxes: `(N, 4)`; `(N, 5)` or `(N, 8)` in a rotated `box_format`; `(N, 6)` in a 3D one.
        scores: `(N,)`.
        labels: `(N,)` whole numbers of any size.
        iou_threshold: A box is dropped if a kept one overlaps it by more than this.
        images: `(N,)` image numbers. One call for many images is much faster than one for each.
    """
    (threshold,) = fractions("iou_threshold", [iou_threshold])
    boxes, box_format, home = _read_boxes(boxes, "boxes", box_format)
    scores = _read_column(scores, "scores", boxes, as_real)
    if namespace(scores).isnan(scores).any():
        raise InputError("scores holds a NaN, which cannot be ranked.")
    cell = zeros(scores, len(scores))
    for name, column in (("images", images), ("labels", labels)):
        if column is not None:
            (cell,) = number_cells([cell], [_read_column(column, name, boxes, Tensor.long)])
    kept = nonzero(survivors(box_shapes(boxes, box_format), scores, cell, threshold))
    return to_tensor(take(kept, argsort(descending(take(scores, kept))))).to(home)


@torch.compiler.disable
def box_iou(boxes1: Tensor, boxes2: Tensor, box_format: str = "xyxy") -> Tensor:
    """The float64 `(N, M)` IoU of every pair of upright, rotated or 3D boxes; 0 for empty ones."""
    first, first_format, home = _read_boxes(boxes1, "boxes1", box_format)
    second, second_format, _ = _read_boxes(boxes2, "boxes2", box_format)
    second = to_engine(second, device_of(first))
    if first.shape[1] != second.shape[1]:
        first = convert_boxes(first, first_format, "xyxyxyxy")
        second = convert_boxes(second, second_format, "xyxyxyxy")
    shapes, other_shapes = box_shapes(first, first_format), box_shapes(second, second_format)
    iou = zeros(first, (len(first), len(second)), "float64")
    rows, columns = nonzero(~shapes.malformed), nonzero(~other_shapes.malformed)
    for block, row, column in expand_in_blocks(rows * 0, rows * 0 + len(columns)):
        pairs = take(rows[block], row), take(columns, column)
        iou[pairs] = shapes.overlap(pairs[0], other_shapes, pairs[1], None)
    return to_tensor(iou) if device_of(iou) == str(home) else to_tensor(iou).float().to(home)


def _read_boxes(value: Any, name: str, box_format: str) -> tuple[Array, str, torch.device]:
    box_format = own_format(value) or one_of("box_format", box_format, BOX_WIDTHS)
    boxes, width = as_boxes(value, name), BOX_WIDTHS[box_format]
    if boxes.numel() and boxes.shape[1:] != (width,):
        raise InputError(
            f"{name} must be (N, {width}) for {box_format!r}; got {tuple(boxes.shape)}. "
            "Check box_format."
        )
    flat = boxes.reshape(-1, width).to(device_named(boxes.device))
    return to_engine(as_real(flat)), box_format, boxes.device


def _read_column(value: Any, name: str, boxes: Array, widen: Widen) -> Array:
    column = as_tensor(value, name)
    if column.shape != (len(boxes),):
        raise InputError(
            f"{name} must be ({len(boxes)},), like the boxes; got {tuple(column.shape)}."
        )
    return to_engine(widen(column.to(device_of(boxes))))
