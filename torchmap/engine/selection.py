"""Drop the rows that are not to be scored: padding, low scores, and what NMS suppresses."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from torchmap.backend import (
    Array,
    block_count,
    cast,
    concat,
    in_parallel,
    namespace,
    nonzero,
    quietly,
    take,
)
from torchmap.engine.cells import number_cells
from torchmap.engine.nms import survivors
from torchmap.geometry import box_shapes
from torchmap.options import Options
from torchmap.structures import Batch, Detections, Pairs


def image_blocks(batch: Batch) -> list[slice]:
    """Consecutive images in even groups of about one block of detections."""
    ends, total = batch.detections.counts.cumsum(), len(batch.detections)
    blocks = block_count(total, batch.device)
    cuts = np.searchsorted(ends, np.arange(1, blocks) * total // blocks, side="right").tolist()
    return [slice(*ends) for ends in pairwise([*sorted({0, *cuts}), len(batch)])]


def select(batch: Batch, options: Options) -> Batch:
    """The rows of `batch` to score. Rows with bad values stay, so that the checks find them."""
    found, truth = batch.detections, batch.targets
    if found.valid is not None or truth.valid is not None:
        batch = replace(
            batch, detections=replace(found, valid=None), targets=replace(truth, valid=None)
        )
        batch = _keep(batch, found.valid, truth.valid)
    if options.score_threshold is not None:
        batch = _keep(batch, ~(batch.detections.scores < options.score_threshold))
    if (threshold := options.nms_iou_threshold) is not None:
        blocks = [batch.detections.of_images(images) for images in image_blocks(batch)]
        work = partial(_surviving, box_format=options.box_format, threshold=threshold)
        batch = _keep(batch, concat(in_parallel(work, blocks, batch.device)))
    return batch


@quietly
def _surviving(found: Detections, box_format: str, threshold: float) -> Array:
    labels = cast(found.labels, "int64")
    (cell,) = number_cells([found.image_of_row()], [labels])
    keep = survivors(box_shapes(found.boxes, box_format), found.scores, cell, threshold)
    return keep | namespace(keep).isnan(found.scores) | (labels != found.labels)


def _keep(batch: Batch, detections: Array | None, targets: Array | None = None) -> Batch:
    """The rows flagged on each side; all of them where there are no flags."""
    found, truth, overlaps = batch.detections, batch.targets, batch.mask_overlaps
    if detections is not None:
        found = found.keep(nonzero(detections))
    if targets is not None:
        truth = truth.keep(nonzero(targets))
    if overlaps is not None:
        ends = [
            rows if keep is None else take(keep.cumsum(0) * keep - 1, rows)  # -1 if dropped
            for rows, keep in zip(
                overlaps.rows_in(batch.detections, batch.targets), (detections, targets)
            )
        ]
        pairs = nonzero((ends[0] >= 0) & (ends[1] >= 0))
        columns = (take(column, pairs) for column in (*ends, overlaps.value))
        overlaps = Pairs.between(found, truth, *columns)
    return replace(batch, detections=found, targets=truth, mask_overlaps=overlaps)
