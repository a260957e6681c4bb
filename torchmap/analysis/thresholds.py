"""Each class's confidence threshold for a goal, and whether confidences mean what they say."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from torchmap.analysis.operating import curve_of
from torchmap.analysis.positives import positives_at, ratio
from torchmap.errors import InputError, fractions, numbers
from torchmap.results.evaluation import Evaluation
from torchmap.results.tables import Table


def confidence_for(
    result: Evaluation,
    *,
    precision: float | None = None,
    recall: float | None = None,
    miss_cost: float | None = None,
    false_alarm_cost: float | None = None,
    iou: float | None = None,
) -> Table:
    """Each class's threshold for one goal, with the precision and the recall that it gives.

    `operating_point` takes the table. A threshold is NaN where the goal is out of reach, and
    infinite where it costs least to report nothing. Of equally good ones, the highest is given.

    Args:
        precision: The most recall with at least this precision.
        recall: The highest threshold with at least this recall.
        miss_cost: With `false_alarm_cost`, the least total cost. One left out counts as 1.
    """
    has_costs = miss_cost is not None or false_alarm_cost is not None
    if (precision is not None) + (recall is not None) + has_costs != 1:
        raise InputError("Give one goal: precision, recall, or miss_cost and false_alarm_cost.")
    (wanted,) = fractions("The goal", [precision or recall or 0])
    costs = numbers("The costs", [1 if c is None else c for c in (miss_cost, false_alarm_cost)])
    if min(costs) < 0:
        raise InputError(f"Costs cannot be negative; got {list(costs)}.")
    result = result.by_class
    positives, rows = positives_at(result, iou), []
    for index, targets in enumerate(result.target_counts.tolist()):
        curve = curve_of(result, positives, index)
        nothing = math.inf if has_costs else math.nan, math.nan, 0.0 if targets else math.nan
        if has_costs:
            gain = costs[0] * curve["tp"] - costs[1] * curve["fp"]
        elif precision is not None:
            gain = curve["tp"] * (curve["precision"] >= wanted)
        else:
            gain = (curve["recall"] >= wanted).astype(int)
        best = int(gain.argmax()) if len(gain) and gain.max() > 0 else None
        keys = "confidence", "precision", "recall"
        rows.append(nothing if best is None else [curve[key][best] for key in keys])
    columns = np.array(rows, np.float64).reshape(-1, 3).T
    table = Table(label=result.labels, name=result.class_names)
    return Table(table | dict(zip(("confidence", "precision", "recall"), columns)))


@dataclass(frozen=True)
class Calibration:
    """How far confidences are from the share of detections that are right.

    Attributes:
        expected_error: The gap between the two, averaged over all detections.
        largest_error: The gap in the worst bin.
        table: For each bin: its ends, its detections, their mean confidence and their precision.
    """

    iou: float
    expected_error: float
    largest_error: float
    table: Table = field(repr=False)


def calibration(result: Evaluation, bins: int = 10, iou: float | None = None) -> Calibration:
    """Compare confidence with precision, in equal bins from 0 to 1."""
    positives = positives_at(result, iou)
    scores = positives.scores
    if not 1 <= bins <= 10_000:
        raise InputError(f"bins must be from 1 to 10,000; got {bins}.")
    if not 0 <= scores.min(initial=0) <= scores.max(initial=0) <= 1:
        raise InputError(
            "Calibration needs scores from 0 to 1. For logits, apply the sigmoid first."
        )
    wide = scores.astype(np.float64)
    place = np.minimum((wide * bins).astype(np.int64), bins - 1)
    true = np.bincount(place[np.flatnonzero(positives.true)], minlength=bins)
    place[np.flatnonzero(~(positives.true | positives.false))] = bins
    count, total = (np.bincount(place, weights, bins + 1)[:bins] for weights in (None, wide))
    table = Table(low=np.arange(bins) / bins, high=np.arange(1, bins + 1) / bins, detections=count)
    table |= {"confidence": ratio(total, count), "precision": ratio(true, count)}
    gaps = abs(table["confidence"] - table["precision"])[count > 0]
    expected = float(ratio(abs(total - true).sum(), count.sum()))
    return Calibration(positives.iou, expected, float(gaps.max()) if len(gaps) else math.nan, table)
