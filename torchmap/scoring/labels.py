"""Tell from the detections that lie on targets whether the two sides number their classes alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from torchmap.arrays.backend import CPU, argsort, nonzero, quietly, take
from torchmap.arrays.primitives import descending, is_first, keep
from torchmap.engine.pairs import Searched, TooManyEdges, find_edges
from torchmap.errors import InputError
from torchmap.geometry import shapes_of
from torchmap.options import Options
from torchmap.scoring.diagnosis import CONVINCING
from torchmap.scoring.signs import Range, Signs
from torchmap.structures import Batch

_SAMPLE = 20_000  # rows of each side that are looked at
_ON_TARGET = 0.7  # overlap


class LabelPairs(NamedTuple):
    """The labels of some detections, and of the targets that they lie on."""

    predicted: np.ndarray
    actual: np.ndarray
    possible: int  # about how many a perfect model would have

    @classmethod
    def joined(cls, parts: Sequence[LabelPairs]) -> LabelPairs:
        predicted, actual, possible = zip(*parts)
        return cls(np.concatenate(predicted), np.concatenate(actual), sum(possible))


class Numbering(NamedTuple):
    """What is known of the classes, without a look at the boxes.

    Attributes:
        classes: The labels that have a name, or a category in the ground truth's file.
        predicted: The labels that were predicted, if there is such a file.
        is_in_doubt: Whether these facts are worth a look at the boxes.
    """

    target_labels: Range
    classes: Sequence[int] = ()
    predicted: Sequence[int] = ()
    remedy: str = "Number both alike, with or without a background class."
    is_in_doubt: bool = True

    @classmethod
    def of(
        cls, signs: Signs, labels: Sequence[int], categories: Sequence[int], options: Options
    ) -> Numbering:
        """For tensors. If every label is off, the class at one end is never predicted."""
        predicted, actual = signs.predicted_labels, signs.target_labels
        has_strays = bool(categories) and not set(labels) <= set(categories)
        lacks_an_end = predicted.low > actual.low or predicted.high < actual.high
        is_in_doubt = has_strays or (lacks_an_end and signs.counts["targets"] >= CONVINCING)
        numbering = cls(actual, list(options.class_names))
        if categories:
            remedy = "Predict its category ids, or give the metric `category_ids` for the labels."
            numbering = cls(actual, categories, labels, remedy)
        return numbering._replace(is_in_doubt=is_in_doubt and not options.micro)


def sampled_images(detection_counts: np.ndarray) -> np.ndarray:
    """Images from all over the data, with about `_SAMPLE` detections."""
    return np.arange(0, len(detection_counts), detection_counts.sum() // _SAMPLE + 1)


@quietly
def labels_on_targets(batch: Batch, options: Options) -> LabelPairs:
    """For the targets of a sample of the images, the best-scored detection of any class on each."""
    sample = batch.of_images(sampled_images(batch.detections.counts)).for_engine(CPU)
    detections, targets, sides = sample.detections, sample.targets, []
    for objects in (detections, targets):
        shapes = shapes_of(objects, sample, options.iou_types[0], options)
        rows = nonzero(~shapes.malformed)[:_SAMPLE]
        sides.append(Searched(shapes, rows, take(objects.image_of_row(), rows)))
    try:
        edges = find_edges(sides[0], sides[1], None, _ON_TARGET)
    except TooManyEdges:  # in such a pile, no detection speaks for any one target
        return LabelPairs(targets.labels[:0], targets.labels[:0], 0)
    detection, target = take(sides[0].rows, edges.detection), take(sides[1].rows, edges.target)
    order = argsort(target, descending(take(detections.scores, detection)))
    best = keep(order, is_first(take(target, order)))
    return LabelPairs(
        take(detections.labels, take(detection, best)),
        take(targets.labels, take(target, best)),
        min(len(side.rows) for side in sides),
    )


def judge_labels(pairs: LabelPairs, numbering: Numbering) -> str | None:
    """A note if another numbering of the predictions explains most pairs.

    A weak model may do that by calling everything one class. So it takes several classes, or one
    that no target has. It is an error only if the labels' form says the same: some are no category,
    and under that numbering all are.
    """
    right, remedy = int((pairs.predicted == pairs.actual).sum()), numbering.remedy
    for meaning, meant in _mistakes(numbering.classes):
        explained = pairs.predicted[meant(pairs.predicted) == pairs.actual]
        if len(explained) < max(2 / 3 * len(pairs.actual), 3 * right, 2):
            continue
        message = (
            f"The predicted labels seem to be {meaning}: that is so for {len(explained):,} of "
            f"{len(pairs.actual):,} detections that lie on a target."
        )
        labels = np.array(numbering.predicted, np.int64)
        strays = np.setdiff1d(labels, numbering.classes)
        if len(strays) and np.isin(meant(labels), numbering.classes).all():
            raise InputError(f"{message} The ground truth has no class {strays[0]}. {remedy}")
        first, last, known = explained.min(), explained.max(), numbering.target_labels
        if len(explained) >= CONVINCING and not known.low <= first == last <= known.high:
            return f"{message} {remedy}"
    return None


def _mistakes(classes: Sequence[int]) -> Iterator[tuple[str, Callable[[np.ndarray], np.ndarray]]]:
    """Each usual mistake, with the labels that were meant."""
    known = np.array([*sorted(label for label in classes if label >= 0), -1], np.int64)

    def by_index(index: np.ndarray) -> np.ndarray:
        return known[index.clip(-1, len(known) - 1)]

    yield "class indices from 0, while the targets have other ids", by_index
    yield "1 above the targets'", lambda labels: labels - 1
    yield "1 below the targets'", lambda labels: labels + 1
    yield "class indices from 1, while the targets have other ids", lambda k: by_index(k - 1)
