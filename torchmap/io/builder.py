"""Collect a file's objects one by one, for the formats that are read that way."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from torchmap.errors import InputError, warn
from torchmap.inputs.masks import ImageMasks
from torchmap.io.annotations import Annotations, Category, Image, Source, factorize, name_of
from torchmap.io.polygons import drawn

Polygon = Sequence[float]  # x, y, x, y, ...


class Outlines(NamedTuple):
    """Each row's polygons, and its `(K, 3)` keypoints, on the scale of the boxes."""

    polygons: Sequence[Sequence[Polygon]] | None
    points: np.ndarray | None = None

    def keypoints(
        self, side: Annotations, rows: np.ndarray, count: int, lengths: Sequence[int]
    ) -> np.ndarray:
        if self.points is None:
            raise InputError(f"{side.source} holds no keypoints. Check `iou_type`.")
        if self.points.shape[1] != count:
            raise InputError(
                f"{side.source} has {self.points.shape[1]} keypoints an object, and there are "
                f"{count} `keypoint_sigmas`."
            )
        return self.points[side.entry_of(rows)]

    def masks(
        self, side: Annotations, rows: np.ndarray, starts: np.ndarray, images: Sequence[Image]
    ) -> list[ImageMasks]:
        if self.polygons is None:
            raise InputError(f"{side.source} holds no polygons. Check `iou_type`.")
        entries, result = side.entry_of(rows).tolist(), []
        for image, (start, stop) in zip(images, pairwise(starts.tolist())):
            name = f"{side.source}, image {name_of(image)!r}"
            scale = image.size if side.normalized and image.size else (1, 1)
            masks = [
                drawn([(np.reshape(p, (-1, 2)) * scale).ravel().tolist() for p in row], image, name)
                for row in map(self.polygons.__getitem__, entries[start:stop])
            ]
            result.append(ImageMasks(name, masks[0][0] if masks else None, [m[1] for m in masks]))
        return result


def rectangle(left: float, top: float, right: float, bottom: float) -> list[float]:
    return [left, top, right, top, right, bottom, left, bottom]


def ellipse(x: float, y: float, half_width: float, half_height: float) -> list[float]:
    turn = np.linspace(0, 2 * math.pi, 64, endpoint=False)
    return (
        np.stack([x + half_width * np.cos(turn), y + half_height * np.sin(turn)], 1)
        .ravel()
        .tolist()
    )


def turned(polygon: Polygon, radians: float) -> list[float]:
    """Clockwise on the screen, about the mean of its points."""
    points = np.reshape(polygon, (-1, 2))
    cos, sin, centre = math.cos(radians), math.sin(radians), points.mean(0)
    return ((points - centre) @ [[cos, sin], [-sin, cos]] + centre).ravel().tolist()


def numbers_in(texts: Sequence[Any], where: str) -> list[float]:
    try:
        if all(map(math.isfinite, values := list(map(float, texts)))):
            return values
    except (TypeError, ValueError):
        pass
    raise InputError(f"{where}: expected numbers such as 12.5; got {list(texts)!r:.80}.")


class Builder:
    """Objects go to the image that was added last, unless they name another."""

    def __init__(self, source: Source) -> None:
        self.source, self.images = source, list[Image]()
        self.skipped: Counter[str] = Counter()  # by kind of shape
        self._rows: list[tuple[int, Category, Sequence[Polygon], float]] = []

    def add(
        self, category: Category, polygons: Sequence[Polygon], value: float = 0, image: int = -1
    ) -> None:
        """`value` is a detection's score, or whether a target is difficult."""
        self._rows.append((image % len(self.images), category, polygons, value))

    def build(self, outlined: bool, oriented: bool, lists_images: bool = False) -> Annotations:
        """`outlined` says that the polygons are masks; `oriented`, that those of four points are
        rotated boxes. The others then count with their upright bounds."""
        if self.skipped:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in self.skipped.items())
            warn(f"{self.source.path}: shapes without a region to score are left out: {kinds}.")
        image, classes, polygons, values = zip(*self._rows) if self._rows else ((),) * 4
        categories, category = factorize(classes)
        points = [[value for polygon in row for value in polygon] for row in polygons]
        boxes = [(min(p[::2]), min(p[1::2]), max(p[::2]), max(p[1::2])) for p in points]
        column = np.array(values, np.float64)
        corners = (p if len(p) == 8 else rectangle(*box) for p, box in zip(points, boxes))
        return Annotations(
            str(self.source.path),
            self.images,
            categories,
            np.array(image, np.int64),
            category,
            np.array(boxes, np.float64).reshape(-1, 4),
            "xyxy",
            {"scores": column} if self.source.scored else {"difficult": column > 0},
            corners=np.array(list(corners), np.float64).reshape(-1, 8) if oriented else None,
            shapes=Outlines(polygons) if outlined else None,
            lists_images=lists_images,
        )
