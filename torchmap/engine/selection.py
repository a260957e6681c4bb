"""Drop the rows that are not to be scored: padding, low scores, and what NMS suppresses."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from torchmap.arrays.backend import (
    Array,
    beside,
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
from torchmap.engine.nms import survivors, survivors_at_each
from torchmap.geometry.boxes import box_shapes
from torchmap.options import Options
from torchmap.structures import Batch, Detections


def image_blocks(batch: Batch) -> list[slice]:
    """Consecutive images in even groups of about one block of detections."""
    ends, total = batch.detections.counts.cumsum(), len(batch.detections)
    blocks = block_count(total, batch.device)
    cuts = np.searchsorted(ends, np.arange(1, blocks) * total // blocks, side="right").tolist()
    return [slice(*ends) for ends in pairwise([*sorted({0, *cuts}), len(batch)])]


def select(batch: Batch, options: Options) -> Batch:
    """The rows of `batch` to score. Rows with bad values stay, so that the checks find them."""
    detections, targets = batch.detections, batch.targets
    if detections.valid is not None or targets.valid is not None:
        batch = replace(
            batch, detections=replace(detections, valid=None), targets=replace(targets, valid=None)
        )
        batch = keep_rows(batch, detections.valid, targets.valid)
    if batch.mask_overlaps is not None:
        batch = replace(
            batch, mask_overlaps=batch.mask_overlaps.keep(nonzero(batch.mask_overlaps.value))
        )
    if options.score_threshold is not None:
        batch = keep_rows(batch, ~(batch.detections.scores < options.score_threshold))
    if (threshold := options.nms_iou_threshold) is not None:
        blocks = [batch.detections.of_images(images) for images in image_blocks(batch)]
        work = partial(_surviving, box_format=options.box_format, threshold=threshold)
        batch = keep_rows(batch, concat(in_parallel(work, blocks, batch.device)))
    return batch


def after_each_nms(batch: Batch, box_format: str, thresholds: Sequence[float]) -> Iterator[Batch]:
    """A checked batch after NMS at each of the thresholds."""

    @quietly
    def work(images: slice) -> list[Array]:
        block = batch.detections.of_images(images)
        (cell,) = number_cells([block.image_of_row()], [block.labels])
        return survivors_at_each(
            box_shapes(block.boxes, box_format), block.scores, cell, thresholds
        )

    for flags in zip(*in_parallel(work, image_blocks(batch), batch.device)):
        yield keep_rows(batch, concat(flags))


@quietly
def _surviving(detections: Detections, box_format: str, threshold: float) -> Array:
    labels = cast(detections.labels, "int64")
    (cell,) = number_cells([detections.image_of_row()], [labels])
    shapes = box_shapes(detections.boxes, box_format)
    shapes.malformed |= namespace(cell).isnan(detections.scores)  # so it stays, and beats nothing
    return survivors(shapes, detections.scores, cell, threshold) | (labels != detections.labels)


def of_classes(batch: Batch, labels: Sequence[int]) -> Batch:
    sides = batch.detections.labels, batch.targets.labels
    chosen = beside(sides[0], np.array(labels, np.int64))
    return keep_rows(batch, *(namespace(chosen).isin(side, chosen) for side in sides))


def keep_rows(
    batch: Batch, detection_flags: Array | None, target_flags: Array | None = None
) -> Batch:
    """The rows flagged on each side; all of them where there are no flags."""
    detections, targets, overlaps = batch.detections, batch.targets, batch.mask_overlaps
    if detection_flags is not None:
        detections = detections.keep(nonzero(detection_flags))
    if target_flags is not None:
        targets = targets.keep(nonzero(target_flags))
    if overlaps is not None:
        ends = [
            rows if keep is None else take(keep.cumsum(0) * keep - 1, rows)  # -1 if dropped
            for rows, keep in zip(
                overlaps.rows_in(batch.detections, batch.targets), (detection_flags, target_flags)
            )
        ]
        pairs = nonzero((ends[0] >= 0) & (ends[1] >= 0))
        overlaps = overlaps.keep(pairs).moved(detections, targets, *(take(e, pairs) for e in ends))
    return replace(batch, detections=detections, targets=targets, mask_overlaps=overlaps)
