"""Name the four or five numbers of a line that has no header, by their form or by convention.

                 pixels                    fractions of the image
    targets      x1 y1 x2 y2               cx cy w h
    detections   score x1 y1 x2 y2         cx cy w h score

Stating the layout of the box does not move the score.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from torchmap.arrays.backend import Array, quietly
from torchmap.errors import warn
from torchmap.geometry.boxes import convert_boxes
from torchmap.io.annotations import Annotations, Reading, Source
from torchmap.io.columns import BOXES, UPRIGHT, Columns
from torchmap.io.described import annotations_in, with_objects
from torchmap.io.scale import is_normalized, like_fractions
from torchmap.io.sheets import Sheet

_ROUNDING, _FAR = 0.02, 0.1  # of the image: how far a clipped and an unclipped box may leave it
_SAMPLE = 20_000  # lines from all over the files, by which their order is told
_STRAY = 0.1  # the share of the boxes that may go further
_MOST_INVERTED = 0.02  # of the detections; more suggest another layout


def numbered(scored: bool) -> Columns:
    """What to call the numbers until they have names."""
    return tuple(f"number {place + 1}" for place in range(4 + scored))


def read_bare(sheet: Sheet, source: Source) -> Annotations:
    """`sheet` has the `numbered` columns, and any others under their names."""
    places = numbered(source.scored)
    rows = with_objects(sheet, places)
    numbers = np.stack([rows.numbers(place) for place in places]).T  # each column contiguous
    scale = source.scale or ("normalized" if source.format == "yolo" else None)
    normalized = is_normalized(numbers[:, source.scored : 4], scale, rows.error)
    stated = _stated_layout(rows, source, normalized)
    layout = stated or ("cxcywh" if normalized else "xyxy")
    sample = numbers[:: len(numbers) // _SAMPLE + 1]
    is_last = source.scored and _score_is_last(sample, layout, normalized, source)
    if not stated and len(rows):
        refuse = _refuse_corners if normalized else _refuse_sizes
        refuse(rows, numbers[:, :4] if is_last else numbers[:, -4:], source)
    if is_last and normalized:
        _note_track_ids(numbers[:, 4], source)

    names = dict(zip(places, _names(layout, is_last, source.scored)))
    named = replace(sheet, columns={names.get(k, k): v for k, v in sheet.columns.items()})
    annotations = annotations_in(named, source, [] if stated else UPRIGHT[1:], normalized)
    if not normalized:
        return annotations
    is_open = source.scored and source.format != "yolo"
    others = _other_orders(sheet, layout, is_last, bool(stated)) if is_open else []
    return replace(annotations, other_readings=others)


def _names(layout: str, is_last: bool, scored: bool = True) -> Columns:
    return (*BOXES[layout], "score") if is_last else (*["score"] * scored, *BOXES[layout])


def _stated_layout(sheet: Sheet, source: Source, normalized: bool) -> str | None:
    if source.format == "yolo" or source.layout:
        return source.layout or "cxcywh"
    if normalized and source.box_format not in (None, "cxcywh"):
        raise sheet.error(  # it serves both sides, and may have been meant for the other
            np.ones(1, bool),
            f"`box_format` is for pixels. For this, pass `{source.reader}(format='yolo')` or "
            f"{source.box_format}{source.offer}",
        )
    return source.box_format


def _score_is_last(numbers: np.ndarray, layout: str, normalized: bool, source: Source) -> bool:
    """The usual order holds unless the numbers rule it out."""
    if source.format == "yolo":
        return True
    first, last = like_fractions(numbers[:, :1]), like_fractions(numbers[:, 4:])
    if first != last:  # the score is the end that is on another scale than the box
        return last != normalized
    if not normalized:
        return False
    as_last, as_first = _misfits(numbers[:, :4], layout, _FAR), _misfits(numbers[:, 1:], layout)
    if as_first.sum() > _STRAY * len(numbers):
        return True
    chance = max(_STRAY * len(numbers), 5 * as_first.sum(), 0 if layout == "xyxy" else 2)
    return not (as_last.sum() > chance or _first_is_rounded(numbers))


@quietly
def _first_is_rounded(numbers: np.ndarray) -> bool:
    """A tool writes the four coordinates alike, and may give the score fewer digits."""
    is_rounded = (abs(numbers - numbers.round(3)) < 1e-7).all(0)
    return bool(is_rounded[0] and not is_rounded[1:].any() and len(set(numbers[:, 0])) > 2)


@quietly
def _misfits(boxes: np.ndarray, layout: str, margin: float = _ROUNDING) -> Array:
    """Whether each normalized box is inverted, or leaves its image by more than the margin."""
    corner, far_corner = np.hsplit(convert_boxes(boxes, layout, "xyxy"), 2)
    return ((corner < -margin) | (far_corner > 1 + margin) | (far_corner < corner)).any(1)


def _refuse_corners(sheet: Sheet, boxes: np.ndarray, source: Source) -> None:
    """Labels are clipped to their image, and detections may not be."""
    if (boxes[:, 2:] < boxes[:, :2]).any():
        return
    misfits = _misfits(boxes, "cxcywh", _FAR if source.scored else _ROUNDING)
    if misfits.mean() > _STRAY:
        raise sheet.error(
            misfits,
            f"these may be corners or YOLO's boxes. Pass `{source.reader}(format='xyxy')` or yolo"
            + source.offer,
        )


def _refuse_sizes(sheet: Sheet, boxes: np.ndarray, source: Source) -> None:
    """A model may invert a few boxes. No target may be inverted, whatever the layout."""
    inverted = (boxes[:, 2:] < boxes[:, :2]).any(1)
    if source.scored and inverted.sum() > max(_MOST_INVERTED * len(boxes), len(boxes) > 3):
        raise sheet.error(
            inverted,
            f"{inverted.sum():,} of {len(boxes):,} boxes are inverted as x1 y1 x2 y2. Pass "
            f"`read_detections(format='xywh')` for sizes, or xyxy to count them as errors"
            + source.offer,
        )


def _note_track_ids(scores: np.ndarray, source: Source) -> None:
    if scores.max(initial=0) > 1 and (scores == scores.round()).all():
        warn(
            f"The lines of {source.path} end in whole numbers, which are taken for scores. If they "
            "are a tracker's ids, save the scores too (YOLO tools do with save_conf)."
        )


def _other_orders(sheet: Sheet, layout: str, is_last: bool, is_stated: bool) -> list[Reading]:
    """What else five fractions could mean."""

    def remedy(other: str, end: bool) -> str:
        stated, usual = (
            ",".join(_described(sheet, _names(*order)))
            for order in ((other, end), (layout, is_last))
        )
        return f"`read_detections(columns='{stated}')`, and else {usual}"

    return [
        Reading(other, remedy(other, end), is_last - end)
        for other in ([layout] if is_stated else UPRIGHT)
        for end in (True, False)
        if (other, end) != (layout, is_last)
    ]


def _described(sheet: Sheet, names: Columns) -> list[str]:
    """All of the sheet's columns, as the user would state them."""
    stated = dict(zip(numbered(True), names)) | {"file": "image"}
    return [stated.get(name, name) for name in sheet.columns]
