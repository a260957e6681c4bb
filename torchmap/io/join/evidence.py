"""Look at what two files hold, for signs that they are not read or scored as was meant."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from torchmap.errors import InputError, warn
from torchmap.io.annotations import Annotations
from torchmap.io.join.sides import Side
from torchmap.options import parse_options
from torchmap.protocols import Protocol
from torchmap.scoring.diagnosis import CONVINCING
from torchmap.scoring.labels import LabelPairs, labels_on_targets
from torchmap.structures import Batch, Detections, Targets

_ONE_IN = 20  # targets, at least, has a detection on it under any model that has learned something
_SAMPLE = 20_000  # rows
_OUTSIDE = 1.05  # of the image's width or height


def sample_overlaps(detections: Side, targets: Side, sizes: np.ndarray | None) -> LabelPairs:
    """For the targets of the first images, the category of the best-scored box on each."""
    images = int(np.searchsorted(detections.counts.cumsum(), _SAMPLE)) + 1
    ours, theirs = (side.of_first(images) for side in (detections, targets))
    sizes = None if sizes is None else sizes[:images]
    batch = Batch(
        Detections(
            ours.counts, ours.column("category"), ours.upright(sizes), scores=ours.column("scores")
        ),
        Targets(theirs.counts, theirs.column("category"), theirs.upright(sizes)),
    )
    return labels_on_targets(batch, parse_options())


def refuse_misreadings(
    detections: Side, targets: Side, sizes: np.ndarray | None, overlaps: LabelPairs
) -> None:
    """Raise if another box format, or another image size, fits decisively better."""
    on_targets, is_poor = len(overlaps.predicted), 2 * len(overlaps.predicted) < overlaps.possible
    for place, side in enumerate((detections, targets)):
        for box_format, remedy in side.annotations.other_formats.items():
            other = replace(side, annotations=replace(side.annotations, box_format=box_format))
            sides = (other, targets) if place == 0 else (detections, other)
            better = len(sample_overlaps(*sides, sizes).predicted) if is_poor else 0
            if better >= max(3 * on_targets + 3, overlaps.possible / 4):
                why = f"{better:,} detections lie on targets, against {on_targets:,}"
            elif _share_outside(side) > 0.25 and _share_outside(other) == 0:
                why = (
                    f"all boxes lie inside their images, which {_share_outside(side):.0%} now leave"
                )
            else:
                continue
            raise InputError(
                f"{side.annotations.source} is read as {side.annotations.box_format}, but as "
                f"{box_format} {why}. If that is its format, pass {remedy}."
            )
    if is_poor and sizes is not None:
        _refuse_wrong_size(detections, targets, sizes)


def _share_outside(side: Side) -> float:
    """Of some boxes in pixels, the share that is inverted or leaves its image. It takes two."""
    side = side.of_first(int(np.searchsorted(side.counts.cumsum(), _SAMPLE)) + 1)
    sizes = np.array([image.size or (np.inf, np.inf) for image in side.images]).reshape(-1, 2)
    if side.annotations.normalized or len(side.rows) < 2:
        return 0
    boxes = side.upright(None)
    outside = (boxes[:, 2:] > _OUTSIDE * sizes.repeat(side.counts, 0)) | (
        boxes[:, 2:] < boxes[:, :2]
    )
    return float(outside.any(1).mean()) if outside.any(1).sum() > 1 else 0


def _refuse_wrong_size(detections: Side, targets: Side, sizes: np.ndarray) -> None:
    """One side was scaled by a stated size. The other's pixels should reach about as far."""
    sides = sorted((detections, targets), key=lambda side: side.annotations.normalized)
    size = detections.annotations.stated_size or targets.annotations.stated_size
    if size is None or sides[0].annotations.normalized or min(len(s.rows) for s in sides) < 3:
        return
    pixels, scaled = (np.nan_to_num(side.upright(sizes)[:, 2:], posinf=0) for side in sides)
    beyond = (pixels > _OUTSIDE * np.array(size)).any(1)
    reach, expected = (np.quantile(ends, 0.95, axis=0) for ends in (pixels, scaled))
    is_short = min(len(pixels), len(scaled)) >= CONVINCING and (reach < 0.75 * expected).any()
    if beyond.sum() > max(1, len(beyond) / 20) or is_short:
        right, bottom = pixels.max(0)
        raise InputError(
            f"The image size is given as {size[0]:g} wide and {size[1]:g} high, but the boxes of "
            f"{sides[0].annotations.source} reach {right:.0f} and {bottom:.0f}, and few lie on the "
            "other side's. Correct the size, or pass `images` if the pictures differ."
        )


def note_surprises(targets: Annotations, overlaps: LabelPairs, rules: Protocol) -> None:
    """Say so if the boxes do not meet, or if the ground truth was made for other rules."""
    if len(overlaps.predicted) < overlaps.possible // _ONE_IN:
        warn(
            "Hardly any detection lies on a target. Unless the model is untrained, check the box "
            "format and the image ids. The boxes of COCO files are [x, y, width, height]."
        )
    listed = next((image for image in targets.images if image.negative), None)
    if listed and listed.not_exhaustive is not None and not rules.federated:
        warn(f"{targets.source} is an LVIS file. For LVIS's own numbers, pass `protocol='lvis'`.")
    elif listed and not rules.class_lists:
        warn(f"{rules.name} rules ignore verified labels. `protocol='openimages'` uses them.")
