"""The values of the report's sections."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from datetime import datetime
from decimal import ROUND_FLOOR, Decimal
from typing import Any, NamedTuple

import numpy as np

from torchmap import analysis
from torchmap.arrays.backend import to_numpy
from torchmap.errors import InputError
from torchmap.geometry import KINDS
from torchmap.io.pictures import Pictures, Size
from torchmap.report.explorer import explorer
from torchmap.report.pictures import pictures
from torchmap.results.evaluation import Evaluation
from torchmap.results.summary import describe_ious
from torchmap.results.tables import Table

_SAMPLES, _WORST_IMAGES, _ROWS = 100, 12, 15
_GOAL, _NMS_THRESHOLDS = 0.9, (0.5, 0.6, 0.7, 0.8, 1.0)
_BY_CLASS = ". The errors, classes and confusion below tell the classes apart, unlike the summary"


class Settings(NamedTuple):
    """See `Evaluation.report`."""

    title: str | None
    baseline: Evaluation | None
    slices: Mapping[Any, Any] | str | None
    image_size: Size | None
    samples: int | None
    seed: int

    @property
    def sampling(self) -> dict[str, Any]:
        return {"samples": _SAMPLES if self.samples is None else self.samples, "seed": self.seed}


def content(result: Evaluation, folder: Pictures | None, settings: Settings) -> dict[str, Any]:
    errors = analysis.error_breakdown(result)  # first, since it fails if the inputs are elsewhere
    best = analysis.best_f1(result)
    scores = to_numpy(result.ranking.outcomes.detections.scores)
    confidence = None if best.confidence is None else shortest(best.confidence, scores)
    classes = Table(
        result.per_class() | analysis.operating_point(result.by_class, confidence).per_class
    )
    del classes["label"]
    headline = [key for key in ("map", "map_50", "map_75") if result.scalars().get(key, -1) >= 0]
    worst = analysis.worst_images(result, _WORST_IMAGES, confidence)
    return {
        "title": settings.title or "Detection report",
        "about": {
            **result.about,
            "report written": f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}",
        },
        "rules": result.describe_rules(),
        "overlap": KINDS[result.view.iou_type].overlap,
        "size": result.describe_data() + (_BY_CLASS if result.options.micro else ""),
        "ignored": len(result.ranking.outcomes.targets) - int(result.target_counts.sum()),
        "notes": result.notes,
        **settings.sampling,
        "intervals": analysis.bootstrap(result, metrics=headline, **settings.sampling).records()
        if headline
        else [],
        "summary": result.summary_table().records(),
        "best": {"confidence": confidence, "iou": describe_ious([best.iou]), "f1": best.f1},
        "classes": classes.where((classes["targets"] > 0) | (classes["fp"] > 0)).records(),
        "errors": errors.records(),
        "worst": _by_file(worst),
        "labelErrors": _by_file(analysis.label_errors(result, _ROWS)),
        "pictures": folder
        and pictures(result, folder, confidence, _WORST_IMAGES, settings.image_size),
        "explorer": explorer(result, confidence),
        **_confusion(result, confidence),
        **_decisions(result, scores),
        **_comparisons(result, settings, headline),
    }


def shortest(confidence: float, scores: np.ndarray) -> float:
    """The number with the fewest digits that keeps the same detections."""
    lower = scores[scores < confidence].max(initial=-math.inf)
    for digits in range(2, 18) if math.isfinite(confidence) else ():
        for rounding in (None, ROUND_FLOOR):
            short = (
                float(Decimal(confidence).quantize(Decimal(10) ** -digits, rounding))
                if abs(confidence) < 1e9
                else confidence
            )
            if lower < scores.dtype.type(short) <= confidence:
                return short
    return confidence


def _by_file(table: Table) -> list[dict[str, Any]]:
    """With images and boxes as text. JavaScript would round large ids."""
    names = table.pop("file", table["image_id"])
    table["image_id"] = [str(name).replace("\\", "/").rpartition("/")[2] for name in names]
    for key in table.keys() & {"box", "suggested_box"}:
        table[key] = [
            ", ".join(f"{side:g}" for side in box if not math.isnan(side)) for box in table[key]
        ]
    return table.records()


def _confusion(result: Evaluation, confidence: float | None) -> dict[str, Any]:
    confusion = analysis.confusion_matrix(result, confidence)
    names, counts = confusion.condensed(_ROWS)
    return {
        "confusion": {"names": names, "counts": counts.tolist()},
        "confusions": confusion.mistakes().records(_ROWS),
    }


def _decisions(result: Evaluation, scores: np.ndarray) -> dict[str, Any]:
    """Calibration needs probabilities, and the sweep needs boxes without NMS."""
    goals = analysis.confidence_for(result, precision=_GOAL)
    goals = goals.where(np.argsort(-result.per_class()["targets"], kind="stable")[: 2 * _ROWS])
    goals["confidence"] = [
        str(shortest(v, scores)) if math.isfinite(v) else "out of reach"
        for v in goals["confidence"].tolist()
    ]
    del goals["label"]
    found: dict[str, Any] = {"goal": _GOAL, "goals": goals.records()}
    with contextlib.suppress(InputError):
        calibration = analysis.calibration(result)
        found["calibration"] = vars(calibration) | {"table": calibration.table.records()}
    with contextlib.suppress(InputError):
        sweep = analysis.nms_sweep(result, _NMS_THRESHOLDS)
        sweep["nms_iou_threshold"] = [f"{t:g}" if t < 1 else "none" for t in _NMS_THRESHOLDS]
        found["nms"] = Table(
            {k: sweep[k] for k in ("nms_iou_threshold", "map", "detections")}
        ).records()
    return found


def _comparisons(result: Evaluation, settings: Settings, headline: list[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if settings.slices is not None:
        found["slices"] = analysis.slices(result, settings.slices, **settings.sampling).records()
    if settings.baseline is not None:
        by_class = analysis.compare(settings.baseline, result, by_class=True, **settings.sampling)
        del by_class["label"]
        found["comparison"] = {
            "about": dict(settings.baseline.about),
            "summary": analysis.compare(
                settings.baseline, result, metrics=headline or None, **settings.sampling
            ).records(),
            "classes": by_class.where(
                np.argsort(-abs(by_class["difference"]), kind="stable")
            ).records(),
        }
    return found
