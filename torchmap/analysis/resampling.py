"""Score many selections of a result's rows, without matching or sorting them again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from torchmap.arrays.backend import CPU, block_size, in_parallel, nonzero, take, to_numpy
from torchmap.arrays.primitives import lengths, repeat_index, run_of_row
from torchmap.engine.averages import Averages, average
from torchmap.engine.ranking import Ranking, rank
from torchmap.results.evaluation import Evaluation
from torchmap.results.summary import class_means


def on_host(result: Evaluation) -> Evaluation:
    """The result's own view alone, ranked in NumPy: one copy costs less than many small jobs."""
    measured, outcomes = result.measured[result.view], result.ranking.outcomes
    if outcomes.device != CPU:
        ranking = rank(outcomes.map(to_numpy), result.labels.tolist(), class_cap=None)
        measured = measured._replace(ranking=ranking)
    return replace(result, measured={result.view: measured})


class Pool:
    """The rows that samples are drawn from, on the host.

    A detection is known by its position in the ranking, and a target by its place in the ranking's
    `target_order`. Of N such rows, row `r` of sample `s` is the *pick* `s * N + r`.
    """

    def __init__(self, result: Evaluation) -> None:
        ranking = on_host(result).ranking
        self.ranking, self.rules, outcomes = ranking, result.rules, ranking.outcomes
        self.image = take(outcomes.detections.image_of_row(), ranking.order)
        self.target_image = take(outcomes.targets.image_of_row(), ranking.target_order)
        self._match_row = np.full(len(ranking.order), -1)
        self._match_row[ranking.match_position] = ranking.match_row

    def with_copies[Result](
        self, copies: np.ndarray, read: Callable[[Averages], Result], ranges: int = 1
    ) -> list[Result]:
        """`read` the averages of each sample, given the `(samples, images)` copies it holds."""
        classes, images = np.arange(len(self.ranking.classes)), (self.image, self.target_image)
        picks_of = nonzero if copies.dtype == bool else lambda times: repeat_index(times.ravel())

        def score(some: np.ndarray) -> list[Result]:
            picks, target_picks = (picks_of(take(some, image, 1)) for image in images)
            ranking = self._ranking(picks, target_picks, len(some), classes)
            together = average(ranking, self.rules, ranges)
            apart = (np.split(values, len(some), axis=2) for values in together)
            return [read(Averages(*values)) for values in zip(*apart)]

        batches = [copies[some] for some in self.batches(len(copies), len(self.image), classes)]
        return [value for values in in_parallel(score, batches, CPU) for value in values]

    def aps_of_picks(
        self, picks: np.ndarray, target_picks: np.ndarray, samples: int, classes: np.ndarray
    ) -> np.ndarray:
        """`(samples, classes)` APs of the ascending picks, which must all be of these classes."""
        averages = average(self._ranking(picks, target_picks, samples, classes), self.rules, 1)
        return class_means(averages, self.rules)["ap"].reshape(samples, len(classes))

    def batches(self, samples: int, rows: int, classes: np.ndarray) -> list[slice]:
        """As many samples at a time as fill a block, each with about so many rows."""
        curves = len(classes) * len(self.rules.iou_thresholds)
        size = block_size(CPU) // (rows + curves + 1) + 1
        return [slice(first, min(first + size, samples)) for first in range(0, samples, size)]

    def _ranking(
        self, picks: np.ndarray, target_picks: np.ndarray, samples: int, classes: np.ndarray
    ) -> Ranking:
        """One ranking, in which each class of each sample is a class of its own."""
        whole = self.ranking
        position, starts = _rows_and_starts(picks, whole.starts, samples, classes)
        target, target_starts = _rows_and_starts(
            target_picks, whole.target_starts, samples, classes
        )
        match_row = take(self._match_row, position)
        matched = nonzero(match_row >= 0)
        return replace(
            whole,
            classes=np.arange(samples * len(classes)),
            order=take(whole.order, position),
            starts=starts,
            counted=take(whole.counted, position),
            match_position=matched,
            match_class=run_of_row(matched.searchsorted(starts), len(matched)),
            match_row=take(match_row, matched),
            target_order=take(whole.target_order, target),
            target_starts=target_starts,
        )


def class_aps(result: Evaluation, averages: Averages) -> np.ndarray:
    """A sample's AP in each class that the result has targets of; NaN if the sample has none."""
    return class_means(averages, result.rules)["ap"][result.target_counts > 0]


def _rows_and_starts(
    picks: np.ndarray, class_starts: np.ndarray, samples: int, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The row of each pick, and where each class of each sample starts among the picks."""
    first = np.arange(samples + 1) * class_starts[-1]
    starts = picks.searchsorted(np.append(first[:-1, None] + class_starts[classes], first[-1]))
    return picks - first[:-1].repeat(lengths(picks.searchsorted(first))), starts
