"""Darknet's `result.json`: a list of frames, each with its normalized detections."""

from __future__ import annotations

import codecs
import re

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from torchmap.errors import InputError
from torchmap.io.annotations import Annotations, Category, Image, Source, factorize
from torchmap.io.files import clean, read_bytes, stem_of
from torchmap.io.formats.coco_json import decode_whole

_NOT_FINITE = re.compile(rb"(?<=:)\s*-?(nan|inf)(\(ind\))?(?=\s*[,}])")  # as C prints them


class _Box(Struct, gc=False):
    center_x: float
    center_y: float
    width: float
    height: float


class _Object(Struct, gc=False):
    class_id: int
    relative_coordinates: _Box
    confidence: float
    name: str | None = None


class _Frame(Struct):
    frame_id: int
    objects: list[_Object]
    filename: str | None = None


def fits(name: str, head: str) -> bool:
    return '"frame_id"' in head and '"objects"' in head


def read(source: Source) -> Annotations:
    (path,) = source.files
    data = _NOT_FINITE.sub(b"NaN", read_bytes(path).removeprefix(codecs.BOM_UTF8))
    frames: list[_Frame] = decode_whole(str(path), data, list[_Frame], "Darknet's")
    objects = [found for frame in frames for found in frame.objects]
    categories, category = factorize(
        [Category(o.class_id, o.name and clean(o.name)) for o in objects]
    )
    boxes = np.array([astuple(found.relative_coordinates) for found in objects]).reshape(-1, 4)
    scores = np.array([found.confidence for found in objects], np.float64)
    if np.isnan(scores).any():
        raise InputError(f"{path}: the confidence of object {np.isnan(scores).argmax()} is NaN.")
    return Annotations(
        str(path),
        [
            Image(None, f.filename, stem_of(f.filename)) if f.filename else Image(f.frame_id)
            for f in frames
        ],
        categories,
        np.arange(len(frames)).repeat([len(frame.objects) for frame in frames] or 0),
        category,
        np.where(np.isnan(boxes), np.inf, boxes),
        "cxcywh",
        {"scores": scores},
        normalized=True,
    )
