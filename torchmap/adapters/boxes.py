"""Fractions of an image to pixels, on the device of the boxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchmap.arrays.backend import device_named, moved
from torchmap.errors import InputError, warn
from torchmap.inputs.fields import HALF_TYPES, as_real, as_tensor, describe_rounded

Sizes = Tensor | Sequence[Sequence[int]] | Sequence[int]  # (height, width), for all or for each


def at_home(value: Any, name: str) -> Tensor:
    """A tensor on the device where the metric would keep it, which has float64."""
    tensor = as_tensor(value, name)
    return tensor.to(device_named(tensor.device))


def size_table(sizes: Any, images: int, device: torch.device) -> Tensor:
    """`(images, 2)` heights and widths."""
    if isinstance(sizes, list | tuple) and sizes and isinstance(sizes[0], Tensor):
        sizes = torch.stack(list(sizes))
    table = moved(as_tensor(sizes, "sizes").float(), device)
    if table.shape not in ((2,), (1, 2), (images, 2)):
        raise InputError(
            f"sizes must be one (height, width), or one for each of {images} images; "
            f"got shape {tuple(table.shape)}."
        )
    return table.expand(images, 2)


def to_pixels(boxes: Tensor, sizes: Tensor) -> Tensor:
    centre, half, scale = boxes[..., :2], boxes[..., 2:] / 2, sizes.flip(-1)
    return torch.cat([(centre - half) * scale, (centre + half) * scale], -1)


def target_boxes(value: Any, name: str) -> Tensor:
    boxes = at_home(value, name)
    if boxes.dtype in HALF_TYPES and boxes.numel():
        warn(describe_rounded(boxes.dtype))
    return as_real(boxes).reshape(-1, boxes.shape[-1] if boxes.numel() else 4)
