"""Share the ranking and the curves out among the ranks, each taking a range of classes.

The summary needs only each class's AP and recall, so no rank has to see all detections.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from torchmap.arrays.backend import Array, nonzero, take, to_numpy
from torchmap.engine.averages import Averages, Measured
from torchmap.engine.roles import View
from torchmap.results.evaluation import Evaluation
from torchmap.structures import Batch, Outcomes

if TYPE_CHECKING:
    from torchmap.scoring.ranks import Ranks

FEW_DETECTIONS = 1 << 15  # on a rank; for more, sharing the classes out repays its collectives
_SAMPLE = 1024  # labels from each rank


def label_sample(batch: Batch) -> np.ndarray:
    labels = batch.detections.labels
    return to_numpy(labels[:: len(labels) // _SAMPLE | 1])


def exchange(
    outcomes: Mapping[View, Outcomes], samples: Sequence[Any], ranks: Ranks
) -> list[dict[View, Outcomes]]:
    """Every rank's rows of this rank's classes. All get about equally many detections."""
    labels, widest = np.sort(np.concatenate(samples)), np.iinfo(np.int64)
    cuts = labels[np.arange(1, len(samples)) * len(labels) // len(samples)].tolist()
    parts = [
        {view: _of_classes(each, low, high - 1) for view, each in outcomes.items()}
        for low, high in pairwise([widest.min + 1, *cuts, widest.max + 1])
    ]
    return ranks.exchange(parts)


def _of_classes(outcomes: Outcomes, low: int, high: int) -> Outcomes:
    def inside(labels: Array) -> Array:
        return (labels >= low) & (labels <= high)

    detections = outcomes.detections
    is_inside = inside(detections.labels)
    return Outcomes(
        detections.keep(nonzero(is_inside)),
        outcomes.matches.keep(nonzero(take(is_inside, nonzero(detections.matched)))),
        outcomes.targets.keep(nonzero(inside(outcomes.targets.labels))),
    )


def measured_apart(
    result: Evaluation, outcomes: Mapping[View, Outcomes], ranks: Ranks
) -> Evaluation:
    """`result`, once each rank has measured its classes. All have the listed ones, mostly empty."""

    def measure() -> dict[View, Measured]:
        measured = result.measured_from(outcomes).measured
        return {view: each._replace(ranking=None) for view, each in measured.items()}

    parts = ranks.gather(measure)
    return replace(result, measured={view: _joined([p[view] for p in parts]) for view in outcomes})


def _joined(parts: Sequence[Measured]) -> Measured:
    labels = np.concatenate([part.labels for part in parts])
    precision, recall = (np.concatenate(v, 2) for v in zip(*(part.averages for part in parts)))
    by_label = np.lexsort([np.isnan(precision[0, 0]), labels])  # the measured one comes first
    chosen = by_label[np.unique(labels[by_label], return_index=True)[1]]
    return Measured(labels[chosen], Averages(precision[:, :, chosen], recall[:, :, chosen]))
