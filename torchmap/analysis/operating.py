"""Precision, recall and F1 at a confidence, and along all confidences."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from torchmap.analysis.positives import (
    Positives,
    class_index,
    class_of_rows,
    confident,
    positives_at,
    ratio,
)
from torchmap.arrays.backend import argsort, offsets, to_numpy
from torchmap.arrays.primitives import descending, keep
from torchmap.errors import InputError
from torchmap.results.evaluation import Evaluation
from torchmap.results.tables import Table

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
    result: Evaluation,
    confidence: float | Mapping[Any, Any] | None = None,
    iou: float | None = None,
) -> OperatingPoint:
    """What a deployment gets that keeps the scores of `confidence` or more; by default, all.

    `confidence` may also be the table of `confidence_for`, or a dict by label or class name.
    """
    positives = positives_at(result, iou)
    classes = class_of_rows(result)
    if isinstance(confidence, Mapping):
        own = _thresholds(result, confidence).astype(positives.scores.dtype)
        kept, confidence = positives.scores >= own[classes], None
    else:
        kept = confident(positives.scores, confidence)
    tp, fp = (
        np.bincount(keep(classes, flags & kept), minlength=len(result.labels))
        for flags in (positives.true, positives.false)
    )
    targets = result.target_counts
    table = Table(label=result.labels, name=result.class_names, **rates(tp, fp, targets))
    total = {key: value.item() for key, value in rates(tp.sum(), fp.sum(), targets.sum()).items()}
    return OperatingPoint(confidence, positives.iou, **total, per_class=table)


def pr_curve(result: Evaluation, label: int | str | None = None, iou: float | None = None) -> Table:
    """A row for each confidence that changes a count, from the highest down.

    `label` is a class's label or name. Without it, all classes are ranked together.
    """
    return curve_of(
        result, positives_at(result, iou), None if label is None else class_index(result, label)
    )


def _thresholds(result: Evaluation, given: Mapping[Any, Any]) -> np.ndarray:
    pairs = (
        zip(given["label"].tolist(), given["confidence"])
        if isinstance(given, Table)
        else given.items()
    )
    known = set(result.labels.tolist())
    own = {
        class_index(result, k): v for k, v in pairs if k in known or not isinstance(given, Table)
    }
    if lacking := [name for index, name in enumerate(result.class_names) if index not in own]:
        raise InputError(
            f"There is no confidence for the class {lacking[0]!r}. Give each class one."
        )
    return np.array([own[index] for index in range(len(own))], np.float64)


def curve_of(result: Evaluation, positives: Positives, index: int | None) -> Table:
    """`pr_curve` for the class at this place, or for all."""
    rows, targets = ranked_rows(result, positives, index)
    rows = keep(rows, (positives.true | positives.false)[rows])
    scores, tp = positives.scores[rows], positives.true[rows].cumsum()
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
    positives, detections = positives_at(result, iou), result.ranking.outcomes.detections
    rows = (
        to_numpy(result.ranking.order)
        if label is None
        else ranked_rows(result, positives, class_index(result, label))[0]
    )
    classes, image = class_of_rows(result)[rows], to_numpy(detections.image_of_row())[rows]
    first = np.searchsorted(classes, classes)
    tp, fp = (
        sums[1:] - sums[first]
        for sums in (offsets(positives.true[rows]), offsets(positives.false[rows]))
    )
    return Table(
        label=result.labels[classes],
        name=np.array(result.class_names, object)[classes],
        image_id=np.array(result.image_ids, object)[image],
        index=rows - detections.starts()[image],
        score=positives.scores[rows],
        outcome=np.array(OUTCOMES, object)[positives.true[rows] + 2 * positives.false[rows]],
        **rates(tp, fp, result.target_counts[classes]),
    )


def ranked_rows(
    result: Evaluation, positives: Positives, index: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The detections of a class or of all, from the highest score down, and their targets."""
    if index is None:
        return argsort(descending(positives.scores)), result.target_counts.sum()
    starts = result.ranking.starts
    rows = result.ranking.order[starts[index] : starts[index + 1]]
    return to_numpy(rows), result.target_counts[index]
