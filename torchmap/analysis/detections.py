"""What became of each single detection and target."""

from __future__ import annotations

import math

import numpy as np

from torchmap.analysis.operating import OUTCOMES, ranked_rows, rates
from torchmap.analysis.places import bounds_of, box_column
from torchmap.analysis.positives import (
    Positives,
    chosen_iou,
    class_of_rows,
    confident,
    having,
    of_class,
    options_at,
    positives_at,
    require_evaluation,
    required_targets,
)
from torchmap.arrays.backend import argsort, nonzero, offsets, to_numpy
from torchmap.engine.matching import in_blocks, match
from torchmap.engine.pairs import Edges
from torchmap.engine.roles import assign_roles
from torchmap.results.evaluation import Evaluation
from torchmap.results.tables import Table
from torchmap.structures import Batch

_DIGITS = 6  # of a coordinate, which hides what converting its format adds


def matches(result: Evaluation, iou: float | None = None, confidence: float | None = None) -> Table:
    """A row for each detection that scores `confidence` or more, and for each target they miss.

    Image by image, the detections come in their given order, and then the misses. The columns:

    - `image_id`, `label`, `name`, `score`, and `file` if the images have names.
    - `outcome`: "TP", "FP", "FN", or "ignored", such as on a crowd or beyond the cap.
    - `index`: the detection's place among those of its image that NMS and `score_threshold` left.
    - `target`, `overlap`: the place in its image of the target that was taken or missed, and the
      overlap that decided.
    - `boxes`, `target_boxes`: the xyxy bounds of the detection and of the target.

    Where a row lacks one side, its place is -1 and its numbers are NaN.
    """
    require_evaluation(result)
    iou = chosen_iou(result, iou)
    inputs, result = result.inputs, having(result, [iou])
    positives, taken = positives_at(result, iou), _taken(result, inputs, iou)
    detections, targets = inputs.detections, inputs.targets
    target_of, overlap_of = np.full(len(detections), -1), np.full(len(detections), math.nan)
    target_of[taken.detection], overlap_of[taken.detection] = taken.target, taken.overlap
    kept, missed = confident(positives.scores, confidence), required_targets(result)
    missed[target_of[kept & positives.true]] = False

    # Each row of the table is a detection, a target or both, with -1 for none.
    detection = np.append(np.flatnonzero(kept), np.full(missed.sum(), -1))
    target = np.append(target_of[kept], np.flatnonzero(missed))
    images = [to_numpy(side.image_of_row()) for side in (detections, targets)]
    image = np.append(images[0][kept], images[1][missed])
    label = np.append(to_numpy(detections.labels)[kept], to_numpy(targets.labels)[missed])
    order = argsort(image)
    detection, target, image, label = (c[order] for c in (detection, target, image, label))

    labels, place = np.unique(label, return_inverse=True)
    names = [result.options.class_names.get(k, str(k)) for k in labels.tolist()]
    bounds, target_bounds = (bounds_of(side, inputs, result) for side in (detections, targets))
    table = Table(
        image_id=np.array(result.image_ids, object)[image],
        label=label,
        name=np.array(names, object)[place],
        outcome=_at(_outcomes(positives), detection, "FN"),
        score=_at(positives.scores, detection),
        index=np.where(detection < 0, -1, detection - detections.starts()[image]),
        target=np.where(target < 0, -1, target - targets.starts()[image]),
        overlap=_at(overlap_of, detection),
        boxes=box_column(_at(bounds, detection), _DIGITS),
        target_boxes=box_column(_at(target_bounds, target), _DIGITS),
    )
    if result.image_files is not None:
        table["file"] = np.array(result.image_files, object)[image]
    return table


def ranked_detections(
    result: Evaluation, label: int | str | None = None, iou: float | None = None
) -> Table:
    """The detections of `matches` in the order that AP uses, with each class's running counts."""
    result, index = of_class(result, label)
    positives, detections = positives_at(result, iou), result.ranking.outcomes.detections
    rows = to_numpy(result.ranking.order)
    if index is not None:
        rows, _ = ranked_rows(result, positives, index)
    classes, image = class_of_rows(result)[rows], to_numpy(detections.image_of_row())[rows]
    first = np.searchsorted(classes, classes)
    tp, fp = (
        sums[1:] - sums[first]
        for sums in (offsets(positives.true[rows]), offsets(positives.false[rows]))
    )
    return Table(
        label=result.labels[classes],
        name=np.array(result.class_names, object)[classes],
        image_id=np.array(result.image_ids, object)[image],
        index=rows - detections.starts()[image],
        score=positives.scores[rows],
        outcome=_outcomes(positives)[rows],
        **rates(tp, fp, result.target_counts[classes]),
    )


def _taken(result: Evaluation, inputs: Batch, iou: float) -> Edges:
    """The pairs that the engine matches at this threshold, ignored targets included."""
    options = options_at(result, [iou])
    starts, target_starts = inputs.detections.starts(), inputs.targets.starts()

    def of_block(block: Batch, images: slice) -> Edges:
        found = match(assign_roles(block, result.view, options), options.rules)
        ((won,),) = found.won  # one cap and one lane
        detection, target, overlap = map(to_numpy, found.edges.take(nonzero(won)))
        first = images.start
        return Edges(starts[first] + detection, target_starts[first] + target, overlap)

    pairs = Edges(*map(np.concatenate, zip(*in_blocks(inputs, of_block))))
    stands = to_numpy(result.ranking.outcomes.detections.matched)  # a cap on the class undoes some
    return pairs.take(np.flatnonzero(stands[pairs.detection]))


def _outcomes(positives: Positives) -> np.ndarray:
    return np.array(OUTCOMES, object)[positives.true + 2 * positives.false]


def _at(column: np.ndarray, rows: np.ndarray, absent: object = math.nan) -> np.ndarray:
    """`column[rows]`, with `absent` for the row -1."""
    return np.concatenate([column, np.full((1, *column.shape[1:]), absent, column.dtype)])[rows]
