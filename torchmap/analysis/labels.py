"""Annotations that confident detections contradict."""

from __future__ import annotations

from functools import partial

import numpy as np

from torchmap.analysis.pairing import Pairing, for_each_block
from torchmap.analysis.places import bounds_of, box_column
from torchmap.analysis.positives import chosen_iou, confident, require_evaluation
from torchmap.arrays.backend import argsort, to_numpy
from torchmap.arrays.primitives import descending, is_first, keep
from torchmap.engine.nms import survivors
from torchmap.geometry.boxes import box_shapes
from torchmap.results.defaults import CONFIDENCE
from torchmap.results.evaluation import Evaluation
from torchmap.results.tables import Table

KINDS = ("missing", "mislabelled", "misplaced")
_NEARBY = 0.15  # overlap with a target that a detection may have been meant for
_SAME_OBJECT = 0.4  # overlap above which two detections speak of one missing object


def label_errors(
    result: Evaluation,
    count: int | None = 50,
    iou: float | None = None,
    confidence: float | None = CONFIDENCE,
) -> Table:
    """The `count` likeliest errors in the annotations, for a person to check; with `None`, all.

    Each comes from a false positive that scores `confidence` or more. It suggests that a target is
    *mislabelled* if it lies on one of another class, *misplaced* if it lies near one of its own,
    and else that one is *missing*. `suspicion` is its `score`, less that of any detection that
    confirms the target as it is.

    `box` and `name` are the annotation's, or for a missing one the detection's. Boxes are xyxy
    bounds. `index` and `target` are the places of the two in their image, as in `matches`.
    """
    require_evaluation(result)
    result = result.by_class
    threshold = chosen_iou(result, iou)
    blocks = for_each_block(result, threshold, partial(_suspects, result, confidence))
    found = Table({key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]})
    found = found.where(np.argsort(-found["suspicion"], kind="stable")[:count])
    names, digits = result.class_names, 4 if result.normalized else 1
    table = Table(
        kind=[KINDS[kind] for kind in found["kind"]],
        image_id=[result.image_ids[image] for image in found["image"]],
        suspicion=found["suspicion"],
        name=[names[index] for index in found["name"]],
        box=box_column(found["box"], digits),
        suggested_name=[names[index] for index in found["suggested_name"]],
        suggested_box=box_column(found["suggested_box"], digits),
        **{key: found[key] for key in ("score", "index", "target")},
    )
    if result.image_files is not None:
        table["file"] = [result.image_files[image] for image in found["image"]]
    return table


def _suspects(result: Evaluation, confidence: float | None, pairing: Pairing) -> Table:
    iou = pairing.positives.iou
    detections, targets = pairing.block.detections, pairing.block.targets
    scores = pairing.positives.scores.astype(np.float64)
    if not 0 <= scores.min(initial=0) <= scores.max(initial=0) <= 1:
        scores = (1 + np.tanh(scores / 2)) / 2  # logits
    support = np.zeros(len(targets))
    support[pairing.its_target] = scores[pairing.true_row]

    # A detection on or near a target speaks about that target, as far as nothing confirms it.
    false = pairing.positives.false & ~to_numpy(pairing.shapes[0].malformed)
    false &= confident(pairing.positives.scores, confidence)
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

    boxes, target_boxes = (bounds_of(side, pairing.block, result) for side in (detections, targets))
    image, alone = to_numpy(detections.image_of_row()), np.flatnonzero(missing > 0)
    shapes = box_shapes(boxes[alone], "xyzxyz" if boxes.shape[1] == 6 else "xyxy")
    alone = keep(alone, survivors(shapes, missing[alone], image[alone], _SAME_OBJECT))
    rows, target = np.append(alone, detection[best]), target[best]
    place = target - targets.starts()[image[detection[best]]]
    return Table(
        kind=np.append(alone * 0, 1 + same[best]),
        image=pairing.first_image + image[rows],
        suspicion=np.append(missing[alone], claim[best]),
        name=np.append(pairing.predicted[alone], pairing.actual[target]),
        box=np.vstack([boxes[alone], target_boxes[target]]),
        suggested_name=pairing.predicted[rows],
        suggested_box=boxes[rows],
        score=pairing.positives.scores[rows],
        index=rows - detections.starts()[image[rows]],
        target=np.append(np.full(len(alone), -1), place),
    )
