"""COCO and LVIS JSON: data sets, and lists of results."""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw, Struct

from torchmap.backend import Array
from torchmap.errors import InputError, warn
from torchmap.io.annotations import Annotations, Category, Id, Image, factorize, id_key, some
from torchmap.io.files import clean, read_bytes, stem_of

NULL = Raw(b"null")


class _Box(Struct, array_like=True, forbid_unknown_fields=True, frozen=True, gc=False):
    x: float = math.nan
    y: float = math.nan
    width: float = math.nan
    height: float = math.nan


class _Result(Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: _Box | None = None
    score: float = math.nan
    segmentation: Raw = NULL
    keypoints: Raw = NULL


class _Annotation(_Result, gc=False):
    area: float | None = None
    iscrowd: bool | None = None
    difficult: bool | None = None
    ignore: bool | None = None


class _Image(Struct, gc=False):
    id: int | str
    file_name: str | None = None
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None
    neg_category_ids: list[int | str] | None = None
    not_exhaustive_category_ids: list[int | str] | None = None


class _Category(Struct, gc=False):
    id: int | str
    name: str | int | None = None
    frequency: str | None = None


class _Dataset(Struct):
    annotations: list[_Annotation]
    images: list[_Image] | None = None
    categories: list[_Category] | None = None


_DECODER = msgspec.json.Decoder(list[_Result] | _Dataset, strict=False)


def read_coco(path: Path, scored: bool) -> Annotations:
    content = _decode(path)
    is_dataset = isinstance(content, _Dataset)
    if not scored and not is_dataset:
        raise InputError(
            f"{path} is a list of results, but ground truth needs 'images', 'annotations' and "
            "'categories'. Are the two files swapped?"
        )
    rows = content.annotations if is_dataset else content
    images = [_image(entry) for entry in content.images or ()] if is_dataset else []
    categories = [_category(entry) for entry in content.categories or ()] if is_dataset else []
    image, unlisted_images = _index(rows, "image_id", images, Image)
    category, unlisted_categories = _index(rows, "category_id", categories, Category)
    if not scored and (unlisted_images or unlisted_categories):
        # As in pycocotools, where shortening either list is the way to score a subset.
        images, categories = (
            images[: len(images) - unlisted_images],
            categories[: len(categories) - unlisted_categories],
        )
        listed = (image < len(images)) & (category < len(categories))
        warn(
            f"{path}: {(~listed).sum():,} annotations whose image or category is not listed are left out."
        )
        rows, image, category = (
            [rows[i] for i in np.flatnonzero(listed)],
            image[listed],
            category[listed],
        )

    boxes = _boxes(rows)
    if scored:
        columns = {"scores": np.fromiter(map(attrgetter("score"), rows), np.float64, len(rows))}
        _refuse(
            path, rows, np.isnan(columns["scores"]), "has no 'score'. Are the two files swapped?"
        )
    else:
        columns = {"area": np.array([row.area for row in rows], np.float64)}
        for flag in ("iscrowd", "difficult", "ignore"):
            columns[flag] = np.fromiter(map(attrgetter(flag), rows), bool, len(rows))
        _refuse(
            path, rows, (boxes[:, 2:] < 0).any(1), "has a 'bbox' with a negative width or height."
        )
    short = np.isnan(boxes[:, 3]) & ~np.isnan(boxes[:, 0])
    _refuse(path, rows, short, "has a 'bbox' that is not [x, y, width, height].")
    return Annotations(
        str(path),
        images,
        categories,
        image,
        category,
        boxes,
        "xywh",
        columns,
        from_coco=True,
        undecoded=rows,
    )


def _decode(path: Path) -> Any:
    data = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    try:
        return _DECODER.decode(data)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not in COCO's format: {error}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        at = re.search(r"byte (\d+)\)", str(error))
        offset = int(at[1]) if at else len(data)
        line, near = data.count(b"\n", 0, offset) + 1, data[max(offset - 12, 0) : offset + 12]
        raise InputError(
            f"{path}, line {line}: this is not valid UTF-8 JSON near {str(near)[1:]}: {error}."
        ) from None


def _image(entry: _Image) -> Image:
    name = entry.file_name or entry.coco_url
    size = (entry.width, entry.height) if entry.width and entry.height else None
    lists = entry.neg_category_ids, entry.not_exhaustive_category_ids
    return Image(entry.id, name, name and stem_of(name), size, *lists)


def _category(entry: _Category) -> Category:
    return Category(
        entry.id, None if entry.name is None else clean(str(entry.name)), entry.frequency
    )


def _index(
    rows: Sequence[_Result], key: str, entries: list[Any], kind: Any
) -> tuple[np.ndarray, int]:
    """Each row's entry. Repeated entries are dropped, and missing ones are added.

    Also returns how many were missing from a list that was given.
    """
    entries[:] = {entry.id: entry for entry in entries}.values()
    listed = len(entries)
    place: dict[Id, int] = {id_key(entry.id): index for index, entry in enumerate(entries)}
    place |= {entry.id: index for index, entry in enumerate(entries)}
    ids, row_id = factorize(list(map(attrgetter(key), rows)))
    for value in ids:
        if value not in place:
            place[value] = place.setdefault(id_key(value), len(entries))
            if place[value] == len(entries):
                entries.append(kind(value))
    index = np.array([place[value] for value in ids], np.int64)[row_id]
    return index, len(entries) - listed if listed else 0


def _boxes(rows: Sequence[_Result]) -> np.ndarray:
    absent = _Box()
    boxes = [row.bbox or absent for row in rows]
    sides = (map(attrgetter(side), boxes) for side in _Box.__struct_fields__)
    return np.stack([np.fromiter(side, np.float64, len(rows)) for side in sides], 1)


def describe_row(path: object, rows: Sequence[Any], row: int) -> str:
    return f"{path}: entry {row} (image_id {some([rows[row].image_id])})"


def _refuse(path: Path, rows: Sequence[_Result], faulty: Array, problem: str) -> None:
    if faulty.any():
        raise InputError(f"{describe_row(path, rows, int(faulty.argmax()))} {problem}")
