"""The last steps: rank the outcomes, accumulate their curves, and average those."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from torchmap.arrays.backend import block_size, concat, in_parallel, to_numpy
from torchmap.engine.accumulate import Copies, accumulate, range_groups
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


def average(
    ranking: Ranking, rules: Protocol, ranges: int, copies: Copies | None = None
) -> Averages:
    """Each class's AP and recall. Size ranges after the first `ranges` are left undefined."""
    device, thresholds = ranking.outcomes.device, len(rules.iou_thresholds)
    blocks = ranking.blocks(2 * block_size(device) // thresholds + 1)
    tasks = [(*block, some) for block in blocks for some in range_groups(block[0], rules, ranges)]
    values = np.full(
        (1 + len(rules.caps), thresholds, len(rules.range_names), len(ranking.classes)), np.nan
    )
    parts, first = in_parallel(lambda task: _of_block(*task, rules, copies), tasks, device), 0
    for (block, _, some), part in zip(tasks, parts):
        values[:, :, some.start : some.stop, first : first + len(block.classes)] = part
        first += len(block.classes) * (some.stop == ranges)
    return Averages(values[0], np.moveaxis(values[1:], 0, -1))


def _of_block(
    ranking: Ranking, positions: slice, ranges: range, rules: Protocol, copies: Copies | None
) -> np.ndarray:
    """`(1 + caps, T, ranges, K)`: AP, then the recall under each cap."""
    copies = copies and copies._replace(detections=copies.detections[positions])
    words = accumulate(ranking, rules, ranges, copies=copies)
    columns = [[c.average_precision(rules.interpolation, rules.recall_thresholds) for c in words]]
    ranks = ranking.of_matches(ranking.outcomes.detections.rank)
    for place, cap in enumerate(rules.max_detections[:-1]):
        if MATCHING_RULES[rules.matching].by_score:
            columns.append([c.recall(among=within_cap(ranks, cap)) for c in words])
        else:
            columns.append([c.recall() for c in accumulate(ranking, rules, ranges, place, copies)])
    columns.append([c.recall() for c in words])
    curves = concat([part for column in columns for part in column])
    return to_numpy(curves).reshape(len(columns), len(rules.iou_thresholds), *curves.shape[1:])
