"""LabelMe: a JSON file for each image. Shapes with one label and `group_id` are one object."""

from __future__ import annotations

import codecs
import math

from msgspec import Struct

from torchmap.errors import InputError
from torchmap.io.annotations import Annotations, Category, Image, Source
from torchmap.io.builder import Builder, Polygon, ellipse, numbers_in, rectangle
from torchmap.io.files import clean, read_bytes, stem_of
from torchmap.io.formats.coco_json import decode_whole

_BY_CORNERS = ("rectangle", "mask")
_ORIENTED = ("rotation", "oriented_rectangle")


class _Shape(Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    score: float | None = None
    difficult: bool = False


class _File(Struct):
    shapes: list[_Shape]
    imageWidth: float | None = None
    imageHeight: float | None = None


def fits(name: str, head: str) -> bool:
    return '"shapes"' in head or '"imageData"' in head


def read(source: Source) -> Annotations:
    builder, kinds = Builder(source), set()
    for path in source.files:
        data = read_bytes(path).removeprefix(codecs.BOM_UTF8)
        file: _File = decode_whole(str(path), data, _File, "LabelMe's")
        size = (file.imageWidth, file.imageHeight) if file.imageWidth and file.imageHeight else None
        builder.images.append(Image(None, path.name, stem_of(path.name), size))
        groups: dict[object, list[Polygon]] = {}
        for number, shape in enumerate(file.shapes, 1):
            where = f"{path}, shape {number}"
            if shape.label == "__ignore__":  # LabelMe's own converters leave it out
                continue
            if not clean(shape.label):
                raise InputError(f"{where} has no label.")
            shape.shape_type = clean(shape.shape_type or "polygon").lower()
            if (polygon := _polygon(shape, where)) is None:
                builder.skipped[shape.shape_type] += 1
                continue
            if source.scored and shape.score is None:
                raise InputError(f"{where} has no 'score'. Are the two sides swapped?")
            key = number if shape.group_id is None else (shape.label, shape.group_id)
            if key not in groups:
                value = shape.score or 0 if source.scored else shape.difficult
                builder.add(Category(name=clean(shape.label)), groups.setdefault(key, []), value)
            groups[key].append(polygon)
            kinds.add(shape.shape_type)
    has_bitmaps = "mask" in kinds  # of which only the boxes are read
    return builder.build(outlined=not has_bitmaps, oriented=bool(kinds & set(_ORIENTED)))


def _polygon(shape: _Shape, where: str) -> Polygon | None:
    flat = numbers_in([value for point in shape.points for value in point], where)
    kind, xs, ys = shape.shape_type, flat[::2], flat[1::2]
    if kind not in ("polygon", *_BY_CORNERS, "circle", *_ORIENTED):
        return None
    if len(xs) < 2:
        raise InputError(f"{where}: a {kind} needs at least two points.")
    if kind == "circle":
        radius = math.dist(*shape.points[:2])
        return ellipse(xs[0], ys[0], radius, radius)
    return rectangle(min(xs), min(ys), max(xs), max(ys)) if kind in _BY_CORNERS else flat
