"""The worst images, with their true positives, false positives and misses as shapes."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from torchmap import analysis
from torchmap.analysis.pairing import for_each_block
from torchmap.analysis.positives import chosen_iou, confident
from torchmap.arrays.backend import to_numpy
from torchmap.errors import warn
from torchmap.geometry.boxes import convert_boxes, format_of
from torchmap.inputs.masks import ImageMasks, drawn_masks
from torchmap.io.annotations import some
from torchmap.io.files import stem_of
from torchmap.io.pictures import Pictures, Size, opened, shown_size
from torchmap.results.evaluation import Evaluation
from torchmap.structures import Objects

_LONGEST_SIDE = 1000
_MOST_MASKS = 100  # of each kind in one picture


def pictures(
    result: Evaluation, folder: Pictures, confidence: float | None, count: int, size: Size | None
) -> list[dict[str, Any]]:
    """`size` is what the coordinates refer to, if the user has said so."""
    shown, absent = [], []
    for row in analysis.worst_images(result, count, confidence).records():
        name = str(row.pop("file", row["image_id"]))
        if not (files := folder.named(stem_of(name))):
            absent.append(name)
            continue
        image = analysis.subset(result, [row["image_id"]])
        own_size = size or (image.image_sizes or [None])[0] or shown_size(files[0])
        with opened(files[0]) as picture:
            source = _data_url(_small_copy(picture), "JPEG")
        shapes = list(_shapes(image, confidence, own_size))
        shown.append(
            row
            | {"image_id": files[0].name, "source": source, "size": own_size, "outlines": shapes}
        )
    if absent:
        warn(f"{folder.path} has no picture named after {some(absent)}, so the report lacks them.")
    return shown


def _small_copy(picture: Any) -> Image.Image:
    picture.draft(None, (_LONGEST_SIDE, _LONGEST_SIDE))
    picture = ImageOps.exif_transpose(picture)
    if picture.mode[0] in "IF":  # more than 8 bits, which converting would cut off
        values = np.nan_to_num(np.asarray(picture, np.float32))
        low, high = np.percentile(values[::4, ::4], [0.1, 99.9])
        picture = Image.fromarray(
            ((values - low) * 255 / (high - low or 1)).clip(0, 255).astype(np.uint8)
        )
    picture = picture.convert("RGB")
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return picture


def _data_url(picture: Image.Image, kind: str) -> str:
    picture.save(buffer := io.BytesIO(), kind)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _shapes(image: Evaluation, confidence: float | None, size: Size) -> Iterator[dict[str, Any]]:
    (pairing,) = for_each_block(image, chosen_iou(image, None), lambda pairing: pairing)
    detections, targets, positives = (
        pairing.block.detections,
        pairing.block.targets,
        pairing.positives,
    )
    kept, scale = confident(positives.scores, confidence), size if image.normalized else (1, 1)
    masks = image.load_masks(image.image_ids[0]) if image.load_masks else (None, None)
    kinds = {
        "TP": (detections, masks[0], positives.true & kept),
        "FP": (detections, masks[0], positives.false & kept),
        "FN": (targets, masks[1], pairing.missed(confidence)),
    }
    for kind, (side, own_masks, flags) in kinds.items():
        for number, row in enumerate(np.flatnonzero(flags).tolist()):
            label, score = (
                int(side.labels[row]),
                f" {positives.scores[row]:.2f}" if kind != "FN" else "",
            )
            shape = _shape(image, side, row, own_masks if number < _MOST_MASKS else None, scale)
            if "points" in shape:
                yield shape | {
                    "kind": kind,
                    "text": image.options.class_names.get(label, str(label)) + score,
                }


def _shape(
    image: Evaluation, side: Objects, row: int, masks: ImageMasks | None, scale: Size
) -> dict[str, Any]:
    """Its outline as `points`, and its `mask` or its keypoints as `dots` if it has them."""
    shape: dict[str, Any] = {}
    points: np.ndarray = np.empty((0, 2))
    if masks is not None and side.entry is not None:
        (mask,) = drawn_masks(masks, [int(side.entry[row])])
        points, picture = np.argwhere(mask)[:, ::-1], Image.fromarray(mask)
        picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        shape["mask"] = _data_url(picture, "PNG")
    elif side.keypoints is not None:
        dots = to_numpy(side.keypoints[row]).astype(np.float64)
        points = np.nan_to_num(dots[dots[:, 2] > 0, :2] * scale)
        shape["dots"] = points.round(1).tolist()
    if side.boxes is not None and "mask" not in shape:
        source = format_of(side.boxes, image.options.box_format)
        corners = to_numpy(convert_boxes(side.boxes[row : row + 1], source, "xyxyxyxy"))
        return shape | {"points": (np.nan_to_num(corners[0]) * np.tile(scale, 4)).round(1).tolist()}
    if len(points):
        (left, top), (right, bottom) = points.min(0).tolist(), points.max(0).tolist()
        return shape | {"points": [left, top, right, top, right, bottom, left, bottom]}
    return shape
