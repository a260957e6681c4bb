"""Recall against the false positives that an image brings: the free-response ROC curve."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from torchmap.analysis.operating import curve_of
from torchmap.analysis.positives import of_class, positives_at
from torchmap.results.evaluation import Evaluation
from torchmap.results.tables import Table

LUNA_RATES = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8)  # false positives for each image
_CALTECH_RATES = tuple(10 ** (step / 4) for step in range(-8, 1))


@dataclass(frozen=True)
class Froc:
    """A free-response ROC curve and its two usual summaries, which are NaN without targets.

    Attributes:
        mean_sensitivity: At 1/8, 1/4, 1/2, 1, 2, 4 and 8 false positives an image, interpolated
            linearly, as in LUNA16.
        log_average_miss_rate: The geometric mean of 1 - sensitivity at nine rates from 0.01 to 1,
            each read at the last point that does not exceed it (Dollár et al., 2012).
        table: From the highest `confidence` down: `tp`, `fp`, `fp_per_image` and `sensitivity`.
            The first row keeps no detection.
    """

    iou: float
    mean_sensitivity: float
    log_average_miss_rate: float
    table: Table = field(repr=False)


def froc(result: Evaluation, label: int | str | None = None, iou: float | None = None) -> Froc:
    """The curve of one class, or of all ranked together. Images without objects count too."""
    result, index = of_class(result, label)
    positives = positives_at(result, iou)
    curve = curve_of(result, positives, index)
    targets = result.target_counts.sum() if index is None else result.target_counts[index]
    tp, fp = np.append(0, curve["tp"]), np.append(0, curve["fp"])
    rate, sensitivity = fp / max(len(result.image_ids), 1), tp / (targets or math.nan)
    miss_rates = 1 - sensitivity[rate.searchsorted(_CALTECH_RATES, "right") - 1]
    return Froc(
        positives.iou,
        float(np.interp(LUNA_RATES, rate, sensitivity).mean()),
        float(miss_rates.prod() ** (1 / len(miss_rates))),
        Table(
            confidence=np.concatenate([[math.inf], curve["confidence"]]),
            tp=tp,
            fp=fp,
            fp_per_image=rate,
            sensitivity=sensitivity,
        ),
    )
