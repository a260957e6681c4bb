"""Precision, recall and F1 at a confidence, and along all confidences."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from torchmap.analysis.verdicts import (
    Verdicts,
    class_index,
    class_of_rows,
    confident,
    ratio,
    verdicts,
)
from torchmap.backend import to_numpy
from torchmap.evaluation import Evaluation
from torchmap.primitives import argsort, descending, keep, offsets
from torchmap.tables import Table

OUTCOMES = ("ignored", "TP", "FP")


@dataclass(frozen=True)
class OperatingPoint:
    """The counts of all classes together, and a table of the same for each. NaN is undefined."""

    confidence: float | None
    iou: float
    tp: int
    fp: int
    fn: int
    precision: float
    recall: float
    f1: float
    per_class: Table = field(repr=False)


def rates(tp: np.ndarray, fp: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "tp": tp,
        "fp": fp,
        "fn": targets - tp,
        "precision": ratio(tp, tp + fp),
        "recall": ratio(tp, targets),
        "f1": ratio(2 * tp, tp + fp + targets),
    }


def operating_point(
    result: Evaluation, confidence: float | None = None, iou: float | None = None
) -> OperatingPoint:
    """What a deployment gets that keeps the scores of `confidence` or more; by default, all."""
    found = verdicts(result, iou)
    kept, classes = confident(found.scores, confidence), class_of_rows(result)
    tp, fp = (
        np.bincount(keep(classes, flags & kept), minlength=len(result.classes))
        for flags in (found.hit, found.false)
    )
    targets = result.target_counts
    table = Table(label=result.classes.numpy(), name=result.class_names, **rates(tp, fp, targets))
    total = {key: value.item() for key, value in rates(tp.sum(), fp.sum(), targets.sum()).items()}
    return OperatingPoint(confidence, found.iou, **total, per_class=table)


def pr_curve(result: Evaluation, label: int | str | None = None, iou: float | None = None) -> Table:
    """A row for each confidence that changes a count, from the highest down.

    `label` is a class's label or name. Without it, all classes are ranked together.
    """
    found = verdicts(result, iou)
    rows, targets = ranked_rows(result, found, label)
    rows = keep(rows, (found.hit | found.false)[rows])
    scores, tp = found.scores[rows], found.hit[rows].cumsum()
    last = np.flatnonzero(np.append(scores[1:] != scores[:-1], True)[: len(rows)])
    return Table(confidence=scores[last], **rates(tp[last], last + 1 - tp[last], targets))


def best_f1(
    result: Evaluation, label: int | str | None = None, iou: float | None = None
) -> OperatingPoint:
    """The operating point with the highest F1, over all classes or for the class `label`.

    With a label, the counts and rates are that class's.
    """
    curve = pr_curve(result, label, iou)
    best = float(curve["confidence"][curve["f1"].argmax()]) if len(curve["f1"]) else None
    point = operating_point(result, best, iou)
    if label is None:
        return point
    own = point.per_class.where(np.array([class_index(result, label)]))
    totals = {key: own[key].item() for key in own.keys() - {"label", "name"}}
    return OperatingPoint(best, point.iou, **totals, per_class=own)


def ranked_detections(
    result: Evaluation, label: int | str | None = None, iou: float | None = None
) -> Table:
    """Each detection's outcome, with the running counts of its class, in the order that AP uses.

    `index` is its place among the detections of its image that NMS and `score_threshold` left.
    """
    found, detections = verdicts(result, iou), result.ranking.outcomes.detections
    rows = to_numpy(result.ranking.order) if label is None else ranked_rows(result, found, label)[0]
    classes, image = class_of_rows(result)[rows], to_numpy(detections.image_of_row())[rows]
    first = np.searchsorted(classes, classes)
    tp, fp = (
        sums[1:] - sums[first] for sums in (offsets(found.hit[rows]), offsets(found.false[rows]))
    )
    return Table(
        label=result.classes.numpy()[classes],
        name=np.array(result.class_names, object)[classes],
        image_id=np.array(result.image_ids, object)[image],
        index=rows - detections.starts()[image],
        score=found.scores[rows],
        outcome=np.array(OUTCOMES, object)[found.hit[rows] + 2 * found.false[rows]],
        **rates(tp, fp, result.target_counts[classes]),
    )


def ranked_rows(
    result: Evaluation, found: Verdicts, label: int | str | None
) -> tuple[np.ndarray, np.ndarray]:
    """The detections of a class or of all, from the highest score down, and their targets."""
    if label is None:
        return argsort(descending(found.scores)), result.target_counts.sum()
    index, starts = class_index(result, label), result.ranking.starts
    rows = result.ranking.order[starts[index] : starts[index + 1]]
    return to_numpy(rows), result.target_counts[index]
