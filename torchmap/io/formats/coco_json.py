"""Decode COCO's JSON into columns, with few Python objects alive at a time."""

from __future__ import annotations

import json
import math
import re
import struct
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import starmap
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Raw, Struct

from torchmap.errors import InputError

_PIECE = 1 << 17  # bytes of a list of results that are decoded at once, to stay in the cache
_ROWS = 1 << 10  # the same, for loaded results
_BETWEEN_RESULTS = re.compile(rb"\}\s*(,)\s*\{")
# Writing the boxes as MessagePack is the quickest way to get their numbers into one buffer.
_PACKED_BOX = np.dtype([("tag", "B"), ("sides", [("tag", "B"), ("value", ">f8")], 4)])
_UNSET = -sys.float_info.max  # a side that the file does not give
_NOT_FINITE = re.compile(rb"(?<=[\[,:\s])(NaN|-?Infinity)(?=\s*[,\]}])")  # as Python writes them


class Box(Struct, array_like=True, forbid_unknown_fields=True, frozen=True, gc=False):
    x: float = _UNSET
    y: float = _UNSET
    width: float = _UNSET
    height: float = _UNSET


class Result(Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: Box | None = None
    score: float | None = None


class Annotation(Result, gc=False):
    area: float | None = None
    iscrowd: bool | float | None = None
    difficult: bool | float | None = None
    ignore: bool | float | None = None


class ImageEntry(Struct, gc=False):
    id: int | str
    file_name: str | int | float | None = None
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None
    neg_category_ids: list[int | str] | None = None
    not_exhaustive_category_ids: list[int | str] | None = None
    pos_category_ids: list[int | str] | None = None


class CategoryEntry(Struct, gc=False):
    id: int | str
    name: str | int | None = None
    frequency: str | None = None


class Dataset(Struct):
    annotations: list[Annotation]
    images: list[ImageEntry] | None = None
    categories: list[CategoryEntry] | None = None


class _WithMask(Result, gc=False):
    segmentation: Raw = Raw(b"null")


_RESULTS = msgspec.json.Decoder(list[Result], strict=False)
_RESULTS_WITH_MASKS = msgspec.json.Decoder(list[_WithMask], strict=False)


class Columns(NamedTuple):
    """Annotations or results. Ids are int64 where they all fit, and objects otherwise."""

    image_id: np.ndarray
    category_id: np.ndarray
    boxes: np.ndarray  # NaN where a side is not given, infinite where it is given as NaN
    scores: np.ndarray
    area: np.ndarray


class Decoded(NamedTuple):
    rows: Columns
    dataset: Dataset | None = None  # its annotations are there only if they are not scored
    masks: list[Raw] | None = None  # each result's, still as JSON


def decode(path: str, data: Any, scored: bool) -> Decoded:
    """From a file's bytes, or from loaded objects."""
    # The quick ways give up at any surprise. Decoded whole, the data reads or names its fault.
    with suppress(ValueError, RecursionError, LookupError, TypeError, AttributeError, struct.error):
        if isinstance(data, bytes) and data[:100].lstrip().startswith(b"["):
            return _in_pieces(data)
        if isinstance(data, list):
            return Decoded(_plain_columns(data, with_area=False))
        if isinstance(data, dict) and scored:
            lists = decode_whole(path, data | {"annotations": []}, Dataset)
            return Decoded(_plain_columns(data["annotations"], with_area=True), lists)
    content = decode_whole(path, data, list[Result] | Dataset)
    if isinstance(content, Dataset):
        return Decoded(_columns(content.annotations), content)
    return Decoded(_columns(content))


def _in_pieces(data: bytes) -> Decoded:
    has_masks, parts, masks = b'"segmentation"' in data[:_PIECE], [], []
    for piece in _pieces(data):
        rows: Any = (_RESULTS_WITH_MASKS if has_masks else _RESULTS).decode(piece)
        parts.append(_columns(rows))
        masks += [row.segmentation for row in rows] if has_masks else []
    return Decoded(Columns(*map(np.concatenate, zip(*parts))), masks=masks or None)


def _plain_columns(rows: Sequence[Mapping[str, Any]], with_area: bool) -> Columns:
    """Of loaded results that all have integer ids, a score and a box. `struct` refuses others."""
    kinds = {"image_id": "q", "category_id": "q", "score": "d"}
    image_id, category_id, scores = (np.empty(len(rows), kind) for kind in kinds.values())
    boxes, pack_box = np.empty((len(rows), 4)), struct.Struct("4d").pack
    for start in range(0, len(rows), _ROWS):
        some = rows[start : start + _ROWS]
        for (key, kind), column in zip(kinds.items(), (image_id, category_id, scores)):
            struct.pack_into(f"{len(some)}{kind}", column[start:], 0, *map(itemgetter(key), some))
        packed = b"".join(starmap(pack_box, map(itemgetter("bbox"), some)))
        boxes[start : start + _ROWS] = np.frombuffer(packed).reshape(-1, 4)
    boxes[np.isnan(boxes)] = math.inf
    area = floats([row.get("area") for row in rows] if with_area else [])
    return Columns(image_id.view(np.int64), category_id.view(np.int64), boxes, scores, area)


def _pieces(data: bytes) -> Iterator[bytes]:
    """A list as shorter lists. A cut inside a string or a nested list leaves invalid JSON."""
    view, start, opening = memoryview(data), 0, b""
    while cut := _BETWEEN_RESULTS.search(data, start + _PIECE):
        yield b"".join([opening, view[start : cut.start(1)], b"]"])
        start, opening = cut.end(1), b"["
    yield b"".join([opening, view[start:]])


def decode_whole(path: str, data: Any, kind: Any, whose: str = "COCO's") -> Any:
    try:
        if not isinstance(data, bytes):
            return _convert(data, kind)
        return msgspec.json.decode(data, type=kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not in {whose} format: {error}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        if (quoted := _NOT_FINITE.sub(rb'"\1"', data)) != data:
            return decode_whole(path, quoted, kind, whose)
        at = re.search(r"byte (\d+)\)", str(error))
        offset = int(at[1]) if at else len(data)
        line, near = data.count(b"\n", 0, offset) + 1, data[max(offset - 12, 0) : offset + 12]
        raise InputError(
            f"{path}, line {line}: this is not valid UTF-8 JSON near {str(near)[1:]}: {error}."
        ) from None


def _convert(objects: Any, kind: Any) -> Any:
    try:
        return msgspec.convert(objects, kind, strict=False)
    except msgspec.ValidationError:  # programs leave NumPy values and tensors in their dicts
        plain = msgspec.to_builtins(objects, builtin_types=(bytes,), enc_hook=_as_builtin)
        return msgspec.convert(plain, kind, strict=False)


def as_json(data: Any) -> bytes:
    """A file's bytes, or those that loaded objects would be saved as."""
    if isinstance(data, bytes):
        return data
    return json.dumps(
        data, default=lambda v: v.decode() if type(v) is bytes else _as_builtin(v)
    ).encode()


def _as_builtin(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _columns(rows: Sequence[Any]) -> Columns:
    absent, count = Box(), len(rows)
    packed = msgspec.msgpack.encode([row.bbox or absent for row in rows])
    records = np.frombuffer(packed, _PACKED_BOX, offset=len(packed) - count * _PACKED_BOX.itemsize)
    boxes = records["sides"]["value"].astype(np.float64)
    boxes[np.isnan(boxes)] = math.inf
    boxes[boxes == _UNSET] = math.nan
    image_id, category_id = [row.image_id for row in rows], [row.category_id for row in rows]
    scores, has_areas = floats([row.score for row in rows]), count and type(rows[0]) is Annotation
    area = floats([row.area for row in rows] if has_areas else [])
    return Columns(_ids(image_id), _ids(category_id), boxes, scores, area)


def floats(values: list[Any]) -> np.ndarray:
    """`None` becomes NaN."""
    return np.fromiter(values, np.float64, len(values))


def _ids(values: list[Any]) -> np.ndarray:
    try:
        return np.frombuffer(struct.pack(f"{len(values)}q", *values), np.int64)
    except struct.error:  # NumPy would have read "1_2" as 12
        return np.array(values, object)
