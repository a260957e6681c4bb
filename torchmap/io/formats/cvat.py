"""CVAT's own XML, for images and for video. Frame 42 is named `frame_000042`."""

from __future__ import annotations

import math
import re
from xml.etree.ElementTree import Element

from torchmap.errors import InputError
from torchmap.io.annotations import Annotations, Category, Image, Source, id_key
from torchmap.io.builder import Builder, ellipse, numbers_in, rectangle, turned
from torchmap.io.files import clean, stem_of
from torchmap.io.formats.voc import parse

_ATTRIBUTES = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
}


def fits(name: str, head: str) -> bool:
    return bool(re.search(r"<annotations[\s>]", head)) and not re.search(r"<annotation[\s>]", head)


def read(source: Source) -> Annotations:
    (path,) = source.files
    root, builder = parse(path, "annotations", "CVAT"), Builder(source)
    for image in root.findall("image"):
        name = image.get("name") or image.get("id", "")
        size = _size(image.get("width"), image.get("height"), f"{path}, image {name!r}")
        builder.images.append(Image(None, name, stem_of(name), size))
        for shape in image:
            _add(builder, shape, shape.get("label", ""), -1, f"{path}, image {name!r}")

    width, height = (root.findtext(f".//original_size/{side}") for side in ("width", "height"))
    size = _size(width, height, str(path))
    place = {image.get("id"): index for index, image in enumerate(root.findall("image"))}
    for track in root.findall("track"):
        for shape in (shape for shape in track if shape.get("outside") != "1"):
            if (frame := shape.get("frame", "")) not in place:
                place[frame], name = len(builder.images), f"frame_{frame:0>6}"
                builder.images.append(Image(id_key(frame), name, name, size))
            _add(builder, shape, track.get("label", ""), place[frame], f"{path}, frame {frame}")

    oriented = any(
        float(box.get("rotation", 0)) for box in root.iter("box") if box.get("outside") != "1"
    )
    is_video = root.find("track") is not None  # whose frames without objects are not listed
    has_bitmaps = root.find(".//mask") is not None  # of which only the boxes are read
    return builder.build(not has_bitmaps, oriented, lists_images=not is_video)


def _size(width: str | None, height: str | None, where: str) -> tuple[float, float] | None:
    sides = numbers_in([width or 0, height or 0], where)
    return (sides[0], sides[1]) if min(sides) > 0 else None


def _add(builder: Builder, shape: Element, label: str, image: int, where: str) -> None:
    where = f"{where}, <{shape.tag}>"
    if shape.tag == "polygon":
        outline = numbers_in(re.split("[,;]", shape.get("points", "")), where)
    elif shape.tag in _ATTRIBUTES:
        a, b, c, d = numbers_in([shape.get(name) for name in _ATTRIBUTES[shape.tag]], where)
        c, d = (a + c, b + d) if shape.tag == "mask" else (c, d)
        outline = (ellipse if shape.tag == "ellipse" else rectangle)(a, b, c, d)
    else:
        if shape.tag != "tag":
            builder.skipped[shape.tag] += 1
        return
    if len(outline) % 2 or not clean(label):
        raise InputError(f"{where} needs a label, and an x and a y for each point.")
    if degrees := numbers_in([shape.get("rotation", 0)], where)[0]:
        outline = turned(outline, math.radians(degrees))
    is_difficult = shape.findtext("attribute[@name='difficult']", "").strip().lower() in (
        "1",
        "true",
    )
    builder.add(Category(name=clean(label)), [outline], is_difficult, image)
