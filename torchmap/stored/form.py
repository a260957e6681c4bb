"""The stored form: a JSON header, and named columns.

The header has the format's version, the public arguments, the list of the columns and the images'
ids. A column is called `table.column`, and `table.counts` has each image's number of rows.
"""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np

from torchmap.arrays.backend import Array, beside, to_numpy
from torchmap.arrays.pixels import is_float
from torchmap.errors import InputError
from torchmap.geometry import scored_fields
from torchmap.options import BOX_WIDTHS, Options, parse_options
from torchmap.protocols import Protocol
from torchmap.stored import earlier
from torchmap.structures import CLASS_LISTS, Batch, ClassList, Detections, Pairs, Targets

VERSION = 2

# The stored names. Today each is also the name of an attribute; if that changes, these stay.
_OBJECTS = "labels", "boxes", "keypoints", "mask_pixels", "mask_range", "area", "entry", "valid"
_TABLES: dict[str, tuple[Any, tuple[str, ...]]] = {
    "detections": (Detections, (*_OBJECTS, "scores")),
    "targets": (Targets, (*_OBJECTS, "iscrowd", "difficult", "ignore", "mask_checksum")),
    "mask_overlaps": (Pairs, ("detection", "target", "value", "band_iou")),
    **dict.fromkeys(CLASS_LISTS, (ClassList, ("labels",))),
}
_FLOATS = {"boxes", "keypoints", "mask_range", "area", "scores", "band_iou"}
_DAMAGE = (AttributeError, EOFError, LookupError, OSError, RuntimeError, TypeError, ValueError)


def packed(
    batch: Batch,
    options: Options,
    facts: Mapping[str, Any],
    more: Mapping[str, Array] | None = None,
) -> dict[str, Array]:
    """The `header`, the batch's columns and `more`, all of the batch's kind of array."""
    like, columns = batch.targets.labels, dict(more or {})
    for table, rows in batch.tables().items():
        columns[f"{table}.counts"] = beside(like, rows.counts)
        present = ((name, getattr(rows, name)) for name in _TABLES[table][1])
        columns |= {f"{table}.{name}": column for name, column in present if column is not None}
    header = {"torchmap": VERSION, "arguments": _arguments(options), "columns": list(columns)}
    text = json.dumps(header | dict(facts), separators=(",", ":"), default=_plain)
    return {"header": beside(like, np.frombuffer(bytearray(text, "ascii"), np.uint8))} | columns


def unpacked(arrays: Mapping[str, Array]) -> tuple[Batch, Options, dict[str, Any]]:
    """The inverse of `packed`, with the whole header. Call it inside `refusing_damage`."""
    header = json.loads(to_numpy(arrays["header"]).astype(np.uint8).tobytes())
    if (version := header.get("torchmap", header.get("version"))) > VERSION:
        raise InputError(f"This was stored in format version {version}. Upgrade torchmap.")
    if version < VERSION:
        header, arrays = earlier.upgraded(header, arrays)
    options, ids = _options(header["arguments"]), header["image_ids"]
    if missing := {*header["columns"], *_needed(options)} - arrays.keys():
        raise ValueError(f"it lacks {min(missing)}")
    if not all(image_id is None or isinstance(image_id, int | str) for image_id in ids):
        raise ValueError("an image id is neither a number nor a string")
    tables = {}
    for table, (kind, names) in _TABLES.items():
        if columns := {n: arrays[f"{table}.{n}"] for n in names if f"{table}.{n}" in arrays}:
            tables[table] = kind(to_numpy(arrays[f"{table}.counts"]), **columns)
    _check(batch := Batch(**tables), len(ids), options)
    return batch, options, header


@contextmanager
def refusing_damage(what: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, InputError):
        raise
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{what} is not a whole one, but damaged: {error!r:.200}.") from None


def _arguments(options: Options) -> dict[str, Any]:
    """As they were stated, but for files and objects, which are spelled out."""
    arguments = dict(options.stated)
    if isinstance(rules := arguments.get("protocol"), Protocol):
        arguments["protocol"] = asdict(rules)
        if (
            rules.recall_thresholds
            == Protocol("", interpolation=rules.interpolation).recall_thresholds
        ):
            del arguments["protocol"]["recall_thresholds"]
    if isinstance(options.keypoint_sigmas, dict):  # JSON's keys would all be text
        arguments["keypoint_sigmas"] = {"by_class": list(options.keypoint_sigmas.items())}
    if "class_hierarchy" in arguments:
        arguments["class_hierarchy"] = options.class_hierarchy
    for name in {"class_names", "class_frequencies"} & arguments.keys():
        by_label = getattr(options, name)
        arguments[name] = by_label if isinstance(arguments[name], dict) else [*by_label.values()]
    return arguments


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else float(value)


def _options(arguments: dict[str, Any]) -> Options:
    if isinstance(arguments.get("protocol"), dict):
        arguments["protocol"] = Protocol(**arguments["protocol"])
    for name in ("class_names", "class_frequencies"):
        if isinstance(arguments.get(name), dict):
            arguments[name] = {int(label): value for label, value in arguments[name].items()}
    if isinstance(arguments.get("keypoint_sigmas"), dict):
        arguments["keypoint_sigmas"] = dict(arguments["keypoint_sigmas"]["by_class"])
    for child, ancestor in arguments.pop("class_hierarchy", None) or ():
        arguments.setdefault("class_hierarchy", {}).setdefault(child, []).append(ancestor)
    return parse_options(**arguments)


def _needed(options: Options) -> Iterator[str]:
    fields = {field.replace("masks", "mask_pixels") for field in scored_fields(options)}
    yield from (f"{side}.{n}" for side in ("detections", "targets") for n in ("labels", *fields))
    yield from ("detections.scores", *(f"{name}.labels" for name in options.rules.class_lists))
    if "mask_pixels" in fields:
        yield "mask_overlaps.band_iou" if "boundary" in options.iou_types else "mask_overlaps.value"


def _check(batch: Batch, images: int, options: Options) -> None:
    shapes: dict[str, list[tuple[int, ...]]] = {
        "boxes": [(BOX_WIDTHS[options.box_format],), (8,)],
        "keypoints": [(options.keypoint_count, 3)],
        "mask_range": [(2,)],
    }
    for table, rows in batch.tables().items():
        counts = rows.counts
        if counts.shape != (images,) or counts.dtype != np.int64 or counts.min(initial=0) < 0:
            raise ValueError(f"{table}.counts does not count the rows of each image")
        for name, column in rows.columns().items():
            fits = is_float(column) == (name in _FLOATS) or name == "labels"
            if (
                not fits
                or len(column) != counts.sum()
                or column.shape[1:] not in shapes.get(name, [()])
            ):
                raise ValueError(f"{table}.{name} has the wrong shape or type")
    if (pairs := batch.mask_overlaps) is not None:
        for index, side in ((pairs.detection, batch.detections), (pairs.target, batch.targets)):
            if ((index < 0) | (index >= beside(index, side.counts.repeat(pairs.counts)))).any():
                raise ValueError("the overlaps of its masks name rows that it lacks")
