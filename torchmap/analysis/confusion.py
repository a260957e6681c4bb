"""Which classes are taken for which."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from torchmap.analysis.pairing import Pairing, for_each_block
from torchmap.analysis.positives import chosen_iou, confident, require_evaluation
from torchmap.arrays.backend import argsort, to_numpy
from torchmap.arrays.primitives import descending, is_first, keep
from torchmap.engine.greedy import Offers, assign
from torchmap.engine.lanes import HIGHEST_THRESHOLD
from torchmap.results.evaluation import Evaluation
from torchmap.results.tables import Table


@dataclass(frozen=True)
class ConfusionMatrix:
    """Rows are targets and columns are predictions; the last of each is the background.

    Attributes:
        cells: `(3, n)`: the row, column and count of each cell that is not 0.
    """

    iou: float
    confidence: float | None
    names: list[str] = field(repr=False)
    cells: np.ndarray = field(repr=False)

    @cached_property
    def matrix(self) -> np.ndarray:
        return self._pooled(np.arange(len(self.names)), len(self.names))

    def condensed(self, most: int) -> tuple[list[str], np.ndarray]:
        """Names and matrix with up to `most` classes, and the rest pooled as one.

        They are the classes with the most targets, or that targets are most often taken for.
        """
        row, column, count = self.cells
        size, background = len(self.names), len(self.names) - 1
        mistaken = count * (row != column) * (row != background)
        weight = (np.bincount(row, count, size) + np.bincount(column, mistaken, size))[:-1]
        shown = np.argsort(-weight, kind="stable")[: min(most, np.count_nonzero(weight))]
        names = [self.names[k] for k in shown]
        if not np.isin(self.cells[:2], [*shown, background]).all():
            names.append("all others")
        place = np.full(size, len(shown))
        place[shown] = np.arange(len(shown))
        is_other = place == len(shown)
        is_other[background] = False
        mixed_up = int(mistaken[is_other[row] & is_other[column]].sum())  # they are no hits
        names += ["another of them"] * bool(mixed_up) + [self.names[background]]
        place[background] = len(names) - 1
        matrix = self._pooled(place, len(names))
        if mixed_up:
            matrix[len(shown), len(shown) : len(shown) + 2] += -mixed_up, mixed_up
        return names, matrix

    def mistakes(self) -> Table:
        """The rows of `table()` in which one class is taken for another."""
        row, column, _ = self.cells
        is_mistake = (row != column) & (np.maximum(row, column) < len(self.names) - 1)
        return replace(self, cells=self.cells[:, is_mistake]).table()

    def _pooled(self, place: np.ndarray, size: int) -> np.ndarray:
        matrix = np.zeros((size, size), np.int64)
        np.add.at(matrix, tuple(place[self.cells[:2]]), self.cells[2])
        return matrix

    def table(self) -> Table:
        """The cells that are not 0, from the largest down."""
        row, column, count = self.cells[:, np.argsort(-self.cells[2], kind="stable")]
        names = np.array(self.names, object)
        return Table(target=names[row], predicted=names[column], count=count)


def confusion_matrix(
    result: Evaluation, confidence: float | None = None, iou: float | None = None
) -> ConfusionMatrix:
    """The confusion of the detections that score `confidence` or more; by default, of all.

    The diagonal holds the true positives of the AP. The false positives then take the missed
    targets of other classes, best score first, and what is left goes to the background.
    """
    require_evaluation(result)
    result = result.by_class
    threshold, background = chosen_iou(result, iou), len(result.labels)

    def count(pairing: Pairing) -> tuple[np.ndarray, np.ndarray]:
        kept = confident(pairing.positives.scores, confidence)
        false, missed = pairing.positives.false & kept, pairing.missed(confidence)
        detection, target = mistaken_pairs(pairing, false, missed, threshold)
        false[detection], missed[target] = False, False
        groups = (
            (pairing.predicted, pairing.positives.true & kept),
            (pairing.actual, missed),
            (pairing.predicted, false),
        )
        by_class = np.stack([np.bincount(keep(*group), minlength=background) for group in groups])
        return by_class, pairing.actual[target] * background + pairing.predicted[detection]

    by_class, mistakes = zip(*for_each_block(result, threshold, count))
    (true, missed, false), classes = np.sum(by_class, 0), np.arange(background)
    pairs, mistaken = np.unique(np.concatenate(mistakes), return_counts=True)
    last = np.full(background, background)
    parts = (classes, classes, true), (classes, last, missed), (last, classes, false)
    cells = np.hstack([*parts, (*np.divmod(pairs, background), mistaken)])
    cells = cells[:, cells[2] > 0]
    return ConfusionMatrix(threshold, confidence, [*result.class_names, "background"], cells)


def mistaken_pairs(
    pairing: Pairing, false: np.ndarray, missed: np.ndarray, iou: float
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of a false positive and a missed target of another class."""
    predicted, actual = pairing.predicted, pairing.actual
    edges = pairing.edges_across_classes(false, missed, min(iou, HIGHEST_THRESHOLD))
    edges = edges.take(np.flatnonzero(predicted[edges.detection] != actual[edges.target]))
    image = to_numpy(pairing.block.targets.image_of_row())[edges.target]
    best = descending(pairing.positives.scores[edges.detection])
    order = argsort(image, best, edges.detection, descending(edges.overlap))
    detection, target, _ = edges.take(order)
    lane = np.ones_like(order)
    turn = is_first(detection).cumsum()  # detections, renumbered in the order of their turns
    won = assign(Offers(image[order], turn, target, lane, lane), len(turn) + 1, by_detection=True)
    return keep(detection, won), keep(target, won)
