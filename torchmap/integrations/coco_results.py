"""Read results as `COCO.loadRes` does, which derives a missing shape from one that is there."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from torchmap.align.classes import number_of
from torchmap.align.rows import FileRows
from torchmap.geometry import KINDS
from torchmap.geometry.skeletons import NO_POINT
from torchmap.inputs.masks import runs_of
from torchmap.io.annotations import Annotations, Category, Image, id_key
from torchmap.io.builder import Outlines, rectangle
from torchmap.io.formats.coco_shapes import JsonShapes
from torchmap.io.readers import as_annotations
from torchmap.options import Options


def loaded(results: Any, targets: Annotations, options: Options) -> Annotations:
    """As in pycocotools, only ids join a COCO file's results to its images and classes."""
    found, field = as_annotations(results, scored=True), KINDS[options.iou_types[0]].field
    if not (found.has_own_ids and len(found.image)):
        return found
    if targets.has_own_ids:
        sizes = {id_key(image.id or 0): image.size for image in targets.images}
        images = [Image(i.id, size=sizes.get(id_key(i.id or 0))) for i in found.images]
        categories = [Category(category.id) for category in found.categories]
        found = replace(found, images=images, categories=categories, image_ids="ids")
        is_listed = np.array([id_key(image.id or 0) in sizes for image in images])
        if hasattr(results, "dataset") and not is_listed.all():  # only `loadRes` refuses these
            found = found.only(np.flatnonzero(is_listed[found.image]))

    lacks_box = np.isnan(found.boxes[:, 0])
    if field == "masks" and not lacks_box.any() and not _has_masks(found):
        outlines = [[rectangle(x, y, x + w, y + h)] for x, y, w, h in found.boxes.tolist()]
        return replace(found, shapes=Outlines(outlines))
    if field != "boxes" or not lacks_box.all():
        return found

    labels = np.array([number_of(category) or 0 for category in found.categories], np.int64)
    rows = FileRows.of(found, labels, found.images, np.arange(len(found.images)))
    boxes, area = np.empty((len(rows.rows), 4)), np.full(len(rows.rows), np.nan)
    if _has_masks(found):
        masks = rows.masks()
        heights = np.array([(image.size or (1, 1))[0] for image in masks]).repeat(rows.counts)
        runs = runs_of(masks)
        boxes[rows.rows], area[rows.rows] = runs.boxes(heights), runs.areas
    else:
        points = rows.keypoints(options)
        points = np.where(points[..., 2:] == NO_POINT[2], points[:, :1], points)[..., :2]
        boxes[rows.rows] = np.hstack([points.min(1), np.ptp(points, axis=1)])
    return replace(found, boxes=boxes, columns={**found.columns, "area": area})


def _has_masks(results: Annotations) -> bool:
    return isinstance(results.shapes, JsonShapes) and results.shapes.holds("segmentation")
