"""Split text files into lines, and lines into columns, by spaces or by a separator."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from torchmap.arrays.backend import Array, offsets, rank_within
from torchmap.errors import InputError
from torchmap.io.annotations import factorize
from torchmap.io.columns import REST, SKIP, Columns
from torchmap.io.files import clean, is_picture, read_text

NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
SEPARATORS = ";\t|,"  # a comma may also be a decimal one
TITLE_LINES = 20
_BETWEEN_VALUES = re.compile(r"""[\s,;|"'()\[\]]+""")
_WORDS = ("class", "image", "file", "iscrowd", "difficult", "valid")  # the others hold numbers
_THOUSANDS = re.compile(r"-?[1-9]\d?\d?,\d{3}")
_THOUSANDS_POINT = re.compile(r"^-?[1-9]\d?\d?\.\d{3}$", re.MULTILINE)
_DECIMAL_COMMA = re.compile(r"^-?\d+,\d+$", re.MULTILINE)


@dataclass(frozen=True)
class Sheet:
    """Some lines of some files. A column holds floats, or strings as objects."""

    files: list[Path]
    file: np.ndarray  # of each row
    line: np.ndarray  # in that file, from 0
    columns: Mapping[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.line)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def only(self, rows: np.ndarray) -> Sheet:
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Sheet(self.files, self.file[rows], self.line[rows], columns)

    def having(self, columns: Mapping[str, np.ndarray]) -> Sheet:
        return replace(self, columns={**self.columns, **columns})

    def error(self, faulty: Array, problem: str) -> InputError:
        """About the first row that is flagged."""
        row = int(faulty.argmax())
        path, number = self.files[self.file[row]], self.line[row]
        line = read_text(path).splitlines()[number].strip()
        return InputError(f"{path}, line {number + 1}: {problem}. The line is {line!r:.80}.")

    def texts(self, name: str) -> tuple[list[str], np.ndarray]:
        """The distinct values of a column, and each row's index among them."""
        values, index = factorize(self[name].tolist())
        distinct, merged = factorize(list(map(clean, values)))
        return distinct, merged[index]

    def numbers(self, name: str, words: Mapping[str, str] | None = None) -> np.ndarray:
        """`words` has the number that some other cells stand for."""
        cells = self[name]
        if words:
            values, index = self.texts(name)
            cells = np.array([words.get(value.lower(), value) for value in values], object)[index]
        try:
            return cells.astype(np.float64, copy=False)
        except ValueError:
            pass
        # A comma is a decimal one, unless the column could be thousands, such as 1,024.
        is_decimal = any("," in cell and not _THOUSANDS.fullmatch(cell) for cell in cells)
        numbers = np.empty(len(cells))
        for row, cell in enumerate(cells):
            try:
                numbers[row] = float(cell.replace(",", ".") if is_decimal else cell)
            except ValueError:
                problem = f"{name} is {cell!r:.40}, which is not a number such as 1024.5"
                raise self.error(np.arange(len(cells)) == row, problem) from None
        return numbers


def read_lines(files: Iterable[Path]) -> Sheet:
    """Every line that is not blank, in the column "text"."""
    paths, counts, texts = [], [], []
    for path in files:
        lines = read_text(path).splitlines()
        paths.append(path)
        counts.append(len(lines))
        texts += lines
    file = np.arange(len(paths)).repeat(np.array(counts, np.int64))
    sheet = Sheet(paths, file, rank_within(file), {"text": np.array(texts, object)})
    return sheet if all(map(str.strip, texts)) else without(sheet, lambda text: not text.strip())


def without(lines: Sheet, is_unwanted: Callable[[str], object]) -> Sheet:
    return lines.only(np.flatnonzero([not is_unwanted(text) for text in lines["text"]]))


def values_in(text: str) -> list[str]:
    """Whatever separates or encloses them."""
    return list(filter(None, _BETWEEN_VALUES.split(text)))


def holds_a_box(text: str) -> bool:
    return sum(1 for value in values_in(text) if NUMBER.fullmatch(value)) >= 4


def below_headers(lines: Sheet) -> Sheet:
    """Without each file's header, if it has one, and the lines above that."""
    starts = offsets(np.bincount(lines.file, minlength=len(lines.files))).tolist()
    is_kept = np.ones(len(lines), bool)
    for start, stop in pairwise(starts):
        for row, text in enumerate(lines["text"][start:stop][:TITLE_LINES], start):
            if _is_header(text):
                is_kept[start : row + 1] = False
            elif holds_a_box(text):
                break
    return lines.only(is_kept)


