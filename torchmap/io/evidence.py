"""Look at what two files hold, for signs that they are not read or scored as was meant."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from torchmap.engine.pairs import Side, find_edges
from torchmap.errors import warn
from torchmap.geometry import Boxes
from torchmap.io.annotations import Annotations
from torchmap.primitives import argsort, descending, is_first, keep
from torchmap.protocols import Protocol
from torchmap.structures import Batch

_SAMPLE = 20_000  # detections that are looked at
_ON_TARGET = 0.7  # IoU
_ONE_IN = 20  # targets, at least, has such a detection under any model that has learned something


class Overlaps(NamedTuple):
    """The categories of some detections, and of the targets that they lie on."""

    found: np.ndarray
    truth: np.ndarray
    possible: int  # about how many a perfect model would have


def sample_overlaps(batch: Batch, box_format: str) -> Overlaps:
    """For some targets, the best-scored detection that lies on each."""
    images = min(len(batch), int(np.searchsorted(batch.detections.starts(), _SAMPLE)))
    sample = batch.of_images(slice(0, images))
    found, truth = sample.detections, sample.targets
    if found.boxes is None or truth.boxes is None:
        return Overlaps(found.labels[:0], truth.labels[:0], 0)
    sides = []
    for side in (found, truth):
        shapes = Boxes(side.boxes, box_format)
        rows = np.flatnonzero(~shapes.malformed)[:_SAMPLE]
        sides.append(Side(shapes, rows, side.image_of_row()[rows]))
    ours, theirs = sides
    edges = find_edges(ours, theirs, None, _ON_TARGET)
    detection, target = ours.rows[edges.detection], theirs.rows[edges.target]
    order = argsort(target, descending(found.scores[detection]))
    best = keep(order, is_first(target[order]))
    possible = min(len(ours.rows), len(theirs.rows))
    return Overlaps(found.labels[detection[best]], truth.labels[target[best]], possible)


def note_surprises(truth: Annotations, overlaps: Overlaps, rules: Protocol) -> None:
    """Say so if the boxes do not meet, or if the ground truth was made for other rules."""
    if len(overlaps.found) < overlaps.possible // _ONE_IN:
        warn(
            "Hardly any detection lies on a target. Unless the model is untrained, check the box "
            "format and the image ids. The boxes of COCO files are [x, y, width, height]."
        )
    difficult = truth.columns.get("difficult")
    if difficult is not None and difficult.any() and "difficult" not in rules.ignored_by:
        warn(
            f"{difficult.sum():,} targets are marked difficult, but {rules.name} rules count them "
            "like any other. --protocol voc leaves them out."
        )
    if not rules.federated and any(image.negative for image in truth.images):
        warn(f"{truth.source} is an LVIS file. For LVIS's own numbers, pass --protocol lvis.")
