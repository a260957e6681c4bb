"""Bring the keypoints that come with tensors to one shape, `(N, K, 3)`."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmap.arrays.backend import beside
from torchmap.geometry.skeletons import NO_POINT
from torchmap.inputs.fields import Fields, PaddedFields, as_tensor
from torchmap.options import Options


def read_keypoints(fields: Fields, options: Options) -> Tensor:
    count, row_axes = options.keypoint_count, 2 if isinstance(fields, PaddedFields) else 1

    def of_one_skeleton(value: Any, name: str) -> Tensor:
        return _with_three_columns(as_tensor(value, name), count)

    def of_any_skeleton(value: Any, name: str, row_axes: int = row_axes) -> Tensor:
        if isinstance(value, list | tuple) and value and row_axes:  # of different lengths, perhaps
            parts = [of_any_skeleton(part, name, row_axes - 1) for part in value]
            if len({part.shape for part in parts}) == 1:
                return torch.stack(parts)
        points = as_tensor(value, name)
        if points.ndim == row_axes + 1 and points.shape[-1] % 3 == 0:  # COCO's flat rows
            points = points.unflatten(-1, (points.shape[-1] // 3, 3))
        if points.ndim != row_axes + 2:
            return points  # to be refused for its shape
        points = _with_three_columns(points, points.shape[-2])
        return _filled_up(fields.as_coordinates(points), count)

    prepare = of_any_skeleton if isinstance(options.keypoint_sigmas, dict) else of_one_skeleton
    return fields.column("keypoints", fields.as_coordinates, (count, 3), prepare)


def _with_three_columns(points: Tensor, count: int) -> Tensor:
    """`(..., count, 3)` from COCO's flat rows, or from points without a third column."""
    if points.shape[-2:] == (count, 2):
        return torch.cat([points, torch.ones_like(points[..., :1])], -1)
    if points.shape[-2:] != (count, 3) and points.shape[-1:] == (3 * count,):
        return points.unflatten(-1, (count, 3))
    return points


def _filled_up(points: Tensor, count: int) -> Tensor:
    if points.shape[-1] != 3 or points.shape[-2] >= count:
        return points
    filler = beside(points, np.array(NO_POINT, np.float32))
    return torch.cat([points, filler.expand(*points.shape[:-2], count - points.shape[-2], 3)], -2)
