"""Every value that the report's sliders can show, for each IoU, class and confidence.

Entry 0 of each class axis stands for all classes: its AP is their mean, and the rest is pooled.
"""

from __future__ import annotations

import base64
import zlib
from typing import Any

import numpy as np

from torchmap.analysis.operating import OUTCOMES, rates
from torchmap.analysis.positives import Positives, class_of_rows, curves_of, having, positives_at
from torchmap.arrays.backend import argsort, beside, in_parallel, offsets, to_numpy
from torchmap.arrays.primitives import descending, keep
from torchmap.engine.accumulate import accumulate
from torchmap.protocols import COCO, grid
from torchmap.results.evaluation import Evaluation

_TOP = 20_000  # the highest scores, for exact counts at a typed confidence
_MOST_THRESHOLDS = 20
_ROWS, _ROWS_OF_A_CLASS = 30_000, (20, 500)  # of the ranked table: in all, and least and most
_UNIT, _UNDEFINED = 10_000, 65_535  # a rate is stored in 16 bits, to the four decimals shown
_RECALLS = {"continuous": (), "11-point": grid(0, 1, 11), "101-point": grid(0, 1, 101)}


def explorer(result: Evaluation, best: float | None) -> dict[str, Any]:
    ious = _thresholds(result)
    result = having(result, ious)
    ranking, present = result.ranking, np.flatnonzero(result.target_counts)
    targets = np.append(result.target_counts.sum(), result.target_counts[present])
    scores = to_numpy(ranking.outcomes.detections.scores)
    confidences = _confidences(scores, best)
    steps = len(confidences)
    cuts = confidences.astype(scores.dtype)
    pooled, classes = argsort(descending(scores)), class_of_rows(result)
    step = np.empty_like(pooled)  # the highest confidence that each detection reaches
    step[pooled[::-1]] = cuts.searchsorted(scores[pooled[::-1]], "right") - 1
    cell = classes * steps + step.clip(0)
    top, choice = pooled[:_TOP], np.zeros(len(result.labels), np.int64)
    choice[present] = 1 + np.arange(len(present))
    tables = _table_rows(result, pooled, present)
    rows, starts = np.concatenate(tables), offsets(np.array([len(table) for table in tables]))
    table_of_row = np.arange(len(tables)).repeat(np.diff(starts))

    def at(iou: float) -> dict[str, np.ndarray]:
        positives = positives_at(result, iou)
        counts, running = [], []
        for flags in (positives.true, positives.false):
            table = np.bincount(keep(cell, flags), minlength=len(result.labels) * steps).reshape(
                -1, steps
            )
            counts.append(np.vstack([table.sum(0), table[present]])[:, ::-1].cumsum(1)[:, ::-1])
            sums = offsets(flags[rows])
            running.append(sums[1:] - sums[starts[table_of_row]])
        so_far = rates(running[0], running[1], targets[table_of_row])
        return rates(counts[0], counts[1], targets[:, None]) | {
            "pooled_curve": _pooled_curve(positives, pooled, targets[0]),
            "row_outcome": positives.true[rows] + 2 * positives.false[rows],
            "top_outcome": positives.true[top] + 2 * positives.false[top],
            "row_precision": so_far["precision"],
            "row_recall": so_far["recall"],
        }

    by_iou = in_parallel(at, ious, ranking.outcomes.device)
    arrays = {key: np.stack([values[key] for values in by_iou]) for key in by_iou[0]}
    curves, aps = _curves_and_aps(result, ious, cuts, present)
    arrays |= aps | {"curve": np.concatenate([arrays.pop("pooled_curve")[:, None], curves], 1)}
    images, image_of_row = np.unique(
        to_numpy(ranking.outcomes.detections.image_of_row())[rows], return_inverse=True
    )
    arrays |= {
        "row_image": image_of_row,
        "row_class": classes[rows],
        "top_choice": choice[classes[top]],
    }
    exact = {"row_score": scores[rows], "top_score": scores[top]}
    return {
        "ious": ious,
        "confidences": confidences.tolist(),
        "choices": ["all classes", *(result.class_names[index] for index in present)],
        "classNames": result.class_names,
        "imageNames": [str(result.image_ids[index]) for index in images],
        "outcomes": OUTCOMES,
        "rowStarts": starts.tolist(),
        "top": len(top),
        "holdsAll": len(top) == len(scores),
        "isFloat32": scores.dtype == np.float32,
        "unit": _UNIT,
        "arrays": {
            name: _packed(values, name in exact) for name, values in (arrays | exact).items()
        },
    }


