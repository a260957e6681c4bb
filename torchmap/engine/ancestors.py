"""Apply a class hierarchy to the ground truth: a cat is an animal, and no animal means no cat."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from torchmap.arrays.backend import Array, argsort, beside, cast, concat, nonzero, take
from torchmap.arrays.primitives import expand, indices, is_first, locate
from torchmap.engine.repeats import first_equal
from torchmap.hierarchy import by_labels
from torchmap.options import Options
from torchmap.structures import Batch, ClassList, Targets


def with_ancestors(batch: Batch, options: Options) -> Batch:
    """Targets and positive labels are copied up the hierarchy, and negative labels down it."""
    if not options.class_hierarchy:
        return batch
    pairs = by_labels(options.class_hierarchy, options.class_names)
    upward = np.array(sorted(set(pairs)), np.int64)
    downward = np.array(sorted({pair[::-1] for pair in pairs}), np.int64)
    targets, source = _with_copies(batch.targets, upward)
    new = nonzero(~_already_there(targets, source))
    targets, source = targets.keep(new), take(source, new)

    overlaps = batch.mask_overlaps
    if overlaps is not None:  # a copy overlaps what its source does
        detection, target = overlaps.rows_in(batch.detections, batch.targets)
        first, stop = locate(source, target, target)
        pair, copy = expand(first, stop - first)
        overlaps = overlaps.keep(pair).moved(batch.detections, targets, take(detection, pair), copy)
    positive, negative = (
        None if labels is None else _with_copies(labels, links)[0]
        for labels, links in ((batch.positive, upward), (batch.negative, downward))
    )
    return replace(
        batch, targets=targets, mask_overlaps=overlaps, positive=positive, negative=negative
    )


def _with_copies[Table: (Targets, ClassList)](
    table: Table, links: np.ndarray
) -> tuple[Table, Array]:
    """Each row, followed by a copy for each label that its own links to; and each one's source."""
    labels = table.labels
    linking, linked = (beside(labels, column.copy()) for column in links.T)
    first, stop = locate(linking, labels, labels)
    row, link = expand(first, stop - first)
    source = concat([indices(labels), row])
    order = argsort(source)
    source, labels = take(source, order), take(concat([labels, take(linked, link)]), order)
    return replace(table.keep(source), labels=labels), source


def _already_there(targets: Targets, source: Array) -> Array:
    """Whether each row is a copy of which the ground truth had its own, being expanded before."""
    is_copy = ~is_first(source)
    return is_copy & ~take(is_copy, first_equal(targets, cast(is_copy, "int64")))
