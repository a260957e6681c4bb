"""Folders of text files, one for each image. A line is a class, and then `bare_numbers`."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from torchmap.errors import warn
from torchmap.io.annotations import Annotations, Source
from torchmap.io.bare_numbers import numbered, read_bare
from torchmap.io.described import refuse_spare_numbers
from torchmap.io.formats import per_class, yolo_shapes
from torchmap.io.scale import like_fractions
from torchmap.io.sheets import NUMBER, Sheet, read_lines, split_words


def read(source: Source) -> Annotations:
    lines, scored = read_lines(source.files), source.scored
    if not scored:
        lines = lines.having({"text": np.array(list(map(_flag_first, lines["text"])), object)})
    sheet = split_words(lines, ("class", *numbered(scored)), partial(_expected, source))
    heads, head = sheet.texts("class")
    are_wide = any(" " in name for name in heads)
    if are_wide and source.layout is None and _has_shapes(lines, heads, head, source):
        annotations = yolo_shapes.read_lines_of(lines, source)
    else:
        if are_wide:
            sheet = sheet if scored else _with_flags(sheet, heads, head, source.names)
            hint = "" if scored else " Are these detections, with a score?"
            refuse_spare_numbers(sheet, "class", source, hint)
        annotations = read_bare(sheet, source)
        if scored and source.format != "yolo":
            annotations = replace(annotations, settle=per_class.if_named_after_classes)
    is_negative = np.array([isinstance(c.id, int) and c.id < 0 for c in annotations.categories])
    if is_negative.any():
        problem = "class indices count from 0. Drop or mend this line"
        raise lines.error(is_negative[annotations.category], problem)
    return annotations


def _expected(source: Source, line: str) -> str:
    hint = ""
    if "," in line or ";" in line:
        hint = ", with spaces between them and '.' in decimals"
    elif source.scored and len(line.split()) == 5:
        hint = " (YOLO tools write the score with save_conf)"
    score = ", a score" * source.scored
    return f"expected a class{score} and four coordinates{hint}. Mend the line{source.offer}"


def _has_shapes(lines: Sheet, heads: list[str], head: np.ndarray, source: Source) -> bool:
    """Whether lines of fractions have numbers to spare, beyond a flag or the score of a target."""
    spare = [[] if name in source.names else name.split()[1:4] for name in heads]
    is_long = [
        all(map(NUMBER.fullmatch, words)) and not "".join(words).isdigit() for words in spare
    ]
    rows = np.flatnonzero((np.array(is_long) & np.array(list(map(bool, spare))))[head])
    words = [text.split() for text in lines["text"][rows[:: len(rows) // 1000 + 1]]]
    if not source.scored and all(len(line) == 6 and not line[5].isdigit() for line in words):
        return False
    starts = [line[1:5] for line in words if "," not in "".join(line[1:5])]
    starts = [start for start in starts if all(map(NUMBER.fullmatch, start))]
    return like_fractions(np.array(starts, np.float64).reshape(-1, 4))


def _flag_first(line: str) -> str:
    """Move a trailing `difficult` to just after the class."""
    if not line.rstrip().lower().endswith("difficult"):
        return line
    words = line.split()
    return " ".join([*words[:-5], words[-1], *words[-5:-1]]) if len(words) > 5 else line


def _with_flags(sheet: Sheet, heads: list[str], head: np.ndarray, names: Collection[str]) -> Sheet:
    """The flag is the word `difficult`, or a column of 0 and 1 before or after every box."""
    shorter, last_words = ([name.rpartition(" ")[part] for name in heads] for part in (0, 2))
    # What follows the class, unless the whole head is a known name.
    extras = [
        word if name and whole not in names else ""
        for whole, name, word in zip(heads, shorter, last_words)
    ]
    numbers = [extra for extra in extras if NUMBER.fullmatch(extra)]
    if len(numbers) == len(heads):
        before = np.array([extra.replace(",", ".") for extra in extras], np.float64)[head]
        *box, after = (sheet[name] for name in numbered(False))
        flagged = sheet.having({"class": np.array(shorter, object)[head]})
        if np.isin(after, (0, 1)).all() and not like_fractions(np.stack(box, 1)):
            flagged = flagged.having(dict(zip(numbered(False), [before, *box])))
            return flagged.having({"difficult": _flags(after, sheet)})
        if np.isin(before, (0, 1)).all():
            return flagged.having({"difficult": _flags(before, sheet)})
    elif numbers and set(numbers) <= {"0", "1"}:
        raise sheet.error(
            np.isin(extras, numbers)[head],
            "the number after the class may be part of its name or a difficult flag. List the "
            "classes with `names`, write the flag as the word 'difficult', or state the "
            "`read_ground_truth(columns)`",
        )
    is_worded = np.array([extra.lower() == "difficult" for extra in extras], bool)
    classes = np.where(is_worded, np.array(shorter, object), np.array(heads, object))
    return sheet.having({"class": classes[head], "difficult": is_worded[head]})


def _flags(column: np.ndarray, sheet: Sheet) -> np.ndarray:
    if len(column) > 1 and column.all():
        warn(
            f"Every line in {sheet.files[0].parent} has an extra 1. It is taken for a score and "
            "left out, since as a flag it would make every target difficult."
        )
        return np.zeros(len(column), bool)
    return column > 0
