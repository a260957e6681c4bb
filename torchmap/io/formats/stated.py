"""Any table, text file or folder of them, whose columns the user states."""

from __future__ import annotations

import numpy as np

from torchmap.io.annotations import Annotations, Source, factorize
from torchmap.io.columns import REST, Columns
from torchmap.io.described import annotations_in, refuse_spare_numbers
from torchmap.io.sheets import (
    Sheet,
    below_headers,
    read_lines,
    separator_of,
    split_cells,
    split_words,
    wide_column,
)


def read(source: Source) -> Annotations:
    sheet = split_as(below_headers(read_lines(source.files)), source.columns, source)
    if "image" in sheet.columns and len(sheet.files) > 1:
        image = factorize(sheet["image"].tolist())[1]
        is_elsewhere = sheet.file != sheet.file[np.unique(image, return_index=True)[1]][image]
        if is_elsewhere.any():
            raise sheet.error(
                is_elsewhere,
                "an earlier file has this image too. Score one sequence at a time, or for a file "
                f"for each class, pass `{source.reader}(format='per-class')`",
            )
    return annotations_in(sheet, source)


def split_as(lines: Sheet, columns: Columns, source: Source) -> Sheet:
    """By spaces, unless the lines have a separator."""
    described = ",".join(columns).replace("file", "image")
    skip = f" To skip further ones, end the columns with '{REST}'" * bool(source.columns)
    if separator := separator_of(lines):
        return split_cells(lines, columns, separator, f"the columns are {described}.{skip}"[:200])
    remedy = f". Mend the line{source.offer}" * (not source.columns)
    sheet = split_words(lines, columns, lambda _: f"expected {described}{remedy}")
    if wide := wide_column(columns):
        refuse_spare_numbers(sheet, wide, source, skip and f"{skip}.")
    return sheet
