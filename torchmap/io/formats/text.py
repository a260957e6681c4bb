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
from torchmap.io.files import is_picture
from torchmap.io.formats import yolo_shapes
from torchmap.io.formats.per_class import if_named_after_classes
from torchmap.io.scale import like_fractions
from torchmap.io.sheets import NUMBER, Sheet, read_lines, split_words

_SAMPLE = 1000  # lines by which shapes are recognized


def read(source: Source) -> Annotations:
    lines = read_lines(source.files)
    if not source.scored:
        lines = lines.having({"text": np.array(list(map(_flag_first, lines["text"])), object)})
    sheet = split_words(lines, ("class", *numbered(source.scored)), partial(_expected, source))
    heads, head = sheet.texts("class")  # with any words and numbers to spare
    sheet = sheet.having({"class": np.array(heads, object)[head]})  # one string for each
    if source.layout is None and _has_shapes(lines, heads, head, source):
        annotations = yolo_shapes.read_lines_of(lines, source)
    else:
        del lines  # which take more memory than their numbers
        annotations = _boxes(sheet, heads, head, source)
    is_negative = np.array([isinstance(c.id, int) and c.id < 0 for c in annotations.categories])
    if is_negative.any():
        problem = "class indices count from 0. Drop or mend this line"
        raise sheet.error(is_negative[annotations.category], problem)
    return annotations


def _boxes(sheet: Sheet, heads: list[str], head: np.ndarray, source: Source) -> Annotations:
    if any(" " in name for name in heads):
        names_image = np.array([any(map(is_picture, name.split()[:-1])) for name in heads])
        if names_image.any():
            problem = f"this line names its image. Give each image a file{source.offer}"
            raise sheet.error(names_image[head], problem)
        sheet = sheet if source.scored else _with_flags(sheet, heads, head, source.names)
        hint = "" if source.scored else " Are these detections, with a score?"
        refuse_spare_numbers(sheet, "class", source, hint)
    annotations = read_bare(sheet, source)
    may_be_per_class = source.scored and source.format != "yolo"
    return replace(annotations, settle=if_named_after_classes if may_be_per_class else None)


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

    def has_spare_fraction(name: str) -> bool:
        spare = [] if name in source.names else name.split()[1:4]
        return all(map(NUMBER.fullmatch, spare)) and not all(map(str.isdigit, spare))

    rows = np.flatnonzero(np.array(list(map(has_spare_fraction, heads)), bool)[head])
    sample = [text.split()[1:] for text in lines["text"][rows[:: len(rows) // _SAMPLE + 1]]]
    if not source.scored and all(len(words) == 5 and not words[4].isdigit() for words in sample):
        return False
    starts = [words[:4] for words in sample if all(map(NUMBER.fullmatch, words[:4]))]
    numbers = [float(word.replace(",", ".")) for start in starts for word in start]
    return like_fractions(np.reshape(numbers, (-1, 4)))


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
