"""Precision, recall and F1 at a confidence, and along all confidences."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from torchmap.analysis.positives import (
    Positives,
    class_of_rows,
    confident,
    no_such_class,
    of_class,
    positives_at,
    ratio,
    require_evaluation,
)
from torchmap.arrays.backend import Array, argsort, to_numpy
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


def rates(tp: Array, fp: Array, targets: Array) -> dict[str, np.ndarray]:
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
    The classes are then told apart, even under `average="micro"`.
    """
    require_evaluation(result)
    if isinstance(confidence, Mapping):
        result = result.by_class
    positives, classes = positives_at(result, iou), class_of_rows(result)
    if isinstance(confidence, Mapping):
        thresholds = _thresholds(result, confidence).astype(positives.scores.dtype)
        kept, confidence = positives.scores >= thresholds[classes], None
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


def _thresholds(result: Evaluation, given: Mapping[Any, Any]) -> np.ndarray:
    """Each class's threshold. Only a table may hold other classes too, as from another data set."""
    labels, names = result.labels.tolist(), result.class_names
    if isinstance(given, Table):
        given = dict(zip(given["label"].tolist(), given["confidence"]))
    else:
        given = {np.asarray(key).item(): value for key, value in given.items()}
        if unknown := given.keys() - {*labels, *names}:
            raise no_such_class(result, min(unknown, key=str))
    thresholds = [given.get(label, given.get(name)) for label, name in zip(labels, names)]
    if None in thresholds:
        lacking = names[thresholds.index(None)]
        raise InputError(f"There is no confidence for the class {lacking!r}. Give each class one.")
    return np.array(thresholds, np.float64)


def pr_curve(result: Evaluation, label: int | str | None = None, iou: float | None = None) -> Table:
    """A row for each confidence that changes a count, from the highest down.

    `label` is a class's label or name. Without it, all classes are ranked together.
    """
    result, index = of_class(result, label)
    return curve_of(result, positives_at(result, iou), index)


def curve_of(result: Evaluation, positives: Positives, index: int | None) -> Table:
    """`pr_curve` for the class at this place, or for all."""
    rows, targets = ranked_rows(result, positives, index)
    rows = keep(rows, positives.true[rows] | positives.false[rows])
    scores, tp = positives.scores[rows], positives.true[rows].cumsum()
    last = np.flatnonzero(np.append(scores[1:] != scores[:-1], True)[: len(rows)])
    return Table(confidence=scores[last], **rates(tp[last], last + 1 - tp[last], targets))


def best_f1(
    result: Evaluation, label: int | str | None = None, iou: float | None = None
) -> OperatingPoint:
    """The operating point with the highest F1, over all classes or for the class `label`.

    With a label, the counts and rates are that class's.
    """
    result, index = of_class(result, label)
    curve = curve_of(result, positives_at(result, iou), index)
    best = float(curve["confidence"][curve["f1"].argmax()]) if len(curve["f1"]) else None
    point = operating_point(result, best, iou)
    if index is None:
        return point
    row = point.per_class.where(np.array([index]))
    totals = {key: row[key].item() for key in row.keys() - {"label", "name"}}
    return OperatingPoint(best, point.iou, **totals, per_class=row)


def ranked_rows(
    result: Evaluation, positives: Positives, index: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The detections of a class or of all, from the highest score down, and their targets."""
    if index is None:
        return argsort(descending(positives.scores)), result.target_counts.sum()
    starts = result.ranking.starts
    rows = result.ranking.order[starts[index] : starts[index + 1]]
    return to_numpy(rows), result.target_counts[index]
