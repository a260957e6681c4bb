"""The file formats. Each is a module with a reader, and a line in `FORMATS`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from torchmap.errors import one_of
from torchmap.io.annotations import Annotations, Source
from torchmap.io.columns import UPRIGHT
from torchmap.io.formats import (
    coco,
    cvat,
    darknet,
    dota,
    labelme,
    open_images,
    per_class,
    stated,
    table,
    text,
    ultralytics,
    voc,
    yolo_shapes,
)


class Format(NamedTuple):
    """How to find and read one format.

    Attributes:
        fits: Tells by a file's name and first characters whether it is in this format. Where none
            fits, the last format with that suffix is taken.
        one_file: Whether one file holds all images.
        only: "ground truth" or "detections", if it cannot hold both.
        is_aside: Whether such a file is passed over in a folder that holds other annotations.
    """

    title: str
    suffixes: tuple[str, ...]
    read: Callable[[Source], Annotations]
    fits: Callable[[str, str], bool] | None = None
    one_file: bool = False
    only: str | None = None
    is_aside: bool = False


_JSON, _XML, _TEXT, _TRUTH = (".json",), (".xml",), (".txt",), "ground truth"
FORMATS = {
    "darknet": Format("Darknet JSON", _JSON, darknet.read, darknet.fits, True, "detections"),
    "labelme": Format("LabelMe JSON", _JSON, labelme.read, labelme.fits),
    "coco-xyxy": Format("COCO JSON", _JSON, coco.read, one_file=True),
    "coco": Format("COCO JSON", _JSON, coco.read, one_file=True),
    "cvat": Format("CVAT XML", _XML, cvat.read, cvat.fits, True, _TRUTH),
    "voc": Format("Pascal VOC XML", _XML, voc.read, only=_TRUTH),
    "openimages": Format(
        "an Open Images submission",
        (".csv",),
        open_images.read,
        open_images.fits,
        True,
        "detections",
        True,
    ),
    "csv": Format("CSV", (".csv", ".tsv"), table.read, one_file=True, is_aside=True),
    "ultralytics": Format(
        "data.yaml", ultralytics.SUFFIXES, ultralytics.read, None, True, _TRUTH, True
    ),
    "per-class": Format(
        "a text file for each class", _TEXT, per_class.read, per_class.fits, only="detections"
    ),
    "dota": Format("DOTA text", _TEXT, dota.read, dota.fits, only=_TRUTH),
    **dict.fromkeys(yolo_shapes.TASKS, Format("YOLO text", _TEXT, yolo_shapes.read)),
    **dict.fromkeys(("yolo", *UPRIGHT), Format("a text file for each image", _TEXT, text.read)),
}
_STATED = [
    Format("a table", (".csv", ".tsv"), stated.read, is_aside=True),
    Format("text", _TEXT, stated.read),
]


def format_names(scored: bool) -> list[str]:
    other_side = _TRUTH if scored else "detections"
    return [name for name, format in FORMATS.items() if format.only != other_side]


def possible_formats(name: str | None, scored: bool, has_columns: bool) -> list[Format]:
    """Those that the user leaves open. The last is for a file whose suffix says nothing."""
    names = format_names(scored)
    one_of("format", name, (None, *names))
    wrappers = ["openimages", "ultralytics"]  # which hold lines in some layout
    if has_columns and name not in (*wrappers, "per-class"):
        return [*(FORMATS[n] for n in (*wrappers, "per-class") if n in names), *_STATED]
    if name in UPRIGHT:
        return [FORMATS[n] for n in (*wrappers, "csv", name) if n in names]
    if name in ("yolo", *yolo_shapes.TASKS):
        return [FORMATS[n] for n in ("ultralytics", name) if n in names]
    return [FORMATS[n] for n in ([name] if name else names)]
