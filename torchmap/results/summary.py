"""Average the curves into the handful of numbers that papers report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from torchmap.arrays.backend import block_size, concat, in_parallel, to_numpy
from torchmap.engine.ranking import Ranking
from torchmap.engine.roles import within_cap
from torchmap.engine.rules import MATCHING_RULES
from torchmap.engine.tracing import Copies, range_groups, trace
from torchmap.geometry import KINDS
from torchmap.protocols import FREQUENCIES, Protocol

UNDEFINED = -1.0  # no ground truth here


class Figure(NamedTuple):
    """One number of the summary, and what it averages over."""

    key: str
    measure: str  # "AP" or "AR"
    iou: float | None = None  # None: every threshold
    size_range: int = 0
    cap: int = -1  # index into the protocol's caps
    frequency: str | None = None


class Averages(NamedTuple):
    """AP `(T, A, K)` at the largest cap and recall `(T, A, K, caps)`, NaN without targets."""

    precision: np.ndarray
    recall: np.ndarray


def recall_key(cap: int | None) -> str:
    return "mar" if cap is None else f"mar_{cap}"


@lru_cache(maxsize=16)
def figures(rules: Protocol, iou_type: str) -> list[Figure]:
    ranges = list(enumerate(rules.range_names))[1:]
    at_ious = [(f"{100 * iou:g}", iou) for iou in rules.reported_ious]
    largest = recall_key(rules.caps[-1])
    result = [Figure("map", "AP"), *(Figure(f"map_{name}", "AP", iou) for name, iou in at_ious)]
    result += [Figure(f"map_{name}", "AP", size_range=place) for place, name in ranges]
    if rules.reports_frequencies:
        result += [Figure(f"map_{name}", "AP", frequency=name) for name in FREQUENCIES.values()]
    result += [Figure(recall_key(cap), "AR", cap=place) for place, cap in enumerate(rules.caps)]
    if KINDS[iou_type].recall_at_thresholds:
        result += [Figure(f"{largest}_{name}", "AR", iou) for name, iou in at_ious]
    return result + [Figure(f"mar_{name}", "AR", size_range=place) for place, name in ranges]


def averages(
    ranking: Ranking, rules: Protocol, ranges: int, copies: Copies | None = None
) -> Averages:
    """Each class's AP and recall. Size ranges after the first `ranges` are left undefined."""
    device, thresholds = ranking.outcomes.device, len(rules.iou_thresholds)
    blocks = ranking.blocks(2 * block_size(device) // thresholds + 1)
    tasks = [(*block, some) for block in blocks for some in range_groups(block[0], rules, ranges)]
    values = np.full(
        (1 + len(rules.caps), thresholds, len(rules.range_names), len(ranking.classes)), np.nan
    )
    parts, first = in_parallel(lambda task: _measure(*task, rules, copies), tasks, device), 0
    for (block, _, some), part in zip(tasks, parts):
        values[:, :, some.start : some.stop, first : first + len(block.classes)] = part
        first += len(block.classes) * (some.stop == ranges)
    return Averages(values[0], np.moveaxis(values[1:], 0, -1))


def _measure(
    ranking: Ranking, positions: slice, ranges: range, rules: Protocol, copies: Copies | None
) -> np.ndarray:
    """`(1 + caps, T, ranges, K)`: AP, then the recall under each cap."""
    copies = copies and copies._replace(detections=copies.detections[positions])
    words = trace(ranking, rules, ranges, copies=copies)
    columns = [[c.average_precision(rules.interpolation, rules.recall_thresholds) for c in words]]
    rank = ranking.of_matches(ranking.outcomes.detections.rank)
    for place, cap in enumerate(rules.max_detections[:-1]):
        if MATCHING_RULES[rules.matching].by_score:
            columns.append([c.recall(among=within_cap(rank, cap)) for c in words])
        else:
            columns.append([c.recall() for c in trace(ranking, rules, ranges, place, copies)])
    columns.append([c.recall() for c in words])
    curves = concat([part for column in columns for part in column])
    return to_numpy(curves).reshape(len(columns), len(rules.iou_thresholds), *curves.shape[1:])


def summarize(
    values: Averages, rules: Protocol, iou_type: str, frequencies: Sequence[str | None]
) -> dict[str, float]:
    """The value of each figure. `frequencies` has an entry for each class."""
    scalars, defined = {}, ~np.isnan(values.precision[0])
    for figure in figures(rules, iou_type):
        table = values.precision if figure.measure == "AP" else values.recall[..., figure.cap]
        classes = defined[figure.size_range]
        if figure.iou is not None:
            index = rules.threshold_index(figure.iou)
            table = table[:0] if index is None else table[index : index + 1]
        if figure.frequency is not None:
            classes = classes & np.array([f == figure.frequency for f in frequencies], dtype=bool)
        cells = table[:, figure.size_range].compress(classes, 1)
        scalars[figure.key] = (
            float(np.add.reduce(cells, None)) / cells.size if cells.size else UNDEFINED
        )
    return scalars


def describe_ious(thresholds: Sequence[float]) -> str:
    ordered = sorted(thresholds)
    steps = np.diff(ordered)
    if len(ordered) > 2 and np.ptp(steps) < 1e-6:
        return f"{_iou(ordered[0])}:{_iou(ordered[-1])}"
    return ",".join(map(_iou, ordered))


def _iou(value: float) -> str:
    return f"{value:.3f}".removesuffix("0")


def describe_rules(rules: Protocol, iou_type: str, extras: Mapping[str, object]) -> str:
    """One line that says what made the numbers."""
    thresholds = rules.iou_thresholds
    interpolation = rules.interpolation
    if interpolation.endswith("-point"):
        interpolation = f"{len(rules.recall_thresholds)}-point"  # type: ignore[assignment]
    overlap = KINDS[iou_type].overlap
    count = f" ({len(thresholds)} thresholds)" if len(thresholds) > 1 else ""
    parts = [iou_type, f"{overlap} {describe_ious(thresholds)}{count}", f"{interpolation} AP"]
    parts.append(f"{rules.matching} matching")
    parts += [f"{name} {value}" for name, value in extras.items() if value is not None]
    return f"{rules.name} rules: {', '.join(parts)}"
