"""DOTA: a text file for each image, with `x1 y1 ... x4 y4 class [difficult]` on each line."""

from __future__ import annotations

import re

import numpy as np

from torchmap.io.annotations import Annotations, Source
from torchmap.io.columns import BOXES
from torchmap.io.described import annotations_in
from torchmap.io.formats.stated import split_as
from torchmap.io.sheets import read_lines, without

_HEADERS = ("imagesource:", "gsd:")
_NAMED = re.compile(r"\s*([-+.\deE]+\s+){8}(?!difficult\s)[^-+.\d\s]")
_NUMBERED = re.compile(r"\s*(?P<corners>([-+.\d]+[ \t]+){8})\d+[ \t]+[012][ \t]*(\r|\n|$)")
_FLAGGED = re.compile(r"\s*(\S+\s+){9,}[012]\s*")


def fits(name: str, head: str) -> bool:
    """Without a name, only their pixels tell these lines from YOLO's."""
    if numbered := _NUMBERED.match(head):
        return len(re.findall(r"(?<![.\d])\d\d", numbered["corners"])) > 1
    return head.lstrip().startswith(_HEADERS) or bool(_NAMED.match(head))


def read(source: Source) -> Annotations:
    lines = without(read_lines(source.files), lambda text: text.lstrip().startswith(_HEADERS))
    words = (" ".join(text.split()) for text in lines["text"])
    flagged = [text if _FLAGGED.fullmatch(text) else f"{text} 0" for text in words]
    lines = lines.having({"text": np.array(flagged, object)})
    sheet = split_as(lines, (*BOXES["xyxyxyxy"], "class", "difficult"), source)
    return annotations_in(sheet, source)
