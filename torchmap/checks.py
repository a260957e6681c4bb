"""The checks that have to look at values, and so wait until the numbers are asked for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from torchmap.backend import Array, cast, fetch, namespace, nonzero, quietly, stack
from torchmap.errors import InputError, warn
from torchmap.geometry import shapes_of
from torchmap.options import Options
from torchmap.protocols import COCO, Protocol
from torchmap.structures import Batch, ImageId, Outcomes, Rows

UNIT = 1.25  # no normalized coordinate is larger, even after rounding or a shift
_PIXELS = 2.0  # a predicted coordinate beyond this is not a normalized one


def describe_image(index: int, ids: Sequence[ImageId]) -> str:
    return f"image {index}" + ("" if ids[index] is None else f" (image_id {ids[index]!r})")


@quietly
def checked(batch: Batch, ids: Sequence[ImageId], options: Options) -> Batch:
    """`batch` with integer labels, unless one of its values cannot be scored."""
    faults = list(_faults(batch, options))
    present = fetch([fault.flags.any() for fault in faults])
    if True in present:
        fault = faults[present.index(True)]
        row = int(nonzero(fault.flags)[0])
        image = int(np.searchsorted(fault.rows.starts(), row, side="right")) - 1
        value = getattr(fault.rows, fault.field)[row].tolist()
        side = "preds" if fault.rows is batch.detections else "target"
        raise InputError(
            f"In {describe_image(image, ids)}, {side} {fault.field!r} holds {value!r:.200}. "
            + fault.why
        )
    for name in ("detections", "targets"):
        side = getattr(batch, name)
        if (labels := cast(side.labels, "int64")) is not side.labels:
            batch = replace(batch, **{name: replace(side, labels=labels)})
    return batch


@dataclass(frozen=True)
class _Fault:
    rows: Rows
    field: str
    flags: Array
    why: str


def _faults(batch: Batch, options: Options) -> Iterator[_Fault]:
    found, truth = batch.detections, batch.targets
    xp = namespace(found.scores)
    why = "A NaN score cannot be ranked. Check the model's output, or drop such rows."
    yield _Fault(found, "scores", xp.isnan(found.scores), why)
    for side in (found, truth):
        if side.labels.dtype == xp.float64:
            why = "Labels must be whole numbers. Check that scores and labels are not swapped."
            yield _Fault(side, "labels", side.labels != cast(side.labels, "int64"), why)
    if truth.area is not None:
        why = "An area must be finite and not negative. Leave it out to use the shape's own."
        yield _Fault(truth, "area", (truth.area < 0) | xp.isinf(truth.area), why)
    if "bbox" in options.iou_types:
        why = (
            "A target box must be finite, with no negative side. The likely cause is a wrong "
            f"box_format, which is {options.box_format!r}."
        )
        yield _Fault(truth, "boxes", shapes_of(truth, batch, "bbox", options).malformed, why)
    if "keypoints" in options.iou_types:
        why = "Labelled keypoints must be finite, and their box must fit box_format."
        yield _Fault(
            truth, "keypoints", shapes_of(truth, batch, "keypoints", options).malformed, why
        )


@dataclass(frozen=True)
class Scale:
    """Evidence on whether coordinates are pixels or fractions of the image."""

    largest_target: float = -1  # -1 without any
    largest_prediction: float = -1
    pixel_majority: int = 0  # predictions that look like pixels, less those that do not

    @classmethod
    def of(cls, batch: Batch) -> Scale:
        found, truth = (
            _coordinates(side.boxes, side.keypoints) for side in (batch.detections, batch.targets)
        )
        if found is None or truth is None:
            return cls()  # masks are in pixels
        largest = iter(fetch([side.max() for side in (truth, found) if len(side)]))
        target, prediction = (next(largest) if len(side) else -1 for side in (truth, found))
        if target > UNIT:
            return cls(target, prediction)
        in_pixels = ((abs(found) > _PIXELS) & namespace(found).isfinite(found)).any(1)
        return cls(target, prediction, 2 * int(in_pixels.sum()) - len(found))


def _coordinates(boxes: Array | None, keypoints: Array | None) -> Array | None:
    if keypoints is not None:
        # x alone tells the scale. That of an unlabelled point may be a NaN.
        return namespace(keypoints).nan_to_num(keypoints[..., 0])
    return boxes[:, :4] if boxes is not None and boxes.shape[1] == 5 else boxes


def sizes_are_known(scales: Sequence[Scale], rules: Protocol) -> bool:
    """Whether the size ranges mean anything. Raises if the two sides are on different scales."""
    target = max(scale.largest_target for scale in scales)
    if not 0 < target <= UNIT:
        predictions = [scale.largest_prediction for scale in scales]
        if target > _PIXELS and all(p < 1.05 for p in predictions) and 0 < max(predictions) != 1:
            warn(
                "All predicted coordinates lie within 0..1, but the targets are in pixels. If the "
                "predictions are normalized, multiply them by the image size."
            )
        return True
    if sum(scale.pixel_majority for scale in scales) > 0:
        raise InputError(
            "All target coordinates lie within 0..1, but the predictions are in pixels. Multiply "
            "the targets by the image size; torchmap.adapters does that for common layouts."
        )
    if rules.inclusive_pixels:
        raise InputError(
            f"All target boxes lie within 0..1, but {rules.name} rules add one pixel to each side. "
            "Multiply the boxes by the image size (for files: --images or --image-size)."
        )
    return not set(rules.area_ranges) <= set(COCO.area_ranges)


def warn_of_malformed(outcomes: Sequence[Outcomes], ids: Sequence[ImageId]) -> None:
    found = outcomes[0].detections
    rows = nonzero(stack([each.detections.malformed for each in outcomes]).any(0))
    if rows.shape[0]:
        image = int(np.searchsorted(found.starts(), int(rows[0]), side="right")) - 1
        warn(
            f"{rows.shape[0]:,} of {len(found):,} predictions are NaN, infinite or inverted, first "
            f"in {describe_image(image, ids)}. They count as false positives. If there are many, "
            "check box_format."
        )
