"""CSV: one row for each box, in columns of any order and the usual spellings."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from torchmap.errors import InputError, warn
from torchmap.io.annotations import Annotations, Source, some
from torchmap.io.bare_numbers import numbered, read_bare
from torchmap.io.columns import BOXES, SKIP, layout_of
from torchmap.io.described import annotations_in
from torchmap.io.formats.headings import ANGLES, CLASSES, SIZES, columns_under, plain
from torchmap.io.names import are_indices
from torchmap.io.sheets import (
    NUMBER,
    SEPARATORS,
    TITLE_LINES,
    Sheet,
    below_headers,
    cells_in,
    holds_a_box,
    read_lines,
    separator_of,
    split_cells,
    values_in,
)


def read(source: Source) -> Annotations:
    lines = read_lines(source.files)
    table = under_header(lines, lambda headings: bool(columns_under(headings)))
    if table is None:
        return _read_without_header(lines, source)
    heading = columns_under(table.columns)
    if source.scored and "score" not in heading:
        raise InputError(
            f"{source.path} has no score or confidence. Are the two files swapped? If not, name "
            f"the column so{source.offer}."
        )
    heading |= _classes(table, heading) | _image_size(table, heading, source)
    _note_unread(table, heading, source)

    layout = layout_of(heading)
    is_open = layout == "xywh" and heading["x"] in ("x", "bboxx")  # the corner, or the centre
    stated = source.layout or (source.box_format if is_open else None)
    if layout and stated and (source.layout or stated == "cxcywh") and layout != "xyxyxyxy":
        heading |= dict(zip(BOXES[stated], [heading.pop(side) for side in BOXES[layout]]))
    sheet = replace(table, columns={name: table[title] for name, title in heading.items()})
    return annotations_in(sheet, source, ["cxcywh"] * is_open)


def under_header(lines: Sheet, is_header: Callable[[Collection[str]], bool]) -> Sheet | None:
    """The cells below a header, by their headings' `plain` spelling. Of two, the first counts."""
    for row, line in enumerate(lines["text"][:TITLE_LINES]):
        for separator in SEPARATORS:
            if is_header(headings := list(map(plain, cells_in(line, separator)))):
                columns = [SKIP if h in headings[:i] else h for i, h in enumerate(headings)]
                below = lines.only(np.arange(row + 1, len(lines)))
                return split_cells(below, (*columns,), separator, f"the header has {len(columns)}")
    return None


def _read_without_header(lines: Sheet, source: Source) -> Annotations:
    """The image comes first. Only a class that is a name can be told from the numbers.

    A title may stand above, but no headings that are not understood.
    """
    rows = below_headers(lines)
    line, separator = next(filter(_holds_an_object, rows["text"]), ""), separator_of(rows)
    above = [
        text for text in lines["text"][: len(lines) - len(rows)] if any(map(str.isalpha, text))
    ]
    if separator and all(len([*filter(None, cells_in(text, separator))]) < 5 for text in above):
        first, *cells = map(str.strip, cells_in(line.rstrip(f"{separator} "), separator))
        are_numbers = [bool(NUMBER.fullmatch(cell)) for cell in cells]
        names = iter(numbered(source.scored))
        if sum(are_numbers) == 4 + source.scored >= len(cells) - 1 and not NUMBER.fullmatch(first):
            columns = "file", *(next(names) if is_number else "class" for is_number in are_numbers)
            expected = f"the first box has {len(columns)}"
            return read_bare(split_cells(rows, columns, separator, expected), source)
    raise InputError(
        f"{source.path} has no header that names the image and one box, such as "
        f"filename,class,xmin,ymin,xmax,ymax. Add one{source.offer}."
    )


def _holds_an_object(line: str) -> bool:
    """A row of zeros only lists its image, and may have anything for a class."""
    return holds_a_box(line) and sum(value.strip("0.") == "" for value in values_in(line)) < 4


def _classes(table: Sheet, heading: dict[str, str]) -> dict[str, str]:
    """The class, and beside an index the column that has one name for each."""
    titles = [title for title in CLASSES if title in table.columns.keys() - heading.values()]
    if not titles:
        return {}
    classes = table[titles[0]]
    for title in titles[1:] if are_indices(set(classes) - {""}) else ():
        names = table[title]
        is_paired = len(set(zip(classes, names))) == len(set(classes)) == len(set(names))
        if is_paired and not are_indices(set(names) - {""}):
            return {"class": titles[0], "name": title}
    return {"class": titles[0]}


def _image_size(table: Sheet, heading: dict[str, str], source: Source) -> dict[str, str]:
    """A bare width and height may be the box's or the image's. Their values tell which."""
    unread = table.columns.keys() - heading.values()
    image = table[heading.get("file") or heading["image"]]

    def numbers(*titles: str) -> np.ndarray:
        return np.stack([table.numbers(title, {"": "nan"}) for title in titles], 1)

    def could_be_of_images(sizes: np.ndarray) -> bool:
        given = (sizes > 1).all(1)
        triples = set(zip(image[given], *sizes[given].T))
        return len(triples) == len(set(image[given])) > 0

    for titles in (pair for pair in SIZES if unread.issuperset(pair)):
        sizes = numbers(*titles)
        if could_be_of_images(sizes) and not _are_of_boxes(sizes, heading, numbers):
            return dict(zip(("image_width", "image_height"), titles))
    if (box := (heading.get("w", ""), heading.get("h", ""))) in SIZES:
        spare = [t for t in table.columns if t in unread and t not in ("", *CLASSES)]
        spare = [t for t in spare if all(map(NUMBER.fullmatch, filter(None, table[t])))]
        places = numbers(*(heading[side] for side in BOXES[layout_of(heading) or ""][:2]))
        sizes = numbers(*box)
        if len(spare) > 1 and could_be_of_images(sizes) and not (places >= sizes).any():
            raise InputError(
                f"{source.path}: {' and '.join(box)} may be the image's size, and the box's may be "
                f"among {some(spare)}. Call the box's box_width and box_height{source.offer}."
            )
    return {}


def _are_of_boxes(
    sizes: np.ndarray, heading: dict[str, str], numbers: Callable[..., np.ndarray]
) -> bool:
    """An image would leave room around some box."""
    if (layout := layout_of(heading)) not in ("xyxy", "xywh", "cxcywh"):
        return False
    boxes = numbers(*(heading[side] for side in BOXES[layout]))
    sides = boxes[:, 2:] - boxes[:, :2] * (layout == "xyxy")
    return not (sizes - sides > 1).any()  # some tools count both end pixels


def _note_unread(table: Sheet, heading: dict[str, str], source: Source) -> None:
    unread = [title for title in table.columns if title and title not in heading.values()]
    if "class" not in heading and unread:
        warn(
            f"{source.path} has no class column, so all its boxes are of one class. If the class "
            f"is among {some(unread)}, call it class{source.offer}."
        )
    for title in (title for title in unread if title in ANGLES):
        if any(cell.strip("-0.,") for cell in table[title]):
            warn(f"{source.path}: {title} is not read. For rotated boxes, give four corners.")
