"""Folders of text files, one for each image and one line for each box.

    ground truth   class [difficult] x1 y1 x2 y2 [difficult]
    detections     class score x1 y1 x2 y2
    YOLO           class cx cy w h [score]     (normalized)

Lines are split from the right, so that a class name may hold spaces.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

import numpy as np

from torchmap.backend import Array
from torchmap.errors import InputError
from torchmap.io.annotations import Annotations, Category, Image, factorize
from torchmap.io.files import clean, read_text, stem_of

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_INDEX = re.compile(r"([0-9]{1,18})(\.0*|\.0+e\+00)?")
_UNIT = 1.25  # no normalized coordinate is larger
_MOST_OUTSIDE = 0.1  # of the boxes; more suggest another layout
_MOST_INVERTED = 0.02  # of the detections; more suggest another layout


@dataclass(frozen=True)
class _Lines:
    """Every non-blank line: its file, the text before its numbers, and the numbers."""

    files: list[Path]
    image: np.ndarray
    heads: list[str]
    head: np.ndarray  # index into `heads`
    numbers: np.ndarray

    def error(self, faulty: Array, problem: str) -> InputError:
        """About the first line that is flagged."""
        row = int(faulty.argmax())
        path = self.files[self.image[row]]
        filled = [
            (n, line) for n, line in enumerate(read_text(path).splitlines(), 1) if line.strip()
        ]
        number, line = filled[row - np.searchsorted(self.image, self.image[row])]
        return _line_error(path, number, line, problem)


def read_text_files(
    source: Path, files: Iterable[Path], scored: bool, layout: str | None, names: Collection[str]
) -> Annotations:
    """`layout` is a box format, "yolo", or `None` to tell pixel corners from YOLO by the values."""
    lines = _read_lines(files, scored)
    if scored:
        classes, numbers = lines.heads, lines.numbers
        layout = layout or _detection_layout(lines)
        scores, boxes = (
            (numbers[:, 4], numbers[:, :4]) if layout == "yolo" else (numbers[:, 0], numbers[:, 1:])
        )
        if np.isnan(scores).any():
            raise lines.error(np.isnan(scores), "the score is not a number")
        columns = {"scores": scores}
    else:
        classes, boxes, difficult = _split_off_flags(lines, names)
        layout = layout or _target_layout(lines, boxes)
        _check_targets(lines, boxes, layout)
        columns = {"difficult": difficult}
    _check_classes(lines, classes, names, scored)
    if layout == "yolo" and not _is_normalized(boxes):
        raise lines.error(
            (boxes > _UNIT).any(1), "YOLO boxes are fractions of the image, from 0 to 1"
        )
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
        normalized=_is_normalized(boxes),
    )


def _read_lines(files: Iterable[Path], scored: bool) -> _Lines:
    width = 5 if scored else 4
    paths, counts, numbers = [], [], [np.empty(0)]
    head: list[int] = []
    place_of_head: dict[str, int] = defaultdict(count().__next__)
    for path in files:
        lines = read_text(path).splitlines()
        if not scored:
            lines = [_flag_first(line) for line in lines]
        try:
            own_heads, own_numbers = _split(lines, width)
        except ValueError:
            raise _first_bad_line(path, lines, scored) from None
        paths.append(path)
        counts.append(len(own_heads))
        head += map(place_of_head.__getitem__, own_heads)
        numbers.append(own_numbers)
    image = np.arange(len(paths)).repeat(counts) if paths else np.empty(0, np.int64)
    return _Lines(
        paths,
        image,
        list(map(clean, place_of_head)),
        np.array(head, np.int64),
        np.concatenate(numbers).reshape(-1, width),
    )


def _flag_first(line: str) -> str:
    """Move a trailing `difficult` to just after the class."""
    if not line.rstrip().lower().endswith("difficult"):
        return line
    words = line.split()
    return " ".join([*words[:-5], words[-1], *words[-5:-1]]) if len(words) > 5 else line


def _split(lines: list[str], width: int) -> tuple[list[str], np.ndarray]:
    rows = [row for line in lines if (row := line.rsplit(None, width))]
    cells = list(chain.from_iterable(rows))
    if len(cells) != len(rows) * (width + 1):
        raise ValueError("a line is too short")
    heads = cells[:: width + 1]
    del cells[:: width + 1]
    return heads, np.array(cells, np.float64)


def _first_bad_line(path: Path, lines: list[str], scored: bool) -> InputError:
    expected = "a class, a score and four coordinates" if scored else "a class and four coordinates"
    for number, line in enumerate(lines, 1):
        try:
            _split([line], 5 if scored else 4)
        except ValueError:
            hint = (
                ", with spaces between them and '.' in decimals"
                if "," in line or ";" in line
                else ""
            )
            return _line_error(path, number, line, f"expected {expected}{hint}")
    raise AssertionError("every line was readable")


def _line_error(path: Path, number: int, line: str, problem: str) -> InputError:
    return InputError(f"{path}, line {number}: {problem}. The line is {line.strip()!r:.80}.")


def _split_off_flags(
    lines: _Lines, names: Collection[str]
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
        if flag_after and not _is_normalized(lines.numbers):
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


def _check_classes(lines: _Lines, classes: list[str], names: Collection[str], scored: bool) -> None:
    """A name such as "boeing 747" is fine. One that ends in a fraction or two numbers is not."""
    lone = {name for name in classes if " " not in name}

    def has_stray_number(name: str) -> bool:
        *words, last = name.split()
        if name in names or not words or not _NUMBER.fullmatch(last):
            return False
        return not last.isdigit() or bool(_NUMBER.fullmatch(words[-1])) or " ".join(words) in lone

    stray = np.array([has_stray_number(name) for name in classes], bool)[lines.head]
    if stray.any():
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


def _is_normalized(boxes: np.ndarray) -> bool:
    return bool(boxes.size) and not (boxes > _UNIT).any()


def _share_outside(boxes: np.ndarray) -> float:
    """The share of boxes that would stick out of their image, as normalized cxcywh."""
    return float((abs(boxes[:, :2] - 0.5) + boxes[:, 2:] / 2 > 0.52).any(1).mean())


def _inverted(boxes: np.ndarray) -> Array:
    return (boxes[:, 2:] < boxes[:, :2]).any(1)


def _target_layout(lines: _Lines, boxes: np.ndarray) -> str:
    if not _is_normalized(boxes):
        return "xyxy"
    if _share_outside(boxes) < _MOST_OUTSIDE or _inverted(boxes).any():
        return "yolo"
    problem = "these normalized boxes may be corners or YOLO's. Pass --gt-format xyxy or yolo"
    raise lines.error(~_inverted(boxes), problem)


def _detection_layout(lines: _Lines) -> str:
    score_first, score_last = lines.numbers[:, 1:], lines.numbers[:, :4]
    if not _is_normalized(lines.numbers[:, 1:4]):
        inverted = _inverted(score_first)
        if inverted.sum() > _MOST_INVERTED * len(inverted):
            raise lines.error(
                inverted,
                f"{inverted.sum():,} of {len(inverted):,} boxes are inverted as `class score x1 y1 "
                "x2 y2`. Pass --det-format xywh for sizes, or xyxy to count them as errors",
            )
        return "xyxy"
    could_be_corners = not _inverted(score_first).any()
    (least, layout), (most, _) = sorted(
        [(_share_outside(score_first), "cxcywh"), (_share_outside(score_last), "yolo")]
    )
    if least < min(_MOST_OUTSIDE, most / 4) and not could_be_corners:
        return layout
    raise lines.error(
        np.ones(1, bool),
        "the order of these normalized numbers is not clear. Pass --det-format yolo for `class cx "
        "cy w h score`, or cxcywh or xyxy for the score before the box",
    )


def _check_targets(lines: _Lines, boxes: np.ndarray, layout: str) -> None:
    if not np.isfinite(boxes).all():
        raise lines.error(~np.isfinite(boxes).all(1), "a coordinate is not a finite number")
    if layout == "xyxy" and _inverted(boxes).any():
        problem = (
            "the box is inverted as x1 y1 x2 y2. For widths and heights, pass --box-format xywh"
        )
        raise lines.error(_inverted(boxes), problem)
    if layout != "xyxy" and (boxes[:, 2:] < 0).any():
        raise lines.error((boxes[:, 2:] < 0).any(1), "the width or the height is negative")
