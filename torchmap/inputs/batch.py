"""Predictions and targets, as users pass them, to a `Batch`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmap.errors import InputError, Warner
from torchmap.geometry import scored_fields
from torchmap.geometry.boxes import convert_boxes
from torchmap.inputs.fields import (
    Fields,
    Images,
    as_real,
    as_tensor,
    describe_rounded,
    fields_of,
)
from torchmap.inputs.keypoint_fields import read_keypoints
from torchmap.inputs.mask_fields import read_masks
from torchmap.inputs.sides import Side, paired
from torchmap.options import BOX_WIDTHS, Options
from torchmap.protocols import FLAGS
from torchmap.structures import CLASS_LISTS, Batch, ClassList, Detections, ImageId, Targets

Ids = Sequence[ImageId] | Tensor  # a tensor is left on its device until the ids are needed
_KEYS = {"boxes", "masks", "keypoints", "labels", "scores", "area", "valid", "image_id"}
_KEYS |= {*FLAGS, *CLASS_LISTS.values()}


def read_batch(
    preds: Images, target: Images, options: Options, warn_once: Warner
) -> tuple[Batch, Ids]:
    """A copy of one batch in flat columns on the predictions' device, and its image ids."""
    detections = read_fields(preds, "preds", options)
    made_up = detections.labels.is_cpu and not any(detections.counts)  # such as by `torch.empty(0)`
    targets = read_fields(target, "target", options, None if made_up else detections.device)
    if len(detections.counts) != len(targets.counts):
        raise InputError(
            f"preds has {len(detections.counts)} images and target has {len(targets.counts)}. "
            "Pass an entry with empty tensors for an image without objects."
        )
    if detections.device != targets.device:
        detections = read_fields(preds, "preds", options, targets.device)
    batch = batch_of(detections_in(detections, options), targets_in(targets, options), options)
    if targets.rounded:
        warn_once("precision", describe_rounded(targets.rounded))
    return batch, _image_ids(targets if "image_id" in targets.keys else detections)


def read_fields(
    images: Images, side: str, options: Options, device: torch.device | None = None
) -> Fields:
    by_image = "masks" in scored_fields(options)
    return fields_of(split_images(images, side) if by_image else images, side, device)


def batch_of(detections: Side, targets: Side, options: Options) -> Batch:
    batch = paired(detections, targets, options)
    return batch if batch.mask_overlaps is None else batch.as_tensors()


def detections_in(fields: Fields, options: Options) -> Side:
    scored, counts = scored_fields(options), np.array(fields.counts, np.int64)
    scores = fields.column("scores", as_real)
    objects = Detections(counts, fields.labels, scores=scores, **_shapes(fields, scored, options))
    return Side(objects, {}, read_masks(fields) if "masks" in scored else None)


def targets_in(fields: Fields, options: Options) -> Side:
    scored = scored_fields(options)
    objects = Targets(
        np.array(fields.counts, np.int64),
        fields.labels,
        **_shapes(fields, scored, options),
        area=fields.optional("area", as_real),
        **{flag: _flag(fields, flag, options) for flag in FLAGS if flag in fields.keys},
    )
    lists = {name: _class_list(fields, name) for name in options.rules.class_lists}
    return Side(objects, lists, read_masks(fields) if "masks" in scored else None)


def split_images(images: Images, side: str) -> Sequence[Mapping[str, Any]]:
    """A padded batch as one dict for each image. The padding stays, flagged by `valid`."""
    if not isinstance(images, Mapping):
        return images
    fields = fields_of(images, side)
    split: list[dict[str, Any]] = [{} for _ in fields.counts]
    for key in fields.keys & _KEYS:
        for image, part in zip(split, fields.per_image(key)):
            image[key] = _like(part, images[key])
    return split


def _like(part: Any, whole: Any) -> Any:
    """A slice of `BoundingBoxes` is a plain tensor; give it its format back."""
    if isinstance(whole, Tensor) and hasattr(whole, "format"):
        part = part.as_subclass(type(whole))
        vars(part).update(vars(whole))
    return part


def _flag(targets: Fields, flag: str, options: Options) -> Tensor | None:
    """A flag that the protocol does not use is kept if it can be, for `analysis.reconcile`."""
    try:
        return targets.optional(flag, Tensor.bool)
    except InputError:
        if flag in options.rules.ignored_by:
            raise
        return None


