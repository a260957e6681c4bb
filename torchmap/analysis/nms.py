"""Which NMS threshold to deploy."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from torchmap.analysis.positives import require_evaluation
from torchmap.engine.selection import after_each_nms
from torchmap.errors import InputError, fractions
from torchmap.results.evaluation import Evaluation
from torchmap.results.tables import Table


def nms_sweep(result: Evaluation, thresholds: Iterable[float]) -> Table:
    """The summary after NMS at each threshold, as separate runs would give it, and the boxes kept.

    `result` must come from the raw predictions, without `nms_iou_threshold`.
    """
    require_evaluation(result)
    thresholds = fractions("thresholds", thresholds)
    if result.options.nms_iou_threshold is not None:
        raise InputError("NMS has been applied already. Score without nms_iou_threshold first.")
    if result.inputs.detections.boxes is None:
        raise InputError("NMS compares boxes, and these predictions have none.")
    rows = []
    for batch in after_each_nms(result.inputs, result.options.box_format, thresholds):
        thinned = result.matched_again(inputs=batch)
        rows.append(thinned.scalars() | {"detections": len(batch.detections)})
    columns = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    return Table(nms_iou_threshold=np.array(thresholds), **columns)
