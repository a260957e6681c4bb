"""What the report's sliders count: the detections from the highest score down, with their outcomes.

The page cuts this one ranking at any confidence. So all its readings belong to the same cut, and
its size follows the detections, however many classes there are.
"""

from __future__ import annotations

import base64
import zlib
from typing import Any

import numpy as np

from torchmap.analysis.positives import class_of_rows, having, positives_at
from torchmap.arrays.backend import argsort, to_numpy
from torchmap.arrays.primitives import descending, flag, keep
from torchmap.protocols import COCO, Protocol, grid
from torchmap.results.evaluation import Evaluation

_MOST_THRESHOLDS = 20
_ROWS, _FEWEST_ROWS, _MOST_ROWS = 30_000, 20, 500  # of the ranked tables: in all, and in each
_USUAL_APS = {"continuous": (), "11-point": grid(0, 1, 11), "101-point": grid(0, 1, 101)}


def explorer(result: Evaluation, best: float | None) -> dict[str, Any]:
    ious = _thresholds(result.rules)
    result = having(result, ious)
    detections = result.ranking.outcomes.detections
    true, false = _outcome_bits(result, ious)
    order = argsort(descending(to_numpy(detections.scores)))
    length = int(np.clip(_ROWS // (len(result.labels) + 1), _FEWEST_ROWS, _MOST_ROWS))
    is_listed = flag(order[:_MOST_ROWS], len(order)) | _best_of_each_class(result, length)
    rows = keep(order, (is_listed | (true | false > 0))[order])  # the rest count nowhere
    scores, listed = to_numpy(detections.scores)[rows], np.flatnonzero(is_listed[rows])
    images, image_of_listed = np.unique(
        to_numpy(detections.image_of_row())[rows[listed]], return_inverse=True
    )
    columns = {
        "score": scores,
        "classIndex": class_of_rows(result)[rows],
        "trueAt": true[rows],
        "falseAt": false[rows],
        "listed": listed,
        "imageOfListed": image_of_listed,
    }
    names = result.image_files or result.image_ids
    return {
        "ious": ious,
        "confidences": _confidences(scores, best),
        "aps": _kinds_of_ap(result.rules),
        "classNames": result.class_names,
        "targets": result.target_counts.tolist(),
        "imageNames": [str(names[index]) for index in images],
        "tableLength": {"all": _MOST_ROWS, "one": length},
        "columns": {name: _packed(column) for name, column in columns.items()},
    }


def _thresholds(rules: Protocol) -> list[float]:
    """The rules' thresholds, with COCO's if they are too few for a slider."""
    given = sorted(set(rules.iou_thresholds))
    if len(given) < 5:
        return sorted(given + [t for t in COCO.iou_thresholds if rules.threshold_index(t) is None])
    return given[:: -(-len(given) // _MOST_THRESHOLDS)]


def _outcome_bits(result: Evaluation, ious: list[float]) -> np.ndarray:
    """`(2, N)`: a bit for each IoU at which a detection is a true positive, and a false one."""
    bits = np.zeros((2, len(result.ranking.order)), np.uint32)
    for place, iou in enumerate(ious):
        positives = positives_at(result, iou)
        bits[0] |= positives.true * np.uint32(1 << place)
        bits[1] |= positives.false * np.uint32(1 << place)
    return bits


def _best_of_each_class(result: Evaluation, count: int) -> np.ndarray:
    """Whether each detection is among the `count` highest scores of its class."""
    order, starts = to_numpy(result.ranking.order), to_numpy(result.ranking.starts)
    rank = np.arange(len(order)) - starts[:-1].repeat(np.diff(starts))
    return flag(keep(order, rank < count), len(order))


def _confidences(ranked: np.ndarray, best: float | None) -> list[float]:
    """The slider's steps: hundredths, the best F1's, and quantiles for scores that crowd."""
    finite = ranked[np.isfinite(ranked)]
    are_probabilities = 0 <= finite.min(initial=0) <= finite.max(initial=0) <= 1
    steps = set((np.arange(101) / 100).tolist() if are_probabilities else ())
    if len(finite):
        places = np.linspace(0, len(finite) - 1, 26 if are_probabilities else 101).astype(int)
        steps |= {float(str(score)) for score in finite[places]}  # as short as their type allows
    return sorted(steps | ({best} if best is not None and np.isfinite(best) else set()))


def _kinds_of_ap(rules: Protocol) -> list[dict[str, Any]]:
    """The one of the rules, then the usual ones that differ from it."""
    recalls = () if rules.interpolation == "continuous" else tuple(rules.recall_thresholds)
    name = f"{len(recalls)}-point" if rules.interpolation.endswith("-point") else None
    kinds = {name or rules.interpolation: recalls}
    kinds |= {name: recalls for name, recalls in _USUAL_APS.items() if name not in kinds}
    return [{"name": name, "recalls": recalls} for name, recalls in kinds.items()]


def _packed(column: np.ndarray) -> dict[str, str]:
    """Deflated, in base 64. All first bytes come first, and so on, since they are much alike."""
    if column.dtype.kind != "f":
        column = column.astype(np.min_scalar_type(column.max(initial=0)))
    planes = column.astype(column.dtype.newbyteorder("<"))[:, None].view(np.uint8).T
    deflater = zlib.compressobj(strategy=zlib.Z_RLE)
    data = deflater.compress(planes.tobytes()) + deflater.flush()
    return {"type": column.dtype.name, "data": base64.b64encode(data).decode()}
