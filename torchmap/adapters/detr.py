"""The targets of DETR's data pipeline, and of those that descend from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from torchmap.adapters.boxes import at_home, size_table, target_boxes, to_pixels
from torchmap.arrays.backend import moved
from torchmap.errors import InputError, one_of, warn
from torchmap.geometry import scale
from torchmap.geometry.boxes import convert_boxes
from torchmap.inputs.fields import as_real

Target = Mapping[str, Any]

_STATE_THE_ORDER = (
    "State size_order='hw' if orig_size is (height, width), as in DETR, or size_order='wh' if it "
    "is (width, height), as in RT-DETR and D-FINE."
)


@torch.compiler.disable
def detr_targets(
    targets: Sequence[Target], *, size_order: Literal["hw", "wh"] | None = None
) -> list[dict[str, Any]]:
    """Targets from the data loader of DETR, RT-DETR or D-FINE, in pixels of `orig_size`.

    `boxes` are cxcywh fractions of the image, or torchvision's `BoundingBoxes` on the resized
    image. `area` is brought back from the scale of `size`, if there is one. `iscrowd` and
    `image_id` are kept, and masks and keypoints are not.

    Args:
        size_order: "hw" if `orig_size` is (height, width), as in DETR, or "wh" as in RT-DETR and
            D-FINE. Only targets in DETR's own form, with fractions and a `size`, do without it.
    """
    check_keys(targets, "targets", {"boxes", "labels", "orig_size"})
    if not targets:
        return []
    boxes = [_fractions(target, f"targets[{index}]") for index, target in enumerate(targets)]
    _check_fractions(boxes)
    originals = size_table([target["orig_size"] for target in targets], len(boxes), boxes[0].device)
    if size_order is None:
        _check_form_is_detrs(targets, originals)
    elif one_of("size_order", size_order, ("hw", "wh")) == "wh":
        originals = originals.flip(1)
    return [
        in_pixels(target, fractions, original) | {"labels": target["labels"]}
        for target, fractions, original in zip(targets, boxes, originals)
    ]


def check_keys(targets: Sequence[Target], name: str, keys: set[str]) -> None:
    for index, target in enumerate(targets):
        if not isinstance(target, Mapping):
            raise InputError(
                f"{name} must be a list with a dict for each image; got {target!r:.80}."
            )
        if missing := keys - set(target):
            raise InputError(
                f"{name}[{index}] has no {sorted(missing)}; its keys are {list(target)}."
            )


def in_pixels(target: Target, fractions: Tensor, frame: Tensor) -> dict[str, Any]:
    """All but the labels of a target, on a `frame` of (height, width) in place of its `size`."""
    device = fractions.device
    frame = moved(frame, device)
    converted = {"boxes": to_pixels(fractions, frame)}
    if "area" in target:
        converted["area"] = moved(as_real(at_home(target["area"], "area")), device)
        if "size" in target:
            growth = frame.prod() / size_table(target["size"], 1, device).prod()
            converted["area"] = converted["area"] * growth
    return converted | {key: target[key] for key in ("iscrowd", "image_id") if key in target}


def _canvas_of(boxes: Any) -> tuple[int, int] | None:
    """The (height, width) that torchvision's boxes carry. Up to 0.15 it had another name."""
    return getattr(boxes, "canvas_size", None) or getattr(boxes, "spatial_size", None)


def _fractions(target: Target, name: str) -> Tensor:
    """`(N, 4)` cxcywh fractions of the image."""
    if "padding" in target:
        raise InputError(
            f"{name} has a 'padding', so its boxes are not relative to the image. Validate without "
            "PadToSize, or give the metric the annotation file as ground_truth."
        )
    boxes = target_boxes(target["boxes"], f"{name}['boxes']")
    if boxes.shape[1] != 4:
        raise InputError(f"{name}['boxes'] must be (N, 4); got {tuple(boxes.shape)}.")
    if (canvas := _canvas_of(target["boxes"])) is None:
        return boxes
    boxes = convert_boxes(boxes, target["boxes"].format.name.lower(), "cxcywh")
    return boxes / size_table(canvas, 1, boxes.device).flip(1).repeat(1, 2)


def _check_fractions(boxes: list[Tensor]) -> None:
    if scale.in_pixels(torch.cat(boxes)).any():
        index = [bool(scale.in_pixels(image).any()) for image in boxes].index(True)
        raise InputError(
            f"targets[{index}]['boxes'] reach {float(boxes[index].max()):g}, so they are not "
            "cxcywh fractions of the image. Normalize them, or keep them as torchvision's "
            "BoundingBoxes, which tell their format and the resized image's size."
        )


def _check_form_is_detrs(targets: Sequence[Target], originals: Tensor) -> None:
    """DETR's transforms keep `size` up to date. RT-DETR's leave it out, or at `orig_size`."""
    for index, target in enumerate(targets):
        if "size" not in target or _canvas_of(target["boxes"]):
            sign = "holds BoundingBoxes" if "size" in target else "has no 'size'"
            raise InputError(f"targets[{index}] {sign}, unlike DETR's own. {_STATE_THE_ORDER}")
    sizes = size_table([target["size"] for target in targets], len(targets), originals.device)
    # No error, since DETR too can give a batch of images that needed no resizing.
    if (sizes == originals).all() & (originals != originals.flip(1)).any():
        warn(
            "These targets' size equals their orig_size, as RT-DETR's does. They are read as "
            f"DETR's. {_STATE_THE_ORDER}"
        )
