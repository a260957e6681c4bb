"""Turn other libraries' outputs and targets into what `update()` takes: xyxy pixels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from torchmap.errors import InputError
from torchmap.inputs.fields import as_real, as_tensor
from torchmap.options import one_of

Sizes = Tensor | Sequence[Sequence[int]] | Sequence[int]  # (height, width), for all or for each


def huggingface_preds(
    outputs: Any, sizes: Sizes, *, activation: str, top_k: int = 100
) -> dict[str, Tensor]:
    """A padded batch from the `logits` and `pred_boxes` of a Hugging Face detector.

    The output of `post_process_object_detection(threshold=0, ...)` needs no adapter.

    Args:
        sizes: The `(height, width)` that the targets refer to: each label's `orig_size`.
        activation: "softmax" for DETR and YOLOS, whose last logit means "no object". "sigmoid"
            for RT-DETR, D-FINE, and Conditional and Deformable DETR.
        top_k: With "sigmoid", how many (query, class) pairs of each image to keep.
    """
    logits, boxes = (as_real(as_tensor(outputs[key], key)) for key in ("logits", "pred_boxes"))
    if one_of("activation", activation, ("softmax", "sigmoid")) == "softmax":
        scores, labels = logits.softmax(-1)[..., :-1].max(-1)
    else:
        classes = logits.shape[-1]
        scores, pair = logits.sigmoid().flatten(1).topk(min(top_k, logits.shape[1] * classes))
        labels, boxes = pair % classes, boxes.take_along_dim(pair[..., None] // classes, 1)
    boxes = _to_pixels(boxes, _sizes(sizes, len(boxes), boxes.device)[:, None])
    return {"boxes": boxes, "scores": scores, "labels": labels}


def huggingface_targets(
    labels: Sequence[Mapping[str, Any]], size_key: str = "orig_size"
) -> list[dict[str, Any]]:
    """Targets from the `labels` of a Hugging Face image processor, in pixels of `size_key`.

    Their boxes are normalized cxcywh. Their `area` refers to the resized image, and is rescaled.
    """
    targets = []
    for index, label in enumerate(labels):
        if missing := {"boxes", "class_labels", size_key} - set(label):
            raise InputError(
                f"labels[{index}] has no {sorted(missing)}; its keys are {list(label)}."
            )
        boxes = as_real(as_tensor(label["boxes"], f"labels[{index}]['boxes']")).reshape(-1, 4)
        size = _sizes(label[size_key], 1, boxes.device)
        target = {"boxes": _to_pixels(boxes, size), "labels": label["class_labels"]}
        if "area" in label and "size" in label:
            shrink = size.prod() / _sizes(label["size"], 1, boxes.device).prod()
            target["area"] = as_real(as_tensor(label["area"], "area")).to(boxes.device) * shrink
        targets.append(
            target | {key: label[key] for key in ("iscrowd", "image_id") if key in label}
        )
    return targets


def ultralytics_preds(rows: Sequence[Tensor] | Tensor) -> list[dict[str, Tensor]]:
    """Predictions from each image's `(N, 6)` rows of `x1, y1, x2, y2, score, class`."""
    preds = []
    for index, value in enumerate(rows):
        image = as_tensor(value, f"rows[{index}]")
        if image.numel() and image.shape[1:] != (6,):
            raise InputError(f"rows[{index}] must be (N, 6); got {tuple(image.shape)}.")
        image = image.reshape(-1, 6)
        preds.append({"boxes": image[:, :4], "scores": image[:, 4], "labels": image[:, 5]})
    return preds


def ultralytics_targets(
    flat: Tensor | Mapping[str, Any], sizes: Sizes, batch_size: int
) -> list[dict[str, Tensor]]:
    """Targets from `(M, 6)` rows of `image, class, cx, cy, w, h` with normalized boxes.

    `flat` may also be a batch dict with `batch_idx`, `cls` and `bboxes`. `batch_size` is needed
    because an image without objects has no row.
    """
    if isinstance(flat, Mapping):
        image, labels, boxes = (as_tensor(flat[key], key) for key in ("batch_idx", "cls", "bboxes"))
    else:
        rows = as_tensor(flat, "flat")
        if rows.numel() and rows.shape[1:] != (6,):
            raise InputError(f"The flat targets must be (M, 6); got {tuple(rows.shape)}.")
        image, labels, boxes = rows.reshape(-1, 6).split([1, 1, 4], 1)
    image, order = image.flatten().long().sort(stable=True)
    if len(image) and not 0 <= image[0] <= image[-1] < batch_size:
        raise InputError(
            f"The targets name images {image[0]} to {image[-1]} in a batch of {batch_size}."
        )
    counts = image.bincount(minlength=batch_size).tolist()
    boxes = _to_pixels(
        as_real(boxes.reshape(-1, 4)[order]), _sizes(sizes, batch_size, boxes.device)[image]
    )
    parts = zip(boxes.split(counts), labels.flatten()[order].split(counts))
    return [{"boxes": part, "labels": part_labels} for part, part_labels in parts]


def _sizes(sizes: Any, images: int, device: torch.device) -> Tensor:
    """`(images, 2)` heights and widths."""
    if isinstance(sizes, list | tuple) and sizes and isinstance(sizes[0], Tensor):
        sizes = torch.stack(list(sizes))
    table = as_tensor(sizes, "sizes").to(device, torch.float32)
    if table.shape not in ((2,), (1, 2), (images, 2)):
        raise InputError(
            f"sizes must be one (height, width), or one for each of {images} images; "
            f"got shape {tuple(table.shape)}."
        )
    return table.expand(images, 2)


def _to_pixels(boxes: Tensor, sizes: Tensor) -> Tensor:
    centre, half, scale = boxes[..., :2], boxes[..., 2:] / 2, sizes.flip(-1)
    return torch.cat([(centre - half) * scale, (centre + half) * scale], -1)
