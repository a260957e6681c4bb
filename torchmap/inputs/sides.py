"""Pair detections with targets into a `Batch`, wherever each came from, and join batches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from torchmap.geometry.boxes import convert_boxes, format_of, upright_bounds
from torchmap.inputs.boundaries import with_bands
from torchmap.inputs.masks import ImageMasks, reduce_masks
from torchmap.options import BOX_WIDTHS, Options
from torchmap.structures import Batch, ClassList, Objects


class Side(NamedTuple):
    """The detections or the targets of some images."""

    objects: Any
    class_lists: Mapping[str, ClassList]
    masks: Sequence[ImageMasks] | None = None  # if they are scored


def paired(detections: Side, targets: Side, options: Options, floor: float | None = None) -> Batch:
    """One batch, with its masks reduced. For `floor`, see `reduce_masks`."""
    batch = Batch(detections.objects, targets.objects, **targets.class_lists)  # type: ignore[arg-type]
    if detections.masks is None or targets.masks is None:
        return batch
    batch = reduce_masks(batch.for_engine(), detections.masks, targets.masks, floor)
    return with_bands(batch, detections.masks, targets.masks, options)


def join_batches(batches: Sequence[Batch], box_format: str) -> Batch:
    """One batch from several on one device. If some boxes of a side are corners, all become so."""
    for name in ("detections", "targets") if len(batches) > 1 else ():
        if len(_widths([getattr(batch, name) for batch in batches])) > 1:
            batches = [_with_boxes(batch, name, box_format, "xyxyxyxy") for batch in batches]
    return Batch.concat(batches)


def with_alike_boxes(batch: Batch, box_format: str, prefers_upright: bool = False) -> Batch:
    """If only one side has corners, both get them; or, if that is preferred, upright bounds."""
    if len(_widths([batch.detections, batch.targets])) > 1:
        wanted = box_format if prefers_upright and BOX_WIDTHS[box_format] == 4 else "xyxyxyxy"
        for name in ("detections", "targets"):
            batch = _with_boxes(batch, name, box_format, wanted)
    return batch


def _widths(sides: Sequence[Objects]) -> set[int]:
    return {side.boxes.shape[1] for side in sides if side.boxes is not None}


def _with_boxes(batch: Batch, name: str, box_format: str, wanted: str) -> Batch:
    side = getattr(batch, name)
    if (boxes := side.boxes) is None:
        return batch
    source = format_of(boxes, box_format)
    if BOX_WIDTHS[wanted] < boxes.shape[1] == 8:
        boxes, source = upright_bounds(boxes, source), "xyxy"
    return replace(batch, **{name: replace(side, boxes=convert_boxes(boxes, source, wanted))})
