"""COCO and LVIS files: data sets, and lists of results."""

from __future__ import annotations

import codecs
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec import Struct

from torchmap.arrays.backend import Array
from torchmap.engine.cells import number_classes
from torchmap.errors import InputError, warn
from torchmap.io.annotations import (
    Annotations,
    Category,
    Id,
    Image,
    Reading,
    Source,
    factorize,
    id_key,
)
from torchmap.io.files import clean, read_bytes, stem_of
from torchmap.io.formats.coco_json import CategoryEntry, ImageEntry, decode, decode_whole, floats
from torchmap.io.formats.coco_shapes import JsonShapes
from torchmap.protocols import FLAGS


def read(source: Source) -> Annotations:
    (path,) = source.files
    data = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    annotations = from_content(str(path), data, source.scored)
    if source.format == "coco-xyxy":
        return replace(annotations, box_format="xyxy")
    corners = Reading("xyxy", f"`{source.reader}(format='coco-xyxy')`, and else coco")
    return replace(annotations, other_readings=[] if source.format else [corners])


def from_array(results: np.ndarray) -> Annotations:
    """`(N, 7)` rows of `image_id, x, y, w, h, score, category_id`, as `loadRes` takes them."""
    if results.shape[1:] != (7,) or np.isnan(results[:, [0, 5, 6]]).any():
        raise InputError(
            "An array of results must be (N, 7): image_id, x, y, w, h, score and category_id, with "
            f"no NaN outside the box. This one is {results.shape}."
        )
    _, images, image = _index(results[:, 0].astype(np.int64), [], Image)
    _, categories, category = _index(results[:, 6].astype(np.int64), [], Category)
    boxes, scores = np.array(results[:, 1:5], np.float64), np.array(results[:, 5], np.float64)
    boxes[np.isnan(boxes)] = np.inf
    facts = images, categories, image, category, boxes, "xywh", {"scores": scores}
    return Annotations("The results", *facts, lists_images=True, has_own_ids=True)


def from_content(path: str, data: Any, scored: bool, is_loaded: bool = False) -> Annotations:
    """A file's bytes, or the list or dict that they would load as, or a `COCO` object's dict."""
    rows, dataset, masks = decode(path, data, scored)
    if dataset is None and not scored:
        raise InputError(
            f"{path} is a list of results, but ground truth needs 'images', 'annotations' and "
            "'categories'. Are the two files swapped?"
        )
    images = [_image(entry) for entry in (dataset and dataset.images) or ()]
    categories = [_category(entry) for entry in (dataset and dataset.categories) or ()]
    listed_images, images, image = _index(rows.image_id, images, Image)
    listed_categories, categories, category = _index(rows.category_id, categories, Category)
    columns = {"scores": rows.scores}
    if dataset is not None and scored and is_loaded:  # `loadRes` has set these
        columns["area"] = rows.area
    elif dataset is not None and not scored:
        columns = {"area": rows.area} | {
            flag: floats(list(map(attrgetter(flag), dataset.annotations)))
            for flag in FLAGS  # NaN where it is not given
        }
    result = Annotations(
        str(path),
        images,
        categories,
        image,
        category,
        rows.boxes,
        "xywh",
        columns,
        lists_images=True,
        has_own_ids=True,
        shapes=JsonShapes(data, masks),
        image_fields=partial(image_fields, path, data) if dataset else None,
    )

    short = np.isnan(rows.boxes[:, 3]) & ~np.isnan(rows.boxes[:, 0])
    _refuse(result, short, "has a 'bbox' that is not [x, y, width, height].")
    if scored:
        _refuse(
            result, np.isnan(rows.scores), "has no 'score', or a NaN. Are the two files swapped?"
        )
        return result if dataset is not None else _as_ultralytics_writes(result, data)
    _refuse(result, np.isinf(rows.boxes).any(1), "has a 'bbox' that is not finite.")
    _refuse(result, (rows.boxes[:, 2:] < 0).any(1), "has a 'bbox' with a negative width or height.")
    for flag in FLAGS:
        odd = np.isin(np.nan_to_num(columns[flag]), (0, 1), invert=True)
        _refuse(result, odd, f"has a value for {flag!r} that is neither 0 nor 1.")
    flags = {flag: columns[flag] == 1 for flag in FLAGS}
    return _only_listed(replace(result, columns=columns | flags), listed_images, listed_categories)


