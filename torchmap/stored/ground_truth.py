"""A metric's `ground_truth=` as JSON and columns, so that its pickle needs no file."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from torchmap.align.truth import GroundTruth
from torchmap.io.annotations import Annotations, Category, Image
from torchmap.io.builder import Outlines
from torchmap.io.formats.coco import image_fields
from torchmap.io.formats.coco_json import as_json
from torchmap.io.formats.coco_shapes import JsonShapes

_IMAGE = "id", "file", "stem", "size", "negative", "not_exhaustive", "positive"
_CATEGORY = "id", "name", "frequency"
_FACTS = "source", "box_format", "normalized", "sigmas"
_ROWS = "image", "category", "boxes", "corners", "entries"


def taken_apart(truth: GroundTruth) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    given, shapes = truth.annotations, truth.annotations.shapes
    facts = {name: getattr(given, name) for name in _FACTS} | {
        "images": [[getattr(image, name) for name in _IMAGE] for image in truth.sized_images],
        "categories": [[getattr(each, name) for name in _CATEGORY] for each in given.categories],
        "labels": truth.labels.tolist(),
        "columns": list(given.columns),
    }
    columns = {name: getattr(given, name) for name in _ROWS} | dict(given.columns)
    if isinstance(shapes, JsonShapes):
        columns["json"] = np.frombuffer(as_json(shapes.data), np.uint8)
    elif isinstance(shapes, Outlines):
        facts["polygons"], columns["points"] = shapes
    return facts, {f"truth.{k}": np.array(v) for k, v in columns.items() if v is not None}


def put_together(facts: Mapping[str, Any], stored: Mapping[str, np.ndarray]) -> GroundTruth:
    columns = {name.removeprefix("truth."): column for name, column in stored.items()}
    more: dict[str, Any] = {name: facts[name] for name in _FACTS}
    more |= {name: columns.get(name) for name in _ROWS}
    if "json" in columns:
        data = columns["json"].tobytes()
        more["shapes"] = JsonShapes(data)
        more["image_fields"] = partial(image_fields, facts["source"], data)
    elif "polygons" in facts:
        more["shapes"] = Outlines(facts["polygons"], columns.get("points"))
    annotations = Annotations(
        images=[Image(**dict(zip(_IMAGE, image))) for image in facts["images"]],
        categories=[Category(**dict(zip(_CATEGORY, each))) for each in facts["categories"]],
        columns={name: columns[name] for name in facts["columns"]},
        **more,
    )
    return GroundTruth(annotations, np.array(facts["labels"], np.int64))
