"""Look at some images only, at each one, or for the worst."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from torchmap.analysis.operating import best_f1, rates
from torchmap.analysis.positives import (
    class_of_rows,
    confident,
    positives_at,
    ratio,
    require_evaluation,
    required_targets,
)
from torchmap.arrays.backend import to_numpy
from torchmap.engine.averages import measure
from torchmap.errors import InputError
from torchmap.results.evaluation import Evaluation
from torchmap.results.summary import class_means
from torchmap.results.tables import Table
from torchmap.structures import Batch, ImageId


def subset(result: Evaluation, image_ids: Iterable[ImageId]) -> Evaluation:
    """The evaluation of some of `result.image_ids`, without matching again."""
    require_evaluation(result)
    place = {image_id: index for index, image_id in enumerate(result.image_ids)}
    wanted = image_ids.tolist() if hasattr(image_ids, "tolist") else list(image_ids)
    if unknown := [i for i in wanted if isinstance(i, bool) or i not in place]:
        raise InputError(f"No image has the id {unknown[0]!r}. Choose among result.image_ids.")
    chosen = sorted({place[image_id] for image_id in wanted})
    images, files = np.array(chosen, np.int64), result.image_files
    part = replace(
        result,
        image_ids=[result.image_ids[index] for index in chosen],
        image_files=files and [files[index] for index in chosen],
        image_sizes=result.image_sizes and [result.image_sizes[index] for index in chosen],
        load_inputs=result.load_inputs and partial(_inputs_of, result, images),
    )
    rankings = {view: each.ranking for view, each in result.measured.items()}
    return part.measured_from({k: v.outcomes.of_images(images) for k, v in rankings.items() if v})


def _inputs_of(result: Evaluation, images: np.ndarray) -> Batch:
    return result.inputs.of_images(images)


def per_image(
    result: Evaluation, confidence: float | None = None, iou: float | None = None
) -> Table:
    """Each image's counts and rates at `confidence` and `iou`, and its `ap`. NaN is undefined.

    `ap` is the mAP of that image alone: from all its detections, over the result's thresholds and
    the classes that it has targets of. So it overlooks false positives of other classes.
    """
    require_evaluation(result)
    tp, fp, targets = _counts(result, confidence, iou)
    return _by_image(result, targets=targets, **rates(tp, fp, targets), ap=_aps(result))


def worst_images(
    result: Evaluation,
    count: int | None = 20,
    confidence: float | None = None,
    iou: float | None = None,
) -> Table:
    """The `count` images with the most false positives and misses; with `None`, all.

    By default, `confidence` is that of the best F1.
    """
    require_evaluation(result)
    if confidence is None:
        confidence = best_f1(result, iou=iou).confidence
    tp, fp, targets = _counts(result, confidence, iou)
    table = _by_image(result, errors=fp + targets - tp, tp=tp, fp=fp, fn=targets - tp)
    return table.where(np.argsort(-table["errors"], kind="stable")[:count])


def _by_image(result: Evaluation, **columns: np.ndarray) -> Table:
    table = Table(image_id=list(result.image_ids), **columns)
    if result.image_files is not None:
        table["file"] = list(result.image_files)
    return table


def _counts(result: Evaluation, confidence: float | None, iou: float | None) -> list[np.ndarray]:
    """Each image's true positives, false positives and targets."""
    positives, outcomes = positives_at(result, iou), result.ranking.outcomes
    kept = confident(positives.scores, confidence)
    return [
        outcomes.detections.counts_of(np.flatnonzero(positives.true & kept)),
        outcomes.detections.counts_of(np.flatnonzero(positives.false & kept)),
        outcomes.targets.counts_of(np.flatnonzero(required_targets(result))),
    ]


def _aps(result: Evaluation) -> np.ndarray:
    """The engine takes each class of each image for a class of its own."""
    outcomes, classes = result.ranking.outcomes.map(to_numpy), len(result.labels)
    cell = outcomes.detections.image_of_row() * classes + class_of_rows(result)
    target_cell = outcomes.targets.image_of_row() * classes + to_numpy(result.ranking.target_class)
    cell[~np.isin(cell, target_cell)] = -1  # those without targets have no AP, so one will do
    by_cell = replace(
        outcomes,
        detections=replace(outcomes.detections, labels=cell),
        targets=replace(outcomes.targets, labels=target_cell),
    )
    cells, averages, _ = measure(by_cell, result.rules, 1, ())
    aps = class_means(averages, result.rules)["ap"]
    image, aps = cells[~np.isnan(aps)] // classes, aps[~np.isnan(aps)]
    return ratio(*(np.bincount(image, weights, len(outcomes)) for weights in (aps, None)))