def _shapes(fields: Fields, scored: set[str], options: Options) -> dict[str, Any]:
    columns = {"valid": fields.optional("valid", Tensor.bool)}
    keypoints = "keypoints" in scored
    needs_boxes = "boxes" in scored or (
        fields.side == "preds" and options.nms_iou_threshold is not None
    )
    if needs_boxes or (keypoints and "boxes" in fields.keys):
        columns["boxes"] = _boxes(fields, options.box_format, needs_boxes)
    elif "boxes" in fields.keys:  # beside masks, they only serve the report's pictures
        with contextlib.suppress(InputError):
            columns["boxes"] = _boxes(fields, options.box_format, required=False)
            fields.rounded = None
    if keypoints:
        columns["keypoints"] = read_keypoints(fields, options)
    return columns


def own_format(boxes: Any) -> str | None:
    """The format of boxes that bring their own: `(..., 4, 2)` corners, or `BoundingBoxes`."""
    if getattr(boxes, "ndim", 0) > 2 and boxes.shape[-2:] == (4, 2):
        return "xyxyxyxy"
    if type(boxes) is Tensor or not isinstance(boxes, Tensor) or not hasattr(boxes, "format"):
        return None
    return boxes.format.name.lower()


def as_boxes(value: Any, name: str) -> Tensor:
    boxes = as_tensor(value, name)
    return boxes.flatten(-2) if boxes.ndim > 2 and boxes.shape[-2:] == (4, 2) else boxes


def _boxes(fields: Fields, box_format: str, required: bool) -> Tensor:
    if (
        plain := fields.plain("boxes", fields.as_coordinates, (BOX_WIDTHS[box_format],))
    ) is not None:
        return plain
    brought = set(map(own_format, fields.raw("boxes")))
    rotated = any(BOX_WIDTHS[name] > 4 for name in brought if name)
    wanted = "xyxyxyxy" if rotated and BOX_WIDTHS[box_format] == 4 else box_format

    def prepare(value: Any, name: str) -> Tensor:
        source, boxes = own_format(value) or box_format, as_boxes(value, name)
        if source == wanted or boxes.shape[-1:] != (BOX_WIDTHS[source],):
            return boxes
        flat = fields.as_coordinates(boxes.to(fields.device)).reshape(-1, boxes.shape[-1])
        return convert_boxes(flat, source, wanted).view(*boxes.shape[:-1], BOX_WIDTHS[wanted])

    return fields.column("boxes", fields.as_coordinates, (BOX_WIDTHS[wanted],), prepare, required)


def _class_list(targets: Fields, name: str) -> ClassList:
    key, required = CLASS_LISTS[name], name != "positive"  # which mostly have a target too
    if not required and key not in targets.keys:
        return ClassList(np.zeros(len(targets.counts), np.int64), targets.labels[:0].long())
    counts, labels = targets.ragged(key, targets.device, required)
    return ClassList(np.array(counts, np.int64), labels.long())


def _image_ids(fields: Fields) -> Ids:
    if "image_id" not in fields.keys:
        return [None] * len(fields.counts)
    return image_ids(fields.per_image("image_id", required=False), fields.side)


def image_ids(values: Sequence[Any], side: str) -> Ids:
    if type(values) is list and set(map(type, values)) <= {int, str}:
        return values[:]
    if all(isinstance(v, Tensor) and not v.is_cpu and v.numel() == 1 for v in values):
        return torch.cat([value.reshape(1) for value in values]) if len(values) else []
    return [_image_id(value, f"{side}[{i}]['image_id']") for i, value in enumerate(values)]


def _image_id(value: Any, name: str) -> ImageId:
    if isinstance(value, Tensor | np.ndarray | np.generic) and value.reshape(-1).shape[0] == 1:
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise InputError(f"{name} must be one integer, a string or a path; got {value!r:.80}.")


def ids_in(*sides: Images | None) -> list[ImageId]:
    """The `image_id`s of the first side that has any, on the host."""
    for side, images in zip(("preds", "target"), sides):
        values: Any = [images.get("image_id")] if isinstance(images, Mapping) else None
        if values is None and isinstance(images, Sequence):
            values = [
                image.get("image_id") if isinstance(image, Mapping) else None for image in images
            ]
        elif values is not None and values[0] is not None:
            values = list(values[0])
        if values and any(value is not None for value in values):
            ids = image_ids(values, side)
            return ids.tolist() if isinstance(ids, Tensor) else list(ids)
    return [None] * len(fields_of(sides[0], "preds").counts)  # type: ignore[arg-type]
