"""The last steps: rank the outcomes, accumulate their curves, and average those."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from torchmap.arrays.backend import concat, in_parallel, to_numpy
from torchmap.engine.accumulate import Part, accumulate, parts_of, under_cap
from torchmap.engine.ranking import Ranking, rank
from torchmap.engine.roles import within_cap
from torchmap.engine.rules import MATCHING_RULES
from torchmap.protocols import Protocol
from torchmap.structures import Outcomes


class Averages(NamedTuple):
    """AP `(T, A, K)` at the largest cap and recall `(T, A, K, caps)`, NaN without targets."""

    precision: np.ndarray
    recall: np.ndarray


class Measured(NamedTuple):
    """The results of one view. The ranking is left behind if the ranks shared the classes out."""

    labels: np.ndarray  # (K,) ascending
    averages: Averages
    ranking: Ranking | None = None


def measure(outcomes: Outcomes, rules: Protocol, ranges: int, listed: Sequence[int]) -> Measured:
    """The classes are those that occur, and the `listed` ones."""
    ranking = rank(outcomes, listed, rules.class_cap)
    return Measured(to_numpy(ranking.classes), average(ranking, rules, ranges), ranking)


def average(ranking: Ranking, rules: Protocol, ranges: int) -> Averages:
    """Each class's AP and recall. Size ranges after the first `ranges` are left undefined."""
    sizes = len(rules.iou_thresholds), len(rules.range_names), len(ranking.classes)
    values = np.full((1 + len(rules.caps), *sizes), np.nan)

    def fill(part: Part) -> None:
        values[:, :, part.ranges, part.classes] = _of_part(part.ranking, rules, part.ranges)

    in_parallel(fill, parts_of(ranking, rules, ranges), ranking.outcomes.device)
    return Averages(values[0], values[1:].transpose(1, 2, 3, 0))


def _of_part(ranking: Ranking, rules: Protocol, ranges: slice) -> np.ndarray:
    """`(1 + caps, T, ranges, K)`: AP, then the recall under each cap."""
    words = accumulate(ranking, rules, ranges)
    columns = [[c.average_precision(rules.interpolation, rules.recall_thresholds) for c in words]]
    ranks = ranking.of_matches(ranking.outcomes.detections.rank)
    for place, cap in enumerate(rules.max_detections[:-1]):
        if MATCHING_RULES[rules.matching].by_score:
            columns.append([c.recall(among=within_cap(ranks, cap)) for c in words])
        else:
            admitted = under_cap(ranking, rules, place)
            columns.append([c.recall() for c in accumulate(admitted, rules, ranges, place)])
    columns.append([c.recall() for c in words])
    curves = concat([part for column in columns for part in column])
    return to_numpy(curves).reshape(len(columns), len(rules.iou_thresholds), *curves.shape[1:])
