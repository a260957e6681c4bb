"""Average the classes into the handful of numbers that papers report."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from torchmap.engine.averages import Averages
from torchmap.geometry import KINDS
from torchmap.protocols import FREQUENCIES, Protocol
from torchmap.results.tables import Table

UNDEFINED = -1.0  # no ground truth here


class Figure(NamedTuple):
    """One number of the summary, and what it averages over."""

    key: str
    measure: str  # "AP" or "AR"
    iou: float | None = None  # None: every threshold
    size_range: int = 0
    cap: int = -1  # index into the protocol's caps
    frequency: str | None = None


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


def class_means(values: Averages, rules: Protocol) -> dict[str, np.ndarray]:
    """Each class's AP and recall over all sizes."""
    precision, recall = values.precision[:, 0], values.recall[:, 0]
    means = {"ap": precision.sum(0) / len(precision)}
    for iou in rules.reported_ious:
        index = rules.threshold_index(iou)
        missing = np.full(precision.shape[1], math.nan)
        means[f"ap_{100 * iou:g}"] = missing if index is None else precision[index].copy()
    return means | {"ar": recall[..., -1].sum(0) / len(recall)}


def as_table(scalars: Mapping[str, float], rules: Protocol, iou_type: str) -> Table:
    shown = [
        figure
        for figure in figures(rules, iou_type)
        if figure.iou is None or rules.threshold_index(figure.iou) is not None
    ]
    values = np.array([scalars[figure.key] for figure in shown])
    return Table(
        metric=[figure.key for figure in shown],
        iou=[describe_ious(rules.iou_thresholds if f.iou is None else [f.iou]) for f in shown],
        objects=[f.frequency or rules.range_names[f.size_range] for f in shown],
        cap=[str(rules.caps[figure.cap] or "none") for figure in shown],
        value=np.where(values == UNDEFINED, math.nan, values),
    )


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
    parts += [f"{rules.class_cap:,} detections a class"] if rules.class_cap else []
    parts += [f"{name} {value}" for name, value in extras.items() if value is not None]
    return f"{rules.name} rules: {', '.join(parts)}"
