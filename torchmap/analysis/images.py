"""Look at some images only, or for the worst ones."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from torchmap.analysis.positives import confident, positives_at
from torchmap.arrays.backend import offsets, to_numpy
from torchmap.arrays.primitives import lengths
from torchmap.errors import InputError
from torchmap.results.evaluation import Evaluation
from torchmap.results.tables import Table
from torchmap.structures import Batch, ImageId


def subset(result: Evaluation, image_ids: Iterable[ImageId]) -> Evaluation:
    """The evaluation of some of `result.image_ids`, without matching again."""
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


def worst_images(
    result: Evaluation,
    count: int | None = 20,
    confidence: float | None = None,
    iou: float | None = None,
) -> Table:
    """The `count` images with the most false positives and misses; with `None`, all."""
    positives, outcomes = positives_at(result, iou), result.ranking.outcomes
    kept = confident(positives.scores, confidence)
    tp, fp = (
        lengths(offsets(flags & kept)[outcomes.detections.starts()])
        for flags in (positives.true, positives.false)
    )
    fn = lengths(offsets(to_numpy(outcomes.targets.counted & 1))[outcomes.targets.starts()]) - tp
    table = Table(image_id=list(result.image_ids), errors=fp + fn, tp=tp, fp=fp, fn=fn)
    if result.image_files is not None:
        table["file"] = list(result.image_files)
    return table.where(np.argsort(-table["errors"], kind="stable")[:count])
