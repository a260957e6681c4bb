"""What each detection counts as at one IoU threshold, read from the compact outcomes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from torchmap.arrays.backend import Array, offsets, to_numpy
from torchmap.arrays.primitives import distinct
from torchmap.engine.curves import Curves
from torchmap.engine.lanes import lanes_of
from torchmap.errors import InputError, fractions
from torchmap.options import Options
from torchmap.protocols import Protocol
from torchmap.results.evaluation import Evaluation
from torchmap.structures import Outcomes


@dataclass(frozen=True)
class Positives:
    """Which detections are true and which are false positives. One that is neither is ignored."""

    iou: float
    scores: np.ndarray
    true: np.ndarray
    false: np.ndarray


def require_evaluation(*results: Evaluation) -> None:
    for result in results:
        if not isinstance(result, Evaluation):
            raise TypeError(
                "Expected an Evaluation, as from evaluate(), metric.evaluate() or the callback's "
                f".evaluation, and not the dict of compute(); got a {type(result).__name__}."
            )


def chosen_iou(result: Evaluation, iou: float | None) -> float:
    """The threshold that `iou` stands for: the result's own, where it has one that close."""
    rules = result.rules
    (wanted,) = fractions("iou", [0.5 if iou is None else iou])
    if (index := rules.threshold_index(wanted)) is not None:
        return rules.iou_thresholds[index]
    return min(rules.iou_thresholds) if iou is None else wanted


def options_at(result: Evaluation, ious: Sequence[float]) -> Options:
    """The result's options with these thresholds, all sizes together, and its largest cap."""
    caps = result.rules.max_detections[-1:]
    rules = replace(result.rules, iou_thresholds=tuple(ious), area_ranges=(), max_detections=caps)
    return replace(result.options, rules=rules)


def having(result: Evaluation, ious: Sequence[float]) -> Evaluation:
    """`result` if it has these thresholds; otherwise the engine matches its inputs at them."""
    if all(result.rules.threshold_index(iou) is not None for iou in ious):
        return result
    return result.matched_again(options_at(result, ious))


def positives_at(result: Evaluation, iou: float | None) -> Positives:
    iou = chosen_iou(result, iou)
    result = having(result, [iou])
    return read_positives(result.ranking.outcomes, result.rules, iou)


def lane_of(rules: Protocol, iou: float) -> tuple[int, int]:
    """The word and the bit of this threshold, for all sizes."""
    return divmod(rules.threshold_index(iou) or 0, lanes_of(rules).width)


def read_positives(outcomes: Outcomes, rules: Protocol, iou: float) -> Positives:
    word, bit = lane_of(rules, iou)
    detections, matches = outcomes.detections, outcomes.matches
    rows = np.flatnonzero(to_numpy(detections.matched))
    true_rows, ignored_rows = (
        rows[to_numpy((bits[:, -1, word] & (1 << bit)) != 0)]
        for bits in (matches.true_positive, matches.ignored)
    )
    true, false = np.zeros(len(detections), bool), to_numpy((detections.counted & 1) != 0)
    true[true_rows], false[true_rows], false[ignored_rows] = True, False, False
    return Positives(iou, to_numpy(detections.scores), true, false)


def confident(scores: np.ndarray, confidence: float | None) -> np.ndarray:
    """Whether each score is at least `confidence`, compared in the scores' own precision."""
    if confidence is not None and math.isnan(confidence):
        raise InputError("confidence must be a number; got NaN.")
    with np.errstate(over="ignore"):
        return scores >= (-math.inf if confidence is None else float(confidence))


def class_index(result: Evaluation, label: int | str) -> int:
    """The place of a class among `result.labels`, given its label or its name."""
    if label not in (choices := _known_as(result, label)):
        raise no_such_class(result, label)
    return choices.index(label)


def no_such_class(result: Evaluation, label: int | str) -> InputError:
    choices = _known_as(result, label)
    return InputError(f"There is no class {label!r}. The classes begin {choices[:8]}.")


def _known_as(result: Evaluation, like: int | str) -> list[int | str]:
    return list(result.class_names) if isinstance(like, str) else result.labels.tolist()


def of_class(result: Evaluation, label: int | str | None) -> tuple[Evaluation, int | None]:
    """The evaluation in which to look at one class or at all, and the place of that class."""
    require_evaluation(result)
    if label is None:
        return result, None
    return result.by_class, class_index(result.by_class, label)


def required_targets(result: Evaluation) -> np.ndarray:
    """Whether each target has to be found."""
    return to_numpy((result.ranking.outcomes.targets.counted & 1) != 0)


def holders_of_classes(result: Evaluation) -> np.ndarray:
    """For each class, the number of images in which a target of it has to be found."""
    ranking, classes = result.ranking, len(result.labels)
    cell = to_numpy(ranking.outcomes.targets.image_of_row() * classes + ranking.target_class)
    return np.bincount(distinct(cell[required_targets(result)]) % classes, minlength=classes)


def class_of_rows(result: Evaluation) -> np.ndarray:
    """Each detection's place among `result.labels`."""
    return to_numpy(result.ranking.class_of_row)


def curves_of(
    true: np.ndarray, false: np.ndarray, starts: np.ndarray, targets: np.ndarray
) -> Curves:
    """A curve for each run of ranked detections, given where the runs start and their targets."""
    point, before = np.flatnonzero(true), offsets(false, "int32")
    first_point = point.searchsorted(starts)
    false_positives = before[point] - before[starts[:-1]].repeat(np.diff(first_point))
    return Curves(1, targets[None], first_point, false_positives, point)


def ratio(part: Array, whole: Array) -> np.ndarray:
    """NaN where there is nothing to divide by."""
    with np.errstate(invalid="ignore"):
        return np.true_divide(part, whole)
