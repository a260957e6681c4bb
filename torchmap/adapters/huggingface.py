"""The outputs and labels of Hugging Face's detectors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmap.adapters.boxes import Sizes, size_table, target_boxes, to_pixels
from torchmap.adapters.detr import check_keys, in_pixels
from torchmap.adapters.families import Activation, reading_of
from torchmap.arrays.backend import moved
from torchmap.errors import InputError
from torchmap.inputs.fields import as_real, as_tensor


@torch.compiler.disable
def huggingface_preds(
    outputs: Any,
    sizes: Sizes,
    *,
    activation: Activation | None = None,
    top_k: int | None = None,
    processor: Any = None,
) -> dict[str, Tensor]:
    """A padded batch from the `logits` and `pred_boxes` of a Hugging Face detector.

    The output of `post_process_object_detection(threshold=0, ...)` needs no adapter.

    Args:
        sizes: The `(height, width)` that the boxes are fractions of, in the original's pixels:
            each label's `orig_size`, or `huggingface_canvases` for a model that was fine-tuned on
            padded labels. OWLv2's padding to a square is allowed for.
        activation: "softmax" as for DETR, whose last logit means "no object", or "sigmoid" as for
            RT-DETR. A family that torchmap does not know is refused without it.
        top_k: With "sigmoid", how many (query, class) pairs of each image to keep. The default is
            the family's own, or else as many as there are queries.
        processor: Tells the model's family. Without it, the class of `outputs` does.
    """
    reading = reading_of(processor, outputs, activation=activation, top_k=top_k)
    heads = (as_real(as_tensor(outputs[key], key)) for key in ("logits", "pred_boxes"))
    boxes, scores, labels = reading.detections(*heads)
    frames = size_table(sizes, len(boxes), boxes.device)
    if reading.of_square:
        frames = frames.amax(1, keepdim=True)
    return {"boxes": to_pixels(boxes, frames[:, None]), "scores": scores, "labels": labels}


@torch.compiler.disable
def huggingface_targets(
    labels: Sequence[Mapping[str, Any]],
    size_key: str = "orig_size",
    *,
    pixel_mask: Tensor | None = None,
    processor: Any = None,
) -> list[dict[str, Any]]:
    """Targets from the `labels` of a Hugging Face image processor, in pixels of `size_key`.

    Their boxes are cxcywh fractions of the canvas: the resized image with its padding. Their `area`
    refers to the resized image. Both are converted.

    Args:
        pixel_mask: The processor's, which tells the image from its padding.
        processor: Instead, the processor itself. One of the two is needed wherever the canvas and
            the original differ in shape, since stretched and padded labels look alike.
    """
    check_keys(labels, "labels", {"boxes", "class_labels", size_key})
    canvases = _canvases(labels, size_key, pixel_mask, processor)
    return [
        in_pixels(label, target_boxes(label["boxes"], f"labels[{index}]['boxes']"), canvas)
        | {"labels": label["class_labels"]}
        for index, (label, canvas) in enumerate(zip(labels, canvases))
    ]


@torch.compiler.disable
def huggingface_canvases(
    labels: Sequence[Mapping[str, Any]], *, pixel_mask: Tensor | None = None, processor: Any = None
) -> Tensor:
    """`(B, 2)`: the height and width of each padded canvas, in the original image's pixels.

    A model that was fine-tuned on padded labels predicts fractions of these. Pass them as `sizes`
    to `huggingface_preds`, or as `target_sizes` to `post_process_object_detection`.
    """
    check_keys(labels, "labels", {"orig_size", "size"})
    return _canvases(labels, "orig_size", pixel_mask, processor)


def _canvases(
    labels: Sequence[Mapping[str, Any]], size_key: str, pixel_mask: Any, processor: Any
) -> Tensor:
    if not labels:
        return torch.zeros(0, 2)
    device = as_tensor(labels[0][size_key], size_key).device
    original, canvas = (
        torch.cat([size_table(label.get(key, label[size_key]), 1, device) for label in labels])
        for key in (size_key, "size")
    )
    if size_key == "size":
        return canvas
    if pixel_mask is not None:
        mask = as_tensor(pixel_mask, "pixel_mask")
        if mask.ndim != 3 or len(mask) != len(labels):
            raise InputError(f"pixel_mask must be ({len(labels)}, H, W); got {tuple(mask.shape)}.")
        resized = moved(
            torch.stack([(edge != 0).sum(1) for edge in (mask[:, :, 0], mask[:, 0])], 1), device
        )
    elif processor is not None:
        sizes, padded = torch.stack([original, canvas]).long().cpu()
        resized = torch.tensor(
            [_resized(processor, str(processor.size), *s) for s in sizes.tolist()]
        )
        if (resized > padded).any():
            raise InputError("This processor did not make these labels. Pass their pixel_mask.")
        resized = moved(resized, device)
    else:
        # A resize that keeps the shape rounds each side by less than a pixel.
        skew = (canvas[:, 0] * original[:, 1] - canvas[:, 1] * original[:, 0]).abs()
        if (unclear := skew > original.amax(1)).any():
            index = int(unclear.nonzero()[0])
            raise InputError(
                f"labels[{index}] has size {canvas[index].long().tolist()} and orig_size "
                f"{original[index].long().tolist()}, so the image was either padded or stretched, "
                "and its boxes differ between the two. Pass pixel_mask or processor."
            )
        resized = canvas
    return original * canvas / resized


@lru_cache(maxsize=4096)
def _resized(processor: Any, setting: str, height: int, width: int) -> tuple[int, int]:
    """The size that the processor gives an image before padding. Each model rounds in its own way.

    `setting` only keeps the cache right when the processor's size is changed.
    """
    blank = np.zeros((3, height, width), np.uint8)
    steps = dict.fromkeys(("do_pad", "do_rescale", "do_normalize"), False)
    output = processor(blank, input_data_format="channels_first", resample=0, **steps)
    return tuple(output["pixel_values"][0].shape[-2:])