def _is_header(text: str) -> bool:
    if text.startswith("sep="):  # which tells a spreadsheet the separator
        return True
    values = values_in(text)
    is_counting = "," in text and values == list(map(str, range(len(values))))  # as pandas heads
    has_data = any(NUMBER.fullmatch(value) or is_picture(value) for value in values)
    return len(values) > 2 and (is_counting or not has_data)


def separator_of(lines: Sheet) -> str | None:
    """That of the first line with a box, or None for spaces."""
    line = next(filter(holds_a_box, lines["text"]), "".join(lines["text"][:1]))
    fewest = 2 if "[" in line else 3  # a name may hold one, and a cell the whole box
    return next((s for s in SEPARATORS if len(cells_in(line, s)) >= fewest), None)


def cells_in(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator), [])


def split_cells(lines: Sheet, columns: Columns, separator: str, expected: str) -> Sheet:
    """Rows of blank cells are left out. Short rows are filled up with blank ones."""
    texts, width = (text + "\n" for text in lines["text"]), len(columns) - (REST in columns)
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=True)
    cells, places, place = list[str](), [], 0
    limit = csv.field_size_limit(1 << 30)
    try:
        for row in reader:
            if REST not in columns and any(map(str.strip, row[width:])):
                raise csv.Error(f"there are {len(row)} cells, and {expected}")
            if any(map(str.strip, row)):
                cells += row[:width] + [""] * (width - len(row))
                places.append(place)
            place = reader.line_num
    except csv.Error as error:
        raise lines.error(np.arange(len(lines)) == place, str(error)) from None
    finally:
        csv.field_size_limit(limit)
    table = np.array(list(map(str.strip, cells)), object).reshape(-1, width)
    named = {name: column for name, column in zip(columns, table.T) if name != SKIP}
    sheet = replace(lines.only(np.array(places, np.int64)), columns=named)
    text = "\n".join(cells) if separator != "," else ""
    if _DECIMAL_COMMA.search(text) and (point := _THOUSANDS_POINT.search(text)):
        problem = f"beside decimal commas, {point[0]} may be thousands. Leave out the point"
        raise sheet.error((table == point[0]).any(1), problem)
    return sheet


def split_words(lines: Sheet, columns: Columns, expected: Callable[[str], str]) -> Sheet:
    """`expected` says what is wrong with a line that does not fit."""
    texts = lines["text"].tolist()
    try:
        return replace(lines, columns=_words(texts, columns))
    except (ValueError, IndexError):
        pass
    first, end = 0, len(texts)
    while end - first > 1:  # the first line that does not fit is among these
        middle = (first + end) // 2
        try:
            _words(texts[first:middle], columns)
            first = middle
        except (ValueError, IndexError):
            end = middle
    raise lines.error(np.arange(len(lines)) == first, expected(texts[first]))


def _words(texts: Sequence[str], columns: Columns) -> dict[str, np.ndarray]:
    """Spare words belong to the class, or else to the image, whose names may hold spaces."""
    places = {name: place for place, name in enumerate(columns) if name not in (SKIP, REST)}
    if REST in columns:
        return _parsed(texts, list(places), list(places.values()))
    try:
        return _parsed(texts, columns)
    except ValueError:
        if (wide := wide_column(columns)) is None:
            raise
    before = places.pop(wide)
    after = len(columns) - 1 - before
    names = [text.rsplit(None, after)[-1 - after] for text in texts]
    names = [name.split(None, before)[before] for name in names] if before else names
    from_ends = [place - len(columns) * (place > before) for place in places.values()]
    return {wide: np.array(names, object)} | _parsed(texts, list(places), from_ends)


def wide_column(columns: Columns) -> str | None:
    return next((name for name in ("class", "image", "file") if name in columns), None)


def _parsed(
    texts: Sequence[str], names: Sequence[str], places: Sequence[int] | None = None
) -> dict[str, np.ndarray]:
    """The words at these places of each line. Without places, a line has one for each name."""
    kinds = np.dtype([("", object if name in (SKIP, *_WORDS) else float) for name in names])
    table = np.empty(0, kinds)
    if texts:
        table = np.loadtxt(texts, kinds, comments=None, usecols=places, ndmin=1)
    return {name: table[field] for name, field in zip(names, kinds.names or ()) if name != SKIP}