class _Oriented(Struct, gc=False):
    poly: tuple[float, float, float, float, float, float, float, float]


def _as_ultralytics_writes(results: Annotations, data: Any) -> Annotations:
    """Its results name their file, count classes from 1, and give oriented boxes as `poly`."""
    start = (
        data[:400].decode("latin-1")
        if isinstance(data, bytes)
        else repr(data[:1]).replace("'", '"')
    )
    if '"file_name"' in start:
        results = replace(results, counts_from_1=True, image_ids="names")
    if '"poly"' in start and np.isnan(results.boxes).all():
        rows = decode_whole(results.source, data, list[_Oriented])
        corners = np.array([row.poly for row in rows]).reshape(-1, 4, 2)
        boxes = np.hstack([corners.min(1), np.ptp(corners, axis=1)])
        return replace(results, boxes=boxes, corners=corners.reshape(-1, 8))
    return results


def _only_listed(targets: Annotations, images: int, categories: int) -> Annotations:
    """As in pycocotools, where shortening either list is the way to score a subset."""
    listed = (targets.image < images) & (targets.category < categories)
    if listed.all():
        return targets
    warn(
        f"{targets.source}: {(~listed).sum():,} annotations whose image or category is not listed "
        "are left out."
    )
    kept = targets.only(np.flatnonzero(listed))
    return replace(kept, images=kept.images[:images], categories=kept.categories[:categories])


class _Images(Struct):
    images: list[dict[str, Any]] | None = None


def image_fields(path: str, data: Any) -> dict[str, dict[Id, Any]]:
    """The plain values of the images, by field and then by id."""
    fields: dict[str, dict[Id, Any]] = {}
    for image in decode_whole(path, data, _Images).images or ():
        for name, value in image.items():
            if name != "id" and "url" not in name and isinstance(value, str | int | float):
                fields.setdefault(name, {})[image["id"]] = value
    return fields


def _image(entry: ImageEntry) -> Image:
    name = entry.coco_url if entry.file_name in (None, "") else str(entry.file_name)
    size = (entry.width, entry.height) if entry.width and entry.height else None
    lists = entry.neg_category_ids, entry.not_exhaustive_category_ids, entry.pos_category_ids
    return Image(entry.id, name, name and stem_of(name), size, *lists)


def _category(entry: CategoryEntry) -> Category:
    return Category(
        entry.id, None if entry.name is None else clean(str(entry.name)), entry.frequency
    )


def _index(ids: np.ndarray, listed: list[Any], kind: Any) -> tuple[int, list[Any], np.ndarray]:
    """Look each row's id up in a list of images or categories.

    Returns how many entries count as listed, the entries without repeats and then one for each
    other id, and each row's entry. Without a list, every id counts as listed.
    """
    entries = list({entry.id: entry for entry in listed}.values())
    count = len(entries)
    place: dict[Id, int] = {id_key(entry.id): index for index, entry in enumerate(entries)}
    place |= {entry.id: index for index, entry in enumerate(entries)}
    if ids.dtype == object:
        values, index = factorize(ids.tolist())
    else:
        distinct, (index,) = number_classes([ids])
        values = distinct.tolist()
    for value in values:
        if value not in place:
            place[value] = place.setdefault(id_key(value), len(entries))
            if place[value] == len(entries):
                entries.append(kind(value))
    return count or len(entries), entries, np.array([place[v] for v in values], np.int64)[index]


def _refuse(annotations: Annotations, faulty: Array, problem: str) -> None:
    if faulty.any():
        raise InputError(f"{annotations.describe(int(faulty.argmax()))} {problem}")
