"""NMS and pairwise IoU as plain functions, on the metric's engine."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchmap.engine.cells import number_cells
from torchmap.engine.nms import survivors
from torchmap.errors import InputError
from torchmap.geometry import box_shapes, convert_boxes
from torchmap.inputs.batch import own_format
from torchmap.inputs.fields import as_real, as_tensor
from torchmap.options import BOX_WIDTHS, fractions, one_of
from torchmap.primitives import argsort, block_size, descending, nonzero, take, with_float64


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
        boxes: `(N, 4)`, or `(N, 5)` or `(N, 8)` in a rotated `box_format`.
        scores: `(N,)`.
        labels: `(N,)` whole numbers of any size.
        iou_threshold: A box is dropped if a kept one overlaps it by more than this.
        images: `(N,)` image numbers. One call for many images is much faster than one for each.
    """
    (threshold,) = fractions("iou_threshold", [iou_threshold])
    boxes, box_format, home = _read_boxes(boxes, "boxes", box_format)
    scores = as_real(_read_column(scores, "scores", boxes))
    if scores.isnan().any():
        raise InputError("scores holds a NaN, which cannot be ranked.")
    labels = _read_column(labels, "labels", boxes).long()
    image = torch.zeros_like(labels)
    if images is not None:
        (image,) = number_cells([image], [_read_column(images, "images", boxes).long()])
    (cell,) = number_cells([image], [labels])
    kept = nonzero(survivors(box_shapes(boxes, box_format), scores, cell, threshold))
    return take(kept, argsort(descending(take(scores, kept)))).to(home)


def box_iou(boxes1: Tensor, boxes2: Tensor, box_format: str = "xyxy") -> Tensor:
    """The float64 `(N, M)` IoU of every pair of upright or rotated boxes; 0 for empty ones."""
    first, first_format, home = _read_boxes(boxes1, "boxes1", box_format)
    second, second_format, _ = _read_boxes(boxes2, "boxes2", box_format)
    if first.shape[1] != second.shape[1]:
        first = convert_boxes(first, first_format, "xyxyxyxy")
        second = convert_boxes(second, second_format, "xyxyxyxy")
    ours, theirs = (
        box_shapes(first, first_format),
        box_shapes(second.to(first.device), second_format),
    )
    iou = ours.area.new_empty(len(first), len(second))
    columns = torch.arange(len(second), device=iou.device)
    step = block_size(iou.device) // (len(second) + 1) + 1
    for rows, block in zip(
        torch.arange(len(first), device=iou.device).split(step), iou.split(step)
    ):
        pairs = rows.repeat_interleave(len(second)), columns.repeat(len(rows))
        block.copy_(ours.overlap(pairs[0], theirs, pairs[1], None).view_as(block))
    iou.masked_fill_(ours.malformed[:, None] | theirs.malformed, 0)
    return iou if iou.device == home else iou.float().to(home)


def _read_boxes(value: Any, name: str, box_format: str) -> tuple[Tensor, str, torch.device]:
    box_format = own_format(value) or one_of("box_format", box_format, BOX_WIDTHS)
    boxes, width = as_tensor(value, name), BOX_WIDTHS[box_format]
    if boxes.numel() and boxes.shape[1:] != (width,):
        raise InputError(
            f"{name} must be (N, {width}) for {box_format!r}; got {tuple(boxes.shape)}."
        )
    return boxes.reshape(-1, width).to(with_float64(boxes.device)), box_format, boxes.device


def _read_column(value: Any, name: str, boxes: Tensor) -> Tensor:
    column = as_tensor(value, name)
    if column.shape != boxes.shape[:1]:
        raise InputError(
            f"{name} must be ({len(boxes)},), like the boxes; got {tuple(column.shape)}."
        )
    return column.to(boxes.device)
