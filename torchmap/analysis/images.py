"""Look at some images only, or for the worst ones."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from torchmap.analysis.verdicts import confident, verdicts
from torchmap.backend import to_numpy
from torchmap.errors import InputError
from torchmap.evaluation import Evaluation
from torchmap.primitives import lengths, offsets
from torchmap.structures import Batch, ImageId
from torchmap.tables import Table


def subset(result: Evaluation, image_ids: Iterable[ImageId]) -> Evaluation:
    """The evaluation of some of `result.image_ids`, without matching again."""
    place = {image_id: index for index, image_id in enumerate(result.image_ids)}
    wanted = image_ids.tolist() if hasattr(image_ids, "tolist") else list(image_ids)
    if unknown := [i for i in wanted if isinstance(i, bool) or i not in place]:
        raise InputError(f"No image has the id {unknown[0]!r}. Choose among result.image_ids.")
    chosen = sorted({place[image_id] for image_id in wanted})
    images, files = np.array(chosen, np.int64), result.image_files
    return replace(
        result,
        outcomes={view: outcomes.of_images(images) for view, outcomes in result.outcomes.items()},
        image_ids=[result.image_ids[index] for index in chosen],
        image_files=files and [files[index] for index in chosen],
        load_inputs=result.load_inputs and partial(_inputs_of, result, images),
    )


def _inputs_of(result: Evaluation, images: np.ndarray) -> Batch:
    return result.inputs.of_images(images)


def worst_images(
    result: Evaluation,
    count: int | None = 20,
    confidence: float | None = None,
    iou: float | None = None,
) -> Table:
    """The `count` images with the most false positives and misses; with `None`, all."""
    found, outcomes = verdicts(result, iou), result.ranking.outcomes
    kept = confident(found.scores, confidence)
    tp, fp = (
        lengths(offsets(flags & kept)[outcomes.detections.starts()])
        for flags in (found.hit, found.false)
    )
    fn = lengths(offsets(to_numpy(outcomes.targets.counted & 1))[outcomes.targets.starts()]) - tp
    table = Table(image_id=list(result.image_ids), errors=fp + fn, tp=tp, fp=fp, fn=fn)
    if result.image_files is not None:
        table["file"] = list(result.image_files)
    return table.where(np.argsort(-table["errors"], kind="stable")[:count])