def _thresholds(result: Evaluation) -> list[float]:
    """The result's own, with COCO's if they are too few for a slider."""
    own = sorted(set(result.rules.iou_thresholds))
    if len(own) < 5:
        return sorted(
            own + [t for t in COCO.iou_thresholds if result.rules.threshold_index(t) is None]
        )
    return own[:: -(-len(own) // _MOST_THRESHOLDS)]


def _confidences(scores: np.ndarray, best: float | None) -> np.ndarray:
    """Percentiles, which follow scores that crowd together; hundredths; and the best F1's."""
    steps = {0.0} if best is None else {best}
    if not len(scores) or 0 <= scores.min() <= scores.max() <= 1:
        steps |= set((np.arange(101) / 100).tolist())
    if len(finite := scores[np.isfinite(scores)]):
        percentiles = np.quantile(
            finite, np.linspace(0, 1, 101 if len(steps) == 1 else 26), method="lower"
        )
        steps |= {float(str(value)) for value in percentiles}  # as short as their type allows
    return np.array(sorted(steps))


def _table_rows(result: Evaluation, pooled: np.ndarray, present: np.ndarray) -> list[np.ndarray]:
    """The first rows of the ranking of all classes, and of each."""
    order, starts = to_numpy(result.ranking.order), to_numpy(result.ranking.starts)
    count = int(np.clip(_ROWS // (len(present) + 1), *_ROWS_OF_A_CLASS))
    return [
        pooled[: _ROWS_OF_A_CLASS[1]],
        *(order[starts[k] : starts[k + 1]][:count] for k in present),
    ]


def _pooled_curve(positives: Positives, pooled: np.ndarray, targets: int) -> np.ndarray:
    """The envelope at 101 recalls, of all classes ranked as one."""
    starts = np.array([0, len(pooled)])
    curve = curves_of(positives.true[pooled], positives.false[pooled], starts, np.array([targets]))
    return curve.at_recalls(curve.envelope, _RECALLS["101-point"]).ravel()


def _curves_and_aps(
    result: Evaluation, ious: list[float], cuts: np.ndarray, present: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """`(ious, classes, recalls)` envelopes, and `(ious, 1 + classes, cuts)` for each kind of AP."""
    ranking, chosen = result.ranking, np.array([result.rules.threshold_index(iou) for iou in ious])
    words = accumulate(ranking, result.rules, range(1))
    scores = to_numpy(ranking.of_matches(ranking.outcomes.detections.scores))

    def shown(parts: list[Any]) -> np.ndarray:
        return np.concatenate([to_numpy(part) for part in parts])[chosen, 0][:, present]

    def aps_from(cut: float) -> list[np.ndarray]:
        kept = [curves.cut(beside(curves.match, scores >= cut)) for curves in words]
        return [shown([c.average_precision(*kind) for c in kept]) for kind in _RECALLS.items()]

    aps = np.stack(in_parallel(aps_from, list(cuts), ranking.outcomes.device), -1)
    means = (
        aps.mean(2, keepdims=True)
        if len(present)
        else np.full((*aps.shape[:2], 1, len(cuts)), np.nan)
    )
    envelopes = shown([c.at_recalls(c.envelope, _RECALLS["101-point"]) for c in words])
    return envelopes, dict(zip(_RECALLS, np.concatenate([means, aps], 2)))


def _packed(values: np.ndarray, is_score: bool) -> dict[str, Any]:
    """Counts as 32 bits, rates as 16 and scores as 64, deflated, in base 64."""
    kind = "score" if is_score else "rate" if values.dtype.kind == "f" else "count"
    if kind == "rate":
        values = np.nan_to_num(np.rint(values * _UNIT), nan=_UNDEFINED)
    data = zlib.compress(
        values.astype({"score": "<f8", "rate": "<u2", "count": "<u4"}[kind]).tobytes(), 1
    )
    return {"type": kind, "shape": values.shape, "data": base64.b64encode(data).decode()}
