"""Bring the keypoints that come with tensors to one shape, `(N, K, 3)`."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmap.arrays.backend import beside
from torchmap.errors import InputError
from torchmap.geometry.skeletons import NO_POINT
from torchmap.inputs.fields import Fields, PaddedFields, Widen, as_tensor
from torchmap.options import Options


def read_keypoints(fields: Fields, options: Options) -> Tensor:
    count, row_axes = options.keypoint_count, 2 if isinstance(fields, PaddedFields) else 1

    def prepare(value: Any, name: str) -> Tensor:
        if isinstance(options.keypoint_sigmas, dict):
            return _of_any_skeleton(value, name, row_axes, count, fields.as_coordinates)
        return _with_three_columns(as_tensor(value, name), count)

    return fields.column("keypoints", fields.as_coordinates, (count, 3), prepare)


def _of_any_skeleton(value: Any, name: str, row_axes: int, count: int, widen: Widen) -> Tensor:
    """`(..., count, 3)` from rows of up to `count` points. Those of a list may differ in length."""
    if isinstance(value, list | tuple) and value and row_axes:
        parts = [
            _of_any_skeleton(part, f"{name}[{index}]", row_axes - 1, count, widen)
            for index, part in enumerate(value)
        ]
        if len({part.shape for part in parts}) > 1:
            raise InputError(f"{name} is padded, so each image needs the same number of rows.")
        return torch.stack(parts)
    points = as_tensor(value, name)
    rows, row = points.shape[:row_axes], points.shape[row_axes:]
    if not points.numel():
        points = points.new_empty(*rows, 0, 3)
    elif len(row) == 1 and row[0] % 3 == 0 and row[0] <= 3 * count:  # COCO's flat rows
        points = points.unflatten(-1, (-1, 3))
    elif len(row) == 2 and row[1] in (2, 3) and row[0] <= count:
        points = _with_three_columns(points, row[0])
    else:
        raise InputError(
            f"{name} has shape {tuple(points.shape)}, but each object needs (K, 3), (K, 2) or 3K "
            f"numbers, where K is at most {count}, as in the longest of `keypoint_sigmas`."
        )
    return _filled_up(widen(points), count)


def _with_three_columns(points: Tensor, count: int) -> Tensor:
    """`(..., count, 3)` from COCO's flat rows, or from points without a third column."""
    if points.shape[-2:] == (count, 2):
        return torch.cat([points, torch.ones_like(points[..., :1])], -1)
    if points.shape[-2:] != (count, 3) and points.shape[-1:] == (3 * count,):
        return points.unflatten(-1, (count, 3))
    return points


def _filled_up(points: Tensor, count: int) -> Tensor:
    if points.shape[-2] == count:
        return points
    filler = beside(points, np.array(NO_POINT, np.float32))
    return torch.cat([points, filler.expand(*points.shape[:-2], count - points.shape[-2], 3)], -2)
