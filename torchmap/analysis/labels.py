"""Annotations that confident detections contradict."""

from __future__ import annotations

from typing import Any

import numpy as np

from torchmap.analysis.pairing import Pairing, for_each_block
from torchmap.analysis.positives import chosen_iou
from torchmap.arrays.backend import argsort, to_numpy
from torchmap.arrays.primitives import descending, is_first, keep
from torchmap.engine.nms import survivors
from torchmap.geometry.boxes import box_shapes, convert_boxes, format_of
from torchmap.results.evaluation import Evaluation
from torchmap.results.tables import Table
from torchmap.structures import Objects

KINDS = ("missing", "mislabelled", "misplaced")
_NEARBY = 0.15  # overlap with a target that a detection may have been meant for


def label_errors(result: Evaluation, count: int | None = 50, iou: float | None = None) -> Table:
    """The `count` likeliest errors in the annotations, for a person to check; with `None`, all.

    Each comes from a false positive. It suggests that a target is *mislabelled* if it lies on one
    of another class, *misplaced* if it lies near one of its own, and else that one is *missing*.
    `suspicion` is its score, less that of any detection that confirms the target as it is.

    `box` and `name` are the annotation's, or for a missing one the detection's. Boxes are xyxy.
    """
    result = result.by_class
    threshold, box_format = chosen_iou(result, iou), result.options.box_format
    blocks = for_each_block(
        result, threshold, lambda p: (_suspects(p, threshold, box_format), len(p.block))
    )
    first_images = np.cumsum([0, *(images for _, images in blocks)])
    for (block, _), first in zip(blocks, first_images):
        block["image"] += first
    found = {key: np.concatenate([block[key] for block, _ in blocks]) for key in blocks[0][0]}
    order, names = np.argsort(-found["suspicion"], kind="stable")[:count], result.class_names
    found = {key: column[order] for key, column in found.items()}
    table = Table(
        kind=[KINDS[kind] for kind in found["kind"]],
        image_id=[result.image_ids[image] for image in found["image"]],
        suspicion=found["suspicion"],
        name=[names[index] for index in found["name"]],
        box=list(map(tuple, found["box"].round(_digits(result.normalized)).tolist())),
        suggested_name=[names[index] for index in found["suggested_name"]],
        suggested_box=list(
            map(tuple, found["suggested_box"].round(_digits(result.normalized)).tolist())
        ),
    )
    if result.image_files is not None:
        table["file"] = [result.image_files[image] for image in found["image"]]
    return table


def _digits(normalized: bool) -> int:
    return 4 if normalized else 1


def _suspects(pairing: Pairing, iou: float, box_format: str) -> dict[str, Any]:
    detections, targets = pairing.block.detections, pairing.block.targets
    scores = pairing.positives.scores.astype(np.float64)
    if not 0 <= scores.min(initial=0) <= scores.max(initial=0) <= 1:
        scores = (1 + np.tanh(scores / 2)) / 2  # logits
    support = np.zeros(len(targets))
    support[pairing.its_target] = scores[pairing.true_row]

    # A detection on or near a target speaks about that target, as far as nothing confirms it.
    false = pairing.positives.false & ~to_numpy(pairing.shapes[0].malformed)
    detection, target, overlap = pairing.edges_across_classes(
        false, pairing.required, min(_NEARBY, iou)
    )
    same, is_on = pairing.predicted[detection] == pairing.actual[target], overlap >= iou
    claim = (scores[detection] - support[target]) * (same != is_on)
    claim *= np.where(is_on, 1, np.minimum(overlap / (2 * _NEARBY), 1))
    # Otherwise it speaks of an object that nobody has marked, unless it is a second take of one.
    missing = scores * false
    np.minimum.at(missing, detection, scores[detection] * (1 - overlap) * ~is_on)
    best = argsort(detection, descending(claim))
    best = keep(best, is_first(detection[best]))
    best = best[(claim[best] > 0) & (claim[best] >= missing[detection[best]])]
    missing[detection[best]] = 0
    best = best[argsort(target[best], descending(claim[best]))]
    best = keep(best, is_first(target[best]))

    boxes, image = _upright(detections, box_format), to_numpy(detections.image_of_row())
    alone = np.flatnonzero(missing > 0)
    alone = keep(
        alone, survivors(box_shapes(boxes[alone], "xyxy"), missing[alone], image[alone], 0.4)
    )
    rows = np.concatenate([alone, detection[best]])
    return {
        "kind": np.concatenate([alone * 0, 1 + same[best]]),
        "image": image[rows],
        "suspicion": np.concatenate([missing[alone], claim[best]]),
        "name": np.concatenate([pairing.predicted[alone], pairing.actual[target[best]]]),
        "box": np.concatenate([boxes[alone], _upright(targets, box_format)[target[best]]]),
        "suggested_name": pairing.predicted[rows],
        "suggested_box": boxes[rows],
    }


def _upright(objects: Objects, box_format: str) -> np.ndarray:
    """xyxy bounds, or NaN for shapes without a box."""
    if objects.boxes is None:
        return np.full((len(objects), 4), np.nan)
    corners = convert_boxes(objects.boxes, format_of(objects.boxes, box_format), "xyxyxyxy")
    points = to_numpy(corners).reshape(-1, 4, 2)
    return np.hstack([points.min(1), points.max(1)])
