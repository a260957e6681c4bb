"""Write detections and ground truth as COCO JSON."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import msgspec
import numpy as np

from torchmap.arrays.backend import to_numpy
from torchmap.engine.roles import stated_area
from torchmap.errors import InputError, warn
from torchmap.geometry import KINDS, scored_fields, shapes_of
from torchmap.geometry.boxes import convert_boxes
from torchmap.geometry.skeletons import lengths_of
from torchmap.results.evaluation import Evaluation
from torchmap.results.writing import write_whole
from torchmap.structures import CLASS_LISTS, Objects


class Scorer(Protocol):
    """A `MeanAveragePrecision`."""

    sync_on_compute: bool
    process_group: Any

    def evaluate(self, gather_inputs: bool = False) -> Evaluation: ...


_INFO = {"description": "Targets written by torchmap.io.write_coco"}


def write_coco(
    source: Scorer | Evaluation,
    path: str | PathLike[str],
    *,
    ground_truth: str | PathLike[str] | None = None,
    category_ids: Sequence[int] | Mapping[int, int] | None = None,
) -> None:
    """Write the boxes and keypoints that were scored as a list of COCO results.

    Given a metric under several ranks, all must call this, and the first writes every image.

    Args:
        path: Where to write the results.
        ground_truth: A second *output*: where to write the targets, as a COCO data set. It is never
            read, and neither output replaces an annotation file that this function did not write.
        category_ids: The category id of each label, where the two differ.
    """
    if not isinstance(source, Evaluation):
        from torchmap.scoring.ranks import is_first_rank  # files need no torch

        writes = not source.sync_on_compute or is_first_rank(source.process_group)
        source = source.evaluate(gather_inputs=True)
        if not writes:
            return
    result = source
    for output in (path, ground_truth):
        _spare_annotations(output, may_be_results=output is path)
    detections = result.inputs.detections
    is_plain = detections.boxes is None or detections.boxes.shape[1] == 4
    if not is_plain or scored_fields(result.options) == {"masks"}:
        raise InputError(
            "Only upright boxes and keypoints can be written: masks are not kept, and COCO has no "
            "rotated or 3D boxes."
        )
    if result.normalized:
        raise InputError("The boxes are normalized, but COCO's are in pixels. Scale them first.")
    if ground_truth is None and not result.has_ids:
        warn("The targets have no unique 'image_id', so the results number the images from 0.")

    id_of = cache(partial(_category_id, category_ids))
    files: list[tuple[Any, Any]] = [
        (path, _rows(result, detections, id_of, score=detections.scores))
    ]
    if ground_truth is not None:
        files.append((ground_truth, _dataset(result, id_of)))
    write_whole(*((location, msgspec.json.encode(content)) for location, content in files))


def _spare_annotations(path: str | PathLike[str] | None, may_be_results: bool) -> None:
    if path is None or not Path(path).is_file():
        return
    with open(path, "rb") as file:
        start = file.read(1024).removeprefix(codecs.BOM_UTF8).lstrip()
    is_ours = start.startswith(msgspec.json.encode({"info": _INFO})[:-1])
    if start and not is_ours and (start.startswith(b"{") or not may_be_results):
        raise InputError(
            f"{path} exists, and write_coco did not write it as ground truth. Both `path` and "
            "`ground_truth` are outputs, so it would be lost. Choose another name, or leave "
            "`ground_truth` out to write the results alone."
        )


def _category_id(ids: Sequence[int] | Mapping[int, int] | None, label: int) -> int:
    if ids is None:
        return label
    if label not in (ids if isinstance(ids, Mapping) else range(len(ids))):
        raise InputError(f"category_ids has no entry for the label {label}.")
    return int(ids[label])


def _rows(
    result: Evaluation, side: Objects, id_of: Callable[[int], int], **more: Any
) -> list[dict[str, Any]]:
    columns = {
        "image_id": [result.image_ids[image] for image in side.image_of_row().tolist()],
        "category_id": list(map(id_of, side.labels.tolist())),
    }
    # JSON has no NaN. As zeros, malformed predictions remain false positives.
    if side.boxes is not None:
        boxes = to_numpy(convert_boxes(side.boxes, result.options.box_format, "xywh"))
        columns["bbox"] = np.where(np.isfinite(boxes).all(1, keepdims=True), boxes, 0).tolist()
    if side.keypoints is not None:
        points = np.nan_to_num(to_numpy(side.keypoints), posinf=0, neginf=0)
        lengths = lengths_of(to_numpy(side.labels), result.options)
        skeletons = [row[:length] for row, length in zip(points, lengths)]
        columns["keypoints"] = [row.ravel().tolist() for row in skeletons]
        columns["num_keypoints"] = [int((row[:, 2] > 0).sum()) for row in skeletons]
    columns |= {name: np.nan_to_num(to_numpy(column)).tolist() for name, column in more.items()}
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


def _dataset(result: Evaluation, id_of: Callable[[int], int]) -> dict[str, Any]:
    batch, targets, options = result.inputs, result.inputs.targets, result.options
    iou_type = next(name for name in options.iou_types if KINDS[name].field != "masks")
    area = stated_area(targets, shapes_of(targets, batch, iou_type, options))
    flags = {
        name: to_numpy(targets.flagged([name])).astype(int)
        for name in ("iscrowd", *result.rules.ignored_by)
    }
    images: list[dict[str, Any]] = [{"id": image_id} for image_id in result.image_ids]
    for name, key in CLASS_LISTS.items():
        if (lists := getattr(batch, name)) is not None:
            for image, labels in zip(images, np.split(to_numpy(lists.labels), lists.starts()[1:])):
                image[key] = list(map(id_of, labels.tolist()))
    part, categories = result.parts.get(f"{iou_type}_", result).by_class, []
    for label, name in zip(part.labels.tolist(), part.class_names):
        categories.append({"id": id_of(label), "name": name})
        if frequency := options.class_frequencies.get(label):
            categories[-1]["frequency"] = frequency[0]
    annotations = _rows(
        result, targets, id_of, id=np.arange(1, len(targets) + 1), area=area, **flags
    )
    return {"info": _INFO, "images": images, "categories": categories, "annotations": annotations}
