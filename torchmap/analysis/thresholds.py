"""Each class's confidence threshold for a goal, and whether confidences mean what they say."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from torchmap.analysis.estimates import check_level, lowest_share
from torchmap.analysis.operating import curve_of, rates
from torchmap.analysis.positives import positives_at, ratio, require_evaluation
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
    assured: bool = False,
    level: float = 0.95,
    iou: float | None = None,
) -> Table:
    """Each class's threshold for one goal, with the counts and the rates that it gives.

    `precision_low` and `recall_low` are the low ends of Wilson's intervals at `level`: how far each
    rate may fall on other images, given how few detections or targets it rests on.

    `operating_point` takes the table. A threshold is NaN where the goal is out of reach, and
    infinite where it costs least to report nothing. Of equally good ones, the highest is given.

    Args:
        precision: The most recall with at least this precision.
        recall: The highest threshold with at least this recall.
        miss_cost: With `false_alarm_cost`, the least total cost. One left out counts as 1.
        assured: The low end has to meet the goal, and not only the rate itself.
    """
    require_evaluation(result)
    check_level(level)
    has_costs = miss_cost is not None or false_alarm_cost is not None
    if (precision is not None) + (recall is not None) + has_costs != 1:
        raise InputError("Give one goal: precision, recall, or miss_cost and false_alarm_cost.")
    if assured and has_costs:
        raise InputError("assured=True is for a goal of precision or recall; costs have no bound.")
    (wanted,) = fractions("The goal", [precision or recall or 0])
    costs = numbers("The costs", [1 if c is None else c for c in (miss_cost, false_alarm_cost)])
    if min(costs) < 0:
        raise InputError(f"Costs cannot be negative; got {list(costs)}.")
    result = result.by_class
    positives, targets = positives_at(result, iou), result.target_counts
    confidence = np.full(len(targets), math.inf if has_costs else math.nan)
    tp, fp = np.zeros((2, len(targets)), np.int64)
    for index in np.flatnonzero(targets).tolist():
        curve = curve_of(result, positives, index)
        reached = _low_ends(curve, level) if assured else curve
        if has_costs:
            gain = costs[0] * curve["tp"] - costs[1] * curve["fp"]
        elif precision is not None:
            gain = curve["tp"] * (reached["precision"] >= wanted)
        else:
            gain = reached["recall"] >= wanted
        if gain.max(initial=0) > 0:
            best = gain.argmax()
            confidence[index], tp[index], fp[index] = (
                curve[key][best] for key in ("confidence", "tp", "fp")
            )
    found = rates(tp, fp, targets)
    return Table(
        label=result.labels,
        name=result.class_names,
        confidence=confidence,
        **{key: found[key] for key in ("precision", "recall", "tp", "fp", "fn")},
        **{f"{key}_low": low for key, low in _low_ends(found, level).items()},
    )


def _low_ends(counts: Mapping[str, np.ndarray], level: float) -> dict[str, np.ndarray]:
    tp = counts["tp"]
    return {
        "precision": lowest_share(tp, tp + counts["fp"], level),
        "recall": lowest_share(tp, tp + counts["fn"], level),
    }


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
    """Compare confidence with precision, in equal bins from 0 to 1. Each holds its low end."""
    require_evaluation(result)
    positives = positives_at(result, iou)
    scores = positives.scores
    if not 1 <= bins <= 10_000:
        raise InputError(f"bins must be from 1 to 10,000; got {bins}.")
    if not 0 <= scores.min(initial=0) <= scores.max(initial=0) <= 1:
        raise InputError(
            "Calibration needs scores from 0 to 1. For logits, apply the sigmoid first."
        )
    wide, ends = scores.astype(np.float64), np.arange(bins + 1) / bins
    place = ends[1:-1].astype(scores.dtype).searchsorted(scores, "right")  # as `confident` compares
    true = np.bincount(place[np.flatnonzero(positives.true)], minlength=bins)
    place[np.flatnonzero(~(positives.true | positives.false))] = bins
    count, total = (np.bincount(place, weights, bins + 1)[:bins] for weights in (None, wide))
    table = Table(low=ends[:-1], high=ends[1:], detections=count)
    table |= {"confidence": ratio(total, count), "precision": ratio(true, count)}
    gaps = abs(table["confidence"] - table["precision"])[count > 0]
    expected = float(ratio(abs(total - true).sum(), count.sum()))
    return Calibration(positives.iou, expected, float(gaps.max()) if len(gaps) else math.nan, table)
