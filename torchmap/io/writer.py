"""Write detections and ground truth as COCO JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import torch.distributed as dist

from torchmap.backend import to_numpy
from torchmap.distributed import is_distributed
from torchmap.engine.roles import stated_area
from torchmap.errors import InputError, warn
from torchmap.evaluation import Evaluation
from torchmap.geometry import convert_boxes, shapes_of
from torchmap.structures import Objects

if TYPE_CHECKING:
    from torchmap.metric import MeanAveragePrecision


def write_coco(
    source: MeanAveragePrecision | Evaluation,
    path: str | PathLike[str],
    *,
    ground_truth: str | PathLike[str] | None = None,
    category_ids: Sequence[int] | Mapping[int, int] | None = None,
) -> None:
    """Write the boxes and keypoints that were scored as a list of COCO results.

    Given a metric under several ranks, all must call this, and the first writes every image.

    Args:
        ground_truth: Also write the targets there, as a COCO data set.
        category_ids: The category id of each label, where the two differ.
    """
    result = source if isinstance(source, Evaluation) else source.evaluate(gather_inputs=True)
    if not isinstance(source, Evaluation) and source.sync_on_compute:
        group = source.process_group
        if is_distributed(group) and dist.get_rank(group) > 0:
            return
    found, truth = result.inputs.detections, result.inputs.targets
    if result.options.iou_types == ("segm",) or (
        found.boxes is not None and found.boxes.shape[1] > 4
    ):
        raise InputError(
            "Only upright boxes and keypoints can be written: masks are not kept, and COCO has no "
            "rotated boxes."
        )
    if ground_truth is None and not result.has_ids:
        warn("The targets have no unique 'image_id', so the results number the images from 0.")

    def category_id(label: int) -> int:
        try:
            if category_ids is None or isinstance(category_ids, Mapping) or label >= 0:
                return label if category_ids is None else int(category_ids[label])
        except LookupError:
            pass
        raise InputError(f"category_ids has no entry for the label {label}.")

    def rows(side: Objects, **more: Any) -> list[dict[str, Any]]:
        labels = side.labels.tolist()
        ids = {label: category_id(label) for label in set(labels)}
        columns = {
            "image_id": [result.image_ids[image] for image in side.image_of_row().tolist()],
            "category_id": [ids[label] for label in labels],
        }
        # JSON has no NaN. As zeros, malformed predictions remain false positives.
        if side.boxes is not None:
            boxes = to_numpy(convert_boxes(side.boxes, result.options.box_format, "xywh"))
            columns["bbox"] = np.where(np.isfinite(boxes).all(1, keepdims=True), boxes, 0).tolist()
        if side.keypoints is not None:
            points = np.nan_to_num(to_numpy(side.keypoints), posinf=0, neginf=0)
            columns["keypoints"] = points.reshape(len(points), 3 * points.shape[1]).tolist()
            more["num_keypoints"] = (points[..., 2] > 0).sum(1)
        columns |= {name: np.nan_to_num(to_numpy(column)).tolist() for name, column in more.items()}
        return [dict(zip(columns, row)) for row in zip(*columns.values())]

    files = {path: rows(found, score=found.scores)}
    if ground_truth is not None:
        iou_type = next(name for name in result.options.iou_types if name != "segm")
        area = stated_area(truth, shapes_of(truth, result.inputs, iou_type, result.options))
        flags = {
            name: to_numpy(truth.flagged([name])).astype(int)
            for name in {"iscrowd", *result.rules.ignored_by}
        }
        part = result[iou_type].by_class
        files[ground_truth] = {  # type: ignore[assignment]
            "info": {},
            "images": [{"id": image_id} for image_id in result.image_ids],
            "categories": [
                {"id": category_id(k), "name": name}
                for k, name in zip(part.classes.tolist(), part.class_names)
            ],
            "annotations": rows(truth, id=np.arange(1, len(truth) + 1), area=area, **flags),
        }
    for location, content in files.items():
        Path(location).write_bytes(msgspec.json.encode(content))
