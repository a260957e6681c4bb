"""Rows that are columns already, a saved run's or tensors', as if a file had held them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from torchmap.errors import InputError
from torchmap.geometry import scored_fields
from torchmap.geometry.boxes import convert_boxes, format_of, upright_bounds
from torchmap.inputs.masks import ImageMasks
from torchmap.inputs.sides import Side
from torchmap.io.annotations import Annotations, Category, Image
from torchmap.io.files import stem_of
from torchmap.options import Options
from torchmap.protocols import FLAGS
from torchmap.structures import ImageId


class _HeldShapes(NamedTuple):
    points: np.ndarray | None
    by_image: Sequence[ImageMasks] | None

    def keypoints(
        self, side: Annotations, rows: np.ndarray, count: int, lengths: Sequence[int]
    ) -> np.ndarray:
        if self.points is None or self.points.shape[1] != count:
            raise InputError(f"{side.source} holds no skeletons of {count} keypoints.")
        return self.points[rows].astype(np.float64)

    def masks(
        self, side: Annotations, rows: np.ndarray, starts: np.ndarray, images: Sequence[Image]
    ) -> list[ImageMasks]:
        if self.by_image is None:
            raise InputError(
                f"{side.source} keeps no masks, only their overlaps with its own targets. Score "
                "the masks' file again, or the boxes with `iou_type='bbox'`."
            )
        nothing = ImageMasks(side.source, None, [])
        return [
            self.by_image[side.image[rows[start]]] if stop > start else nothing
            for start, stop in pairwise(starts.tolist())
        ]


def annotations_of(
    source: str,
    side: Side,
    ids: Sequence[ImageId],
    options: Options,
    files: Sequence[str | None] | None = None,
    normalized: bool = False,
) -> Annotations:
    """`side` is in NumPy, with integer labels. They become the categories' ids."""
    objects, lists, names = side.objects, side.class_lists, options.class_names
    listed = [label for table in lists.values() for label in table.labels.tolist()]
    labels = np.unique(np.array([*objects.labels.tolist(), *listed, *names], np.int64))
    by_image: Mapping[str, list[list[int]]] = {
        name: [image.labels.tolist() for image in table.by_image()] for name, table in lists.items()
    }
    images = [
        Image(image_id, file, file and stem_of(file), **{k: v[i] for k, v in by_image.items()})  # type: ignore[arg-type]
        for i, (image_id, file) in enumerate(zip(ids, files or [None] * len(ids)))
    ]
    boxes, box_format, corners = objects.boxes, options.box_format, None
    if boxes is None:
        boxes, box_format = np.full((len(objects), 4), np.nan), "xyxy"
    elif boxes.shape[1] > 4:
        corners = convert_boxes(boxes, format_of(boxes, box_format), "xyxyxyxy")
        boxes, box_format = upright_bounds(corners, "xyxyxyxy"), "xyxy"
    if "boxes" in scored_fields(options):  # a file has NaN for no box, and infinity for a NaN
        boxes = np.where(np.isnan(boxes), np.inf, boxes)
    return Annotations(
        source,
        images,
        [Category(label, names.get(label)) for label in labels.tolist()],
        objects.image_of_row(),
        labels.searchsorted(objects.labels),
        boxes.astype(np.float64),
        box_format,
        {k: v for k, v in objects.columns().items() if k in ("scores", "area", *FLAGS)},
        normalized=normalized,
        lists_images=True,
        has_own_ids=True,
        corners=corners,
        shapes=_HeldShapes(objects.keypoints, side.masks),
    )
