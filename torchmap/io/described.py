"""Turn a sheet whose columns are named into annotations. Every table and text layout ends here.

Beside the names that a user can state, a header may give `file`, which unlike `image` is never an
id, `name` beside a class's index, and `image_width` and `image_height`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torchmap.geometry.boxes import upright_bounds
from torchmap.io.annotations import Annotations, Category, Image, Reading, Source, factorize, id_key
from torchmap.io.columns import BOXES, layout_of
from torchmap.io.files import clean, stem_of
from torchmap.io.names import are_indices, as_index, categories_of
from torchmap.io.scale import is_normalized
from torchmap.io.sheets import NUMBER, Sheet, holds_a_box, values_in

_FLAGS = {"": "0", "false": "0", "true": "1", "no": "0", "yes": "1", "-1": "0"}
_NO_VALUE = ("", "nan", "na", "n/a", "null", "none")


def annotations_in(
    sheet: Sheet, source: Source, open_layouts: Sequence[str] = (), normalized: bool | None = None
) -> Annotations:
    """`open_layouts` are the others that the box could be in, if the user has stated none."""
    if "bbox" in sheet.columns:
        sheet = _with_sides(sheet, source.layout or source.box_format or "xywh")
        open_layouts = ("xyxy", "cxcywh")
    layout = layout_of(sheet.columns) or "xyxy"
    images, image = _images(sheet)
    sheet = with_objects(sheet.having({"place": image}), BOXES[layout] + ("score",) * source.scored)
    if "valid" in sheet.columns:
        sheet = sheet.only(sheet.numbers("valid", _FLAGS) != 0)
    boxes = np.stack([sheet.numbers(side) for side in BOXES[layout]], 1)
    if normalized is None:
        normalized = is_normalized(boxes, source.scale, sheet.error)
    columns = _scores(sheet) if source.scored else _flags(sheet)
    if not source.scored:
        _check_targets(sheet, boxes, layout, source, "xywh" in open_layouts)
    boxes[np.isnan(boxes)] = np.inf
    is_rotated, is_stated = layout == "xyxyxyxy", source.layout or source.box_format
    categories, category = _categories(sheet, source)
    return Annotations(
        str(source.path),
        images,
        categories,
        sheet["place"],
        category,
        upright_bounds(boxes, layout) if is_rotated else boxes,
        "xyxy" if is_rotated else layout,
        columns,
        normalized=normalized,
        has_classes="class" in sheet.columns,
        corners=boxes if is_rotated else None,
        other_readings=[
            Reading(other, f"`{source.reader}(format='{other}')`, and else {layout}{source.offer}")
            for other in (() if is_stated else open_layouts)
        ],
    )


def _with_sides(sheet: Sheet, layout: str) -> Sheet:
    """A `bbox` cell such as "[47, 217, 113, 65]" as four columns."""
    cells = [values_in(cell) for cell in sheet["bbox"]]
    cells = [[""] * 4 if "".join(values).lower() in _NO_VALUE else values for values in cells]
    if (faulty := np.array([len(values) != 4 for values in cells], bool)).any():
        raise sheet.error(faulty, "the bbox must be one box, such as [47, 217, 113, 65]")
    others = {name: column for name, column in sheet.columns.items() if name != "bbox"}
    sides = np.array(cells, object).reshape(-1, 4).T
    return replace(sheet, columns=others | dict(zip(BOXES[layout], sides)))


def _images(sheet: Sheet) -> tuple[list[Image], np.ndarray]:
    """Each file is an image, unless a column names them. Whole numbers under `image` are ids."""
    if (column := _image_column(sheet)) is None:
        return [Image(None, path.name, stem_of(path.name)) for path in sheet.files], sheet.file
    names, image = factorize(sheet[column].tolist())
    if "" in names:
        raise sheet.error(image == names.index(""), "the image is missing")
    images = [Image(None, name, stem_of(name)) for name in names]
    if "image" in sheet.columns:
        ids = sheet["image"][np.unique(image, return_index=True)[1]].tolist()
        if are_indices(ids):  # a table of floats writes 1.0
            ids = [key if key.isdigit() else str(as_index(key)) for key in ids]
        if len(set(ids)) == len(ids) and all(isinstance(id_key(key), int) for key in ids):
            named = images if column == "file" else [Image()] * len(ids)
            images = [entry._replace(id=key) for entry, key in zip(named, ids)]
    if "image_width" in sheet.columns:
        sides = (sheet.numbers(f"image_{side}", {"": "0"}).tolist() for side in ("width", "height"))
        sizes = {place: (w, h) for place, w, h in zip(image.tolist(), *sides) if w > 0 and h > 0}
        images = [entry._replace(size=sizes.get(place)) for place, entry in enumerate(images)]
    return images, image


def with_objects(sheet: Sheet, numbers: Sequence[str]) -> Sheet:
    """Without the rows that only list their image: these columns are all blank or zero in them."""
    if (column := _image_column(sheet)) is None:
        return sheet
    empty = np.arange(len(sheet))
    for name in numbers:
        empty = empty[np.flatnonzero(list(map(_is_nothing, sheet[name][empty])))]
    if (unsplit := np.array(list(map(holds_a_box, sheet[column][empty])), bool)).any():
        raise sheet.only(empty).error(unsplit, "its cells are not separated as the others are")
    return sheet.only(np.delete(np.arange(len(sheet)), empty)) if len(empty) else sheet


def _image_column(sheet: Sheet) -> str | None:
    return next((name for name in ("file", "image") if name in sheet.columns), None)


def _is_nothing(cell: str | float) -> bool:
    return cell.lower().strip("0.,") in _NO_VALUE if isinstance(cell, str) else cell == 0


def _categories(sheet: Sheet, source: Source) -> tuple[list[Category], np.ndarray]:
    if "class" not in sheet.columns:
        (name,) = source.names if len(source.names) == 1 else ["object"]
        return [Category(0, name)], np.zeros(len(sheet), np.int64)
    classes, category = sheet.texts("class")
    if "" in classes:
        raise sheet.error(category == classes.index(""), "the class is missing")
    categories = categories_of(classes)
    if "name" in sheet.columns:
        names = sheet["name"][np.unique(category, return_index=True)[1]]
        categories = [entry._replace(name=clean(name)) for entry, name in zip(categories, names)]
    distinct, merged = factorize(categories)  # "1" and "1.0" are one
    return distinct, merged[category]


def _scores(sheet: Sheet) -> dict[str, np.ndarray]:
    if np.isnan(scores := sheet.numbers("score")).any():
        raise sheet.error(np.isnan(scores), "the score is not a number")
    return {"scores": scores.copy()}


def _flags(sheet: Sheet) -> dict[str, np.ndarray]:
    flags = (flag for flag in ("difficult", "iscrowd") if flag in sheet.columns)
    return {f: sheet[f] if sheet[f].dtype == bool else sheet.numbers(f, _FLAGS) > 0 for f in flags}


def _check_targets(
    sheet: Sheet, boxes: np.ndarray, layout: str, source: Source, may_be_sizes: bool
) -> None:
    if not np.isfinite(boxes).all():
        raise sheet.error(~np.isfinite(boxes).all(1), "a coordinate is not a finite number")
    if layout == "xyxy" and (inverted := (boxes[:, 2:] < boxes[:, :2]).any(1)).any():
        remedy = "For widths and heights, pass `box_format='xywh'`" if may_be_sizes else "Mend it"
        raise sheet.error(inverted, f"the box is inverted as x1 y1 x2 y2. {remedy}{source.offer}")
    if "w" in BOXES[layout] and (negative := (boxes[:, 2:] < 0).any(1)).any():
        raise sheet.error(negative, "the width or the height is negative")


def refuse_spare_numbers(sheet: Sheet, name: str, source: Source, hint: str = "") -> None:
    """A name such as "boeing 747" is fine. One that ends in a fraction or two numbers is not."""
    values = set(sheet[name].tolist())
    lone = {value for value in values if len(value.split()) == 1}

    def has_spare_number(value: str) -> bool:
        *words, last = value.split()
        if clean(value) in source.names or not words or not NUMBER.fullmatch(last):
            return False
        return not last.isdigit() or bool(NUMBER.fullmatch(words[-1])) or " ".join(words) in lone

    if faulty := set(filter(has_spare_number, values)):
        raise sheet.error(
            np.array([value in faulty for value in sheet[name]]),
            f"there are too many numbers.{hint} If one is part of the class, list the classes with "
            f"`names`{source.offer}",
        )
