"""Folders of text files, one for each image and one line for each box.

ground truth   class [difficult] x1 y1 x2 y2 [difficult]
detections     class score x1 y1 x2 y2
YOLO           class cx cy w h [score]     (normalized)
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from torchmap.io.annotations import Annotations, Category, Image, factorize
from torchmap.io.files import stem_of
from torchmap.io.text_layouts import (
    check_targets,
    detection_layout,
    is_normalized,
    split_off_scores,
    target_layout,
)
from torchmap.io.text_lines import Lines, read_lines

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_INDEX = re.compile(r"([0-9]{1,18})(\.0*|\.0+e\+00)?")


class Hints(NamedTuple):
    """What the user has said about the files."""

    layout: str | None  # "yolo" or a box format; `None` to tell by the values
    pixel_format: str | None  # the layout, if the boxes turn out to be in pixels
    names: Collection[str]


def read_text_files(source: Path, files: Iterable[Path], scored: bool, hints: Hints) -> Annotations:
    lines = read_lines(files, scored)
    if scored:
        classes = lines.heads
        _check_classes(lines, classes, hints.names, scored)
        layout = hints.layout or detection_layout(lines, hints.pixel_format)
        scores, boxes = split_off_scores(lines, layout)
        columns = {"scores": scores}
    else:
        classes, boxes, difficult = _split_off_flags(lines, hints.names)
        _check_classes(lines, classes, hints.names, scored)
        layout = hints.layout or target_layout(lines, boxes, hints.pixel_format)
        check_targets(lines, boxes, layout)
        columns = {"difficult": difficult}
    categories, category = factorize(_categories(classes))
    return Annotations(
        str(source),
        [Image(None, path.name, stem_of(path.name)) for path in lines.files],
        categories,
        lines.image,
        category[lines.head],
        np.ascontiguousarray(boxes),
        "cxcywh" if layout == "yolo" else layout,
        columns,
        normalized=is_normalized(boxes),
    )


def _split_off_flags(
    lines: Lines, names: Collection[str]
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The class of each head, the boxes, and whether each line is difficult.

    The flag is the word `difficult`, or a column of 0 and 1 before or after every box.
    """
    splits = [head.rpartition(" ") for head in lines.heads]
    classes, extras = [split[0] for split in splits], [split[2] for split in splits]
    numeric = [
        bool(name and _NUMBER.fullmatch(extra)) and head not in names
        for head, name, extra in zip(lines.heads, classes, extras)
    ]
    if numeric and all(numeric):
        before = np.array([extra.replace(",", ".") for extra in extras], np.float64)[lines.head]
        flag_before, flag_after = (np.isin(c, (0, 1)).all() for c in (before, lines.numbers[:, 3]))
        if flag_after and not is_normalized(lines.numbers):
            return classes, np.column_stack([before, lines.numbers[:, :3]]), lines.numbers[:, 3] > 0
        if flag_before:
            return classes, lines.numbers, before > 0
    elif any(numeric) and all(
        e in ("0", "1") for e, is_number in zip(extras, numeric) if is_number
    ):
        raise lines.error(
            np.array(numeric)[lines.head],
            "the number after the class may be part of its name or a difficult flag. List the "
            "classes with --names, or write the flag as the word 'difficult'",
        )
    worded = [
        bool(name) and e.lower() == "difficult" and h not in names
        for h, name, e in zip(lines.heads, classes, extras)
    ]
    classes = [
        name if flagged else head for head, name, flagged in zip(lines.heads, classes, worded)
    ]
    return classes, lines.numbers, np.array(worded, bool)[lines.head]


def _check_classes(lines: Lines, classes: list[str], names: Collection[str], scored: bool) -> None:
    """A name such as "boeing 747" is fine. One that ends in a fraction or two numbers is not."""
    lone = {name for name in classes if " " not in name}

    def has_stray_number(name: str) -> bool:
        *words, last = name.split()
        if name in names or not words or not _NUMBER.fullmatch(last):
            return False
        return not last.isdigit() or bool(_NUMBER.fullmatch(words[-1])) or " ".join(words) in lone

    stray = np.array([has_stray_number(name) for name in classes], bool)[lines.head]
    if stray.any():
        if len(classes[lines.head[stray.argmax()]].split()) > 3:
            raise lines.error(stray, "text files give only boxes, not polygons or keypoints")
        hint = "" if scored else " Are these detections, with a score?"
        raise lines.error(
            stray,
            f"there are too many numbers.{hint} If one is part of the class, list it with --names",
        )


def _categories(classes: list[str]) -> list[Category]:
    indices = [_INDEX.fullmatch(name) for name in classes]
    if all(indices):
        return [Category(id=int(index[1])) for index in indices if index]
    return [Category(name=name) for name in classes]
