"""What the headings of a table mean. Of several that could serve, the first in its list does."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from torchmap.io.columns import BOXES

CLASSES = ["classname", "labelname", "categoryname", "class", "label", "category", "classes"]
CLASSES += ["labels", "name", "classid", "categoryid", "labelid", "cls"]
ANGLES = ("angle", "rotation", "theta")
# The image's size, or else the box's.
SIZES = [(f"{of}width", f"{of}height") for of in ("image", "img", "")]
SIZES += [(f"{of}w", f"{of}h") for of in ("image", "img", "")]

_OTHERS = {
    "file": "filename imagename imagepath imagefile filepath file imgname imgpath",
    "image": "image imageid img imgid",
    "score": "score confidence conf probability scores confidences prob",
    "difficult": "difficult",
    "iscrowd": "iscrowd isgroupof",
}
_OF_A_BOX = ("bbox", "box", "bb", "b", "")  # prefixes
_SIDES = {
    "x1": "xmin minx left xtl",
    "y1": "ymin miny top ytl",
    "x2": "xmax maxx right xbr",
    "y2": "ymax maxy bottom ybr",
    "cx": "cx xcenter centerx xcentre centrex xc",
    "cy": "cy ycenter centery ycentre centrey yc",
    "x": "xmin minx left x1 x0 x",
    "y": "ymin miny top y1 y0 y",
    "w": "w width",
    "h": "h height",
}


def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def columns_under(headings: Collection[str]) -> dict[str, str]:
    """The heading of each column but the class and the image's size. Empty if this is no header."""
    found = _found(_OTHERS, headings)
    if not found.keys() & {"file", "image"}:
        found |= _found({"file": "path frame name"}, headings)
    box = _box(headings)
    return found | box if box and found.keys() & {"file", "image"} else {}


def _found(
    spellings: Mapping[str, str], headings: Collection[str], prefixes: Sequence[str] = ("",)
) -> dict[str, str]:
    found = {}
    for name, titles in spellings.items():
        choices = (prefix + title for prefix in prefixes for title in titles.split())
        if title := next((title for title in choices if title in headings), None):
            found[name] = title
    return found


def _box(headings: Collection[str]) -> dict[str, str]:
    """Numbered points are a box only if there are two, or a rotated one if there are four."""
    sides = defaultdict(str, _found(_SIDES, headings, _OF_A_BOX))
    points = [(f"x{n}", f"y{n}") for n in range(10) if f"x{n}" in headings and f"y{n}" in headings]
    numbered = [title for point in points for title in point]
    choices = [
        ("xyxy", [sides[name] for name in BOXES["xyxy"]]),
        ("xyxy", numbered),
        ("xyxyxyxy", numbered),
        ("cxcywh", [sides[name] for name in BOXES["cxcywh"]]),
        ("xywh", [sides[name] for name in BOXES["xywh"]] * (len(points) < 2)),
    ]
    for layout, titles in choices:
        if len(titles) == len(BOXES[layout]) and all(titles):
            return dict(zip(BOXES[layout], titles))
    return _found({"bbox": "bbox box"}, headings)
