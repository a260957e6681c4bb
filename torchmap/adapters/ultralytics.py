"""The results, the validator's dicts and the batches of Ultralytics."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from torchmap.adapters.boxes import Sizes, at_home, size_table, target_boxes, to_pixels
from torchmap.arrays.backend import moved
from torchmap.errors import InputError
from torchmap.geometry.boxes import convert_boxes
from torchmap.inputs.fields import as_real, as_tensor


@torch.compiler.disable
def ultralytics_preds(rows: Sequence[Any] | Tensor) -> list[dict[str, Tensor]]:
    """Predictions from what Ultralytics gives for each image.

    That is a `Results` object, a dict of the validator's with `bboxes`, `conf` and `cls`, or `(N,
    6)` rows of `x1, y1, x2, y2, score, class`. Oriented boxes become `(N, 4, 2)` corners. The masks
    of `Results` are brought to the original image's size.
    """
    preds = []
    for index, value in enumerate(rows):
        if hasattr(value, "orig_shape"):
            pred = _of_results(value)
        elif isinstance(value, Mapping):
            pred = _of_dict(value, f"rows[{index}]") | {"scores": as_tensor(value["conf"], "conf")}
        else:
            image = as_tensor(value, f"rows[{index}]")
            if image.numel() and image.shape[1:] != (6,):
                raise InputError(f"rows[{index}] must be (N, 6); got {tuple(image.shape)}.")
            image = image.reshape(-1, 6)
            pred = {"boxes": image[:, :4], "scores": image[:, 4], "labels": image[:, 5]}
        # A CUDA graph would write over the originals.
        preds.append({key: value.clone() for key, value in pred.items()})
    return preds


@torch.compiler.disable
def ultralytics_targets(
    flat: Tensor | Mapping[str, Any] | Sequence[Mapping[str, Any]],
    sizes: Sizes | None = None,
    batch_size: int | None = None,
) -> list[dict[str, Tensor]]:
    """Targets from a batch of Ultralytics.

    Args:
        flat: A batch dict with `batch_idx`, `cls` and normalized `bboxes`, or `(M, 6)` rows of
            `image, class, cx, cy, w, h`. Or, in pixels already, the validator's dict for each
            image.
        sizes: The `(height, width)` of all images or of each. A batch's `img` tells it.
        batch_size: Needed because an image without objects has no row. `img` tells it too.
    """
    if (
        isinstance(flat, Sequence)
        and all(isinstance(image, Mapping) for image in flat)
        and sizes is None
    ):
        return [_of_dict(image, f"flat[{index}]") for index, image in enumerate(flat)]
    batch: Any = flat
    if not isinstance(batch, Mapping):
        rows = as_tensor(flat, "flat")
        if rows.numel() and rows.shape[1:] != (6,):
            raise InputError(f"The flat targets must be (M, 6); got {tuple(rows.shape)}.")
        batch = dict(zip(("batch_idx", "cls", "bboxes"), rows.reshape(-1, 6).split([1, 1, 4], 1)))
    if "img" in batch:
        sizes = tuple(batch["img"].shape[2:]) if sizes is None else sizes
        batch_size = batch_size or len(batch["img"])
    if sizes is None or batch_size is None:
        raise InputError("Normalized targets need sizes and batch_size, or a batch with 'img'.")

    # On the host, where the images' numbers of rows are needed
    image, order = (
        as_tensor(batch["batch_idx"], "batch_idx").cpu().flatten().long().sort(stable=True)
    )
    if len(image) and not 0 <= image[0] <= image[-1] < batch_size:
        raise InputError(
            f"The targets name images {image[0]} to {image[-1]} in a batch of {batch_size}."
        )
    boxes = target_boxes(batch["bboxes"], "bboxes")
    device = boxes.device
    order, labels = moved(order, device), moved(at_home(batch["cls"], "cls"), device)
    boxes, size = boxes[order], size_table(sizes, batch_size, device)[moved(image, device)]
    columns = {"boxes": to_pixels(boxes[:, :4], size), "labels": labels.flatten()[order]}
    if boxes.shape[1] == 5:
        scaled = boxes[:, :4] * size.flip(1).repeat(1, 2)
        columns["boxes"] = _corners(torch.cat([scaled, boxes[:, 4:]], 1))
    if "keypoints" in batch:
        points = moved(as_real(at_home(batch["keypoints"], "keypoints")), device)
        columns["keypoints"] = points = points[order]
        points[..., :2] *= size.flip(1)[:, None]
    counts = image.bincount(minlength=batch_size).tolist()
    return [
        dict(zip(columns, parts)) for parts in zip(*(c.split(counts) for c in columns.values()))
    ]


def _of_dict(image: Mapping[str, Any], name: str) -> dict[str, Tensor]:
    if missing := {"bboxes", "cls"} - image.keys():
        raise InputError(f"{name} has no {sorted(missing)}; its keys are {list(image)}.")
    boxes = as_tensor(image["bboxes"], f"{name}['bboxes']")
    shapes = {key: as_tensor(image[key], key) for key in ("masks", "keypoints") if key in image}
    labels = as_tensor(image["cls"], f"{name}['cls']").flatten()
    return {"boxes": _corners(boxes) if boxes.shape[-1] == 5 else boxes, "labels": labels} | shapes


def _of_results(results: Any) -> dict[str, Tensor]:
    found = results.boxes if results.obb is None else results.obb
    if found is None:
        raise InputError("These Results hold no boxes. Is the model a classifier?")
    given = {"bboxes": found.xyxy if results.obb is None else found.xywhr, "cls": found.cls}
    pred = _of_dict(given, "Results") | {"scores": as_tensor(found.conf, "conf")}
    if results.keypoints is not None:
        pred["keypoints"] = as_tensor(results.keypoints.data, "keypoints")
    if results.masks is not None:
        pred["masks"] = _unboxed(as_tensor(results.masks.data, "masks"), *results.orig_shape)
    elif not len(found):  # a segmenter that finds nothing has no masks at all
        pred["masks"] = pred["scores"].new_zeros((0, *results.orig_shape), dtype=torch.bool)
        pred.setdefault("keypoints", pred["scores"][:0])
    return pred


def _corners(xywhr: Tensor) -> Tensor:
    """`(N, 4, 2)` from a centre, a size and radians that turn clockwise on the screen."""
    boxes = at_home(xywhr, "bboxes").to(torch.float64, copy=True)
    boxes[:, 4] = -boxes[:, 4].rad2deg()
    return convert_boxes(boxes, "cxcywhr", "xyxyxyxy").view(-1, 4, 2)


def _unboxed(masks: Tensor, height: int, width: int) -> Tensor:
    """Masks on the model's letterboxed input, as booleans on the original image."""
    if masks.shape[1:] == (height, width):
        return masks > 0.5
    gain = min(masks.shape[1] / height, masks.shape[2] / width)
    inner_height, inner_width = round(height * gain), round(width * gain)
    top, left = (masks.shape[1] - inner_height) // 2, (masks.shape[2] - inner_width) // 2
    inner = masks[:, None, top : top + inner_height, left : left + inner_width]
    resize = torch.nn.functional.interpolate
    parts = (
        resize(part.float(), (height, width), mode="bilinear") > 0.5 for part in inner.split(8)
    )
    return torch.cat(list(parts))[:, 0]
