"""Results as the VOC devkit, Darknet and DOTA's devkit write them: a text file for each class.

A line is `image score x1 y1 x2 y2`, or has the eight coordinates of a rotated box.
"""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from torchmap.io.annotations import Annotations, Image, Source, id_key, name_of
from torchmap.io.columns import BOXES
from torchmap.io.described import annotations_in
from torchmap.io.files import clean, stem_of
from torchmap.io.formats.stated import split_as
from torchmap.io.names import categories_of, spelling
from torchmap.io.sheets import below_headers, read_lines

_PREFIX = re.compile(r"comp\d_(?:.*?_)??det_[^_]+_|task[12]_|det_(?:test|val)_", re.IGNORECASE)
_ORIENTED = re.compile(r"\s*\S+([ \t]+[-+.\deE]+){9}[ \t]*(\r|\n|$)")


def fits(name: str, head: str) -> bool:
    """A picture may be called `task1_0001` too. Then the ground truth decides."""
    is_clear = name.lower().startswith("comp") or not stem_of(name)[-1:].isdigit()
    has_corners = _ORIENTED.match(head) and not head.split()[0].isdigit()
    return bool(_PREFIX.match(name) and (is_clear or has_corners))


def read(source: Source) -> Annotations:
    lines = below_headers(read_lines(source.files))
    layout = "xyxyxyxy" if _ORIENTED.match("".join(lines["text"][:1])) else "xyxy"
    columns = source.columns or ("image", "score", *BOXES[layout])
    sheet = split_as(lines, tuple("file" if name == "image" else name for name in columns), source)
    classes = np.array([_class_of(path.name) for path in sheet.files], object)
    return annotations_in(sheet.having({"class": classes[sheet.file]}), source)


def if_named_after_classes(detections: Annotations, targets: Annotations) -> Annotations:
    """`cat.txt` looks like an image's file. The ground truth has that class, and no such image."""
    classes = [_class_of(image.file or "") for image in detections.images]
    known = {spelling(c.name) for c in targets.categories if c.name}
    if known.isdisjoint(map(spelling, classes)):
        return detections
    images = {id_key(key) for image in targets.images for key in (name_of(image), image.stem or "")}
    if not images.isdisjoint(id_key(name_of(image)) for image in detections.images):
        return detections
    names = [category.name or str(category.id) for category in detections.categories]
    return replace(
        detections,
        images=[Image(None, name, stem_of(name)) for name in names],
        categories=categories_of(classes),
        image=detections.category,
        category=detections.image,
    )


def _class_of(file_name: str) -> str:
    return clean(_PREFIX.sub("", stem_of(file_name), 1))
