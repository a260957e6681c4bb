"""Plain tables, and how text from users is written safely."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from os import PathLike
from typing import Any

import numpy as np

from torchmap.results.writing import write_whole

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_PRINTED_ROWS = 200
_COORDINATES = {4: ("x1", "y1", "x2", "y2"), 6: ("x1", "y1", "z1", "x2", "y2", "z2")}


class BoxColumn(list[tuple[float, ...]]):
    """A tuple for each row, since a column has one dimension. It has its width without rows too."""

    def __init__(self, boxes: Iterable[tuple[float, ...]], width: int) -> None:
        super().__init__(boxes)
        self.width = width


class Table(dict[str, Any]):
    """Named columns of equal length. `pandas.DataFrame(table)` takes it as it is."""

    def rows(self, stop: int | None = None) -> Iterator[tuple[Any, ...]]:
        """The rows as tuples of Python values."""
        columns = (column[:stop] for column in self.values())
        return zip(*(c.tolist() if isinstance(c, np.ndarray) else c for c in columns))

    def records(self, stop: int | None = None) -> list[dict[str, Any]]:
        return [dict(zip(self, row)) for row in self.rows(stop)]

    def where(self, rows: np.ndarray) -> Table:
        """The rows that a boolean mask or an array of indices selects."""
        picked = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Table({key: _rows_of(column, picked) for key, column in self.items()})

    def csv(self) -> str:
        """As CSV, in which a box has a column for each coordinate and NaN is empty.

        Text that a spreadsheet would run as a formula gets a leading `'`.
        """
        flat, text = Table(), io.StringIO()
        for key, column in self.items():
            if isinstance(column, BoxColumn):
                for place, name in enumerate(_COORDINATES[column.width]):
                    flat[f"{key}_{name}"] = [box[place] for box in column]
            else:
                flat[key] = column
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(_csv_cell, row) for row in chain([flat], flat.rows()))
        return text.getvalue()

    def to_csv(self, path: str | PathLike[str]) -> None:
        """Write `csv()` in UTF-8."""
        write_whole((path, self.csv().encode()))

    def text(self, most: int | None = None) -> str:
        """The first `most` rows or all, aligned under their headings."""
        rows = [list(self), *([format_cell(v) for v in row] for row in self.rows(most))]
        first = next(self.rows(1), ())
        text = _align(rows, left={i for i, value in enumerate(first) if isinstance(value, str)})
        hidden = len(next(iter(self.values()), ())) - (len(rows) - 1)
        return text + (f"\n... and {hidden:,} more rows" if hidden else "")

    def __str__(self) -> str:
        return self.text(_PRINTED_ROWS)


def _rows_of(column: Any, rows: np.ndarray) -> Any:
    if isinstance(column, np.ndarray):
        return column[rows]
    values = [column[row] for row in rows.tolist()]
    return BoxColumn(values, column.width) if isinstance(column, BoxColumn) else values


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_STARTS) else value
    return "" if isinstance(value, float) and math.isnan(value) else value


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a terminal does not act on them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def format_cell(value: Any) -> str:
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.4f}"
    return printable(str(value))


def _align(rows: Sequence[Sequence[str]], left: Collection[int]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if place in left else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths))
        ).rstrip()
        for row in rows
    )
