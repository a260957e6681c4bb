"""The values of the report's sections."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from decimal import ROUND_FLOOR, Decimal
from typing import Any, NamedTuple

import numpy as np

from torchmap import analysis
from torchmap.analysis.positives import options_at
from torchmap.arrays.backend import to_numpy
from torchmap.errors import InputError
from torchmap.geometry import KINDS
from torchmap.report.explorer import explorer
from torchmap.report.pictures import Album
from torchmap.report.verdicts import judged_calibration, with_verdicts
from torchmap.results.evaluation import Evaluation
from torchmap.results.summary import UNDEFINED, describe_ious
from torchmap.results.tables import Table

_PICTURES, _ROWS = 12, 15
_GOAL, _NMS_THRESHOLDS = 0.9, (0.5, 0.6, 0.7, 0.8)


class Settings(NamedTuple):
    """See `Evaluation.report`."""

    title: str | None
    baseline: Evaluation | None
    baseline_title: str | None
    slices: Mapping[Any, Any] | str | None
    image_size: tuple[float, float] | None
    samples: int
    seed: int


def content(result: Evaluation, album: Album | None, settings: Settings) -> dict[str, Any]:
    errors = analysis.error_breakdown(result)  # first, since it fails if the inputs are elsewhere
    best = analysis.best_f1(result)
    scores = to_numpy(result.ranking.outcomes.detections.scores)
    confidence = None if best.confidence is None else shortest(best.confidence, scores)
    return {
        "title": settings.title or "Detection report",
        "about": {
            **result.about,
            "report written": f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}",
        },
        "rules": result.describe_rules(),
        "overlap": KINDS[result.view.iou_type].overlap,
        "micro": result.options.micro,
        "size": result.describe_data(),
        "ignored": len(result.ranking.outcomes.targets) - int(result.target_counts.sum()),
        "notes": result.notes,
        "summary": result.summary_table().records(),
        "best": {"confidence": confidence, "iou": describe_ious([best.iou]), "f1": best.f1},
        "errors": errors.records(),
        "explorer": explorer(result, confidence),
        **_images(result, album, confidence),
        **_classes(result.by_class, confidence),
        **_decisions(result, scores),
        **_estimates(result, settings),
    }


def shortest(confidence: float, scores: np.ndarray) -> float:
    """The number with the fewest digits that keeps the same detections."""
    lower = scores[scores < confidence].max(initial=-math.inf)
    for digits in range(2, 18) if abs(confidence) < 1e9 else ():
        for rounding in (None, ROUND_FLOOR):
            short = float(Decimal(confidence).quantize(Decimal(10) ** -digits, rounding))
            if lower < scores.dtype.type(short) <= confidence:
                return short
    return confidence


def _images(result: Evaluation, album: Album | None, confidence: float | None) -> dict[str, Any]:
    worst = analysis.worst_images(result, _PICTURES, confidence).records()
    suspects = analysis.label_errors(result, _PICTURES).records()
    warnings = album.warnings(worst + suspects) if album else []
    for row in worst:
        row["picture"] = album and album.whole(row, confidence)
    for row in suspects:
        row["picture"] = album and album.crop(row)
    for row in worst + suspects:
        row["image_id"] = str(row.pop("file", row["image_id"]))  # JavaScript would round large ids
    return {"worst": worst, "suspects": suspects, "pictureWarnings": warnings}


def _classes(result: Evaluation, confidence: float | None) -> dict[str, Any]:
    classes = Table(result.per_class() | analysis.operating_point(result, confidence).per_class)
    classes["index"] = np.arange(len(classes.pop("label")))
    classes = classes.where((classes["targets"] > 0) | (classes["fp"] > 0))
    known = {*result.class_names, *result.options.class_names.values()}
    confusion = analysis.confusion_matrix(result, confidence)
    names, counts = confusion.condensed(_ROWS)
    return {
        "classes": classes.records(),
        "leftOut": sorted(known.difference(classes["name"])),
        "confusion": {"names": names, "counts": counts.tolist()},
        "confusions": confusion.mistakes().records(_ROWS),
    }


def _decisions(result: Evaluation, scores: np.ndarray) -> dict[str, Any]:
    """Calibration needs probabilities, and the sweep needs boxes without NMS."""
    goals = analysis.confidence_for(result, precision=_GOAL)
    targets = goals["tp"] + goals["fn"]
    largest = np.argsort(-targets, kind="stable")[: 2 * _ROWS]
    goals = goals.where(largest[targets[largest] > 0])
    goals["confidence"] = [
        str(shortest(v, scores)) if math.isfinite(v) else "out of reach"
        for v in goals["confidence"].tolist()
    ]
    shown = "name", "confidence", "precision", "precision_low", "recall", "tp", "fp"
    found: dict[str, Any] = {"goal": _GOAL, "goals": Table({k: goals[k] for k in shown}).records()}
    with contextlib.suppress(InputError):
        found["calibration"] = judged_calibration(analysis.calibration(result))
    with contextlib.suppress(InputError):
        found["nms"] = _nms(result)
    return found


def _nms(result: Evaluation) -> list[dict[str, Any]]:
    without_sizes = options_at(result, result.rules.iou_thresholds)  # only mAP is shown
    plain = replace(result, options=without_sizes, load_inputs=lambda: result.inputs)
    sweep = analysis.nms_sweep(plain, _NMS_THRESHOLDS)
    maps = np.append(sweep["map"], result.scalars()["map"])
    return Table(
        nms_iou_threshold=[*map(str, _NMS_THRESHOLDS), "none"],
        map=np.where(maps == UNDEFINED, math.nan, maps),
        detections=np.append(sweep["detections"], len(result.inputs.detections)),
    ).records()


def _estimates(result: Evaluation, settings: Settings) -> dict[str, Any]:
    """All that has an interval. The command shows the same, given these samples and this seed."""
    draws: dict[str, Any] = {"samples": settings.samples, "seed": settings.seed}
    headline = [key for key in ("map", "map_50", "map_75") if result.scalars().get(key, -1) >= 0]
    found: dict[str, Any] = draws | {"intervals": []}
    if headline:
        found["intervals"] = analysis.bootstrap(result, metrics=headline, **draws).records()
    if settings.slices is not None:
        slices = analysis.slices(result, settings.slices, **draws)
        found["slices"] = with_verdicts(slices, "gap_low", "gap_high")
    if (baseline := settings.baseline) is not None:
        summary = analysis.compare(baseline, result, metrics=headline or None, **draws)
        classes = analysis.compare(baseline, result, by_class=True, **draws)
        classes = classes.where(np.argsort(-abs(classes["difference"]), kind="stable"))
        found["comparison"] = {
            "models": {
                "This run": _describe_model(result, settings.title),
                "Baseline": _describe_model(baseline, settings.baseline_title),
            },
            "summary": with_verdicts(summary, "low", "high"),
            "classes": with_verdicts(classes, "low", "high"),
        }
    return found


def _describe_model(result: Evaluation, title: str | None) -> str:
    """Its title or else where it came from, and its size, which tells unnamed ones apart."""
    sources = ", ".join(filter(None, map(result.about.get, ("run", "model", "detections"))))
    return f"{title or sources or 'unnamed'} ({len(result.ranking.order):,} detections)"
