"""Decode COCO's JSON into columns, with few Python objects alive at a time."""

from __future__ import annotations

import json
import math
import re
import struct
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from torchmap.errors import InputError

_PIECE = 1 << 17  # bytes of a list of results that are decoded at once, to stay in the cache
_BETWEEN_RESULTS = re.compile(rb"\}\s*(,)\s*\{")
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


_RESULTS = msgspec.json.Decoder(list[Result], strict=False)


class Columns(NamedTuple):
    """Annotations or results. Ids are int64 where they all fit, and objects otherwise."""

    image_id: np.ndarray
    category_id: np.ndarray
    boxes: np.ndarray  # NaN where a side is not given, infinite where it is given as NaN
    scores: np.ndarray


def decode(path: str, data: Any) -> tuple[Columns, Dataset | None]:
    """The rows of a file's bytes or of loaded objects, and the whole of it if it is a data set."""
    if isinstance(data, bytes) and data[:100].lstrip().startswith(b"["):
        try:
            parts = [_columns(_RESULTS.decode(piece)) for piece in _pieces(data)]
            return Columns(*map(np.concatenate, zip(*parts))), None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            pass  # decoded whole, the file either reads or gives the true place of its fault
    content = decode_whole(path, data, list[Result] | Dataset)
    if isinstance(content, Dataset):
        return _columns(content.annotations), content
    return _columns(content), None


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


def _columns(rows: Sequence[Result]) -> Columns:
    pack, absent = struct.Struct("5d").pack, Box()
    packed = [
        pack(
            (b := row.bbox or absent).x,
            b.y,
            b.width,
            b.height,
            math.nan if row.score is None else row.score,
        )
        for row in rows
    ]
    numbers = np.frombuffer(b"".join(packed)).reshape(-1, 5)
    boxes = numbers[:, :4].copy()
    boxes[np.isnan(boxes)] = math.inf
    boxes[boxes == _UNSET] = math.nan
    image_id, category_id = [row.image_id for row in rows], [row.category_id for row in rows]
    return Columns(_ids(image_id), _ids(category_id), boxes, numbers[:, 4])


def _ids(values: list[Any]) -> np.ndarray:
    try:
        return np.frombuffer(struct.pack(f"{len(values)}q", *values), np.int64)
    except struct.error:  # NumPy would have read "1_2" as 12
        return np.array(values, object)
