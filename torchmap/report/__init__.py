"""One HTML file that works offline. Python matches and analyses; the page counts and draws."""

from __future__ import annotations

import math
from importlib import resources
from pathlib import Path

import msgspec

from torchmap.errors import InputError, numbers
from torchmap.io.pictures import Pictures, Size
from torchmap.options import BOX_WIDTHS
from torchmap.report.content import Settings, content
from torchmap.report.pictures import Album
from torchmap.results.evaluation import Evaluation
from torchmap.results.writing import Location, check_outputs, write_whole

_STYLES = "page.css", "pictures.css"
_SCRIPTS = [
    *("elements.js", "keyboard.js", "chart.js", "ranking.js", "drawing.js", "viewer.js"),  # tools
    *("comparisons.js", "errors.js", "classes.js", "decisions.js", "galleries.js"),  # sections
    *("header.js", "explorer.js"),
]


def write_report(
    result: Evaluation, path: Location, images: Location | None, settings: Settings
) -> None:
    check_outputs([path])
    album = None if images is None else _album(result, images, settings.image_size)
    data = msgspec.json.encode(content(result, album, settings)).decode().replace("<", "\\u003c")
    page = _read("page.html").replace("/*style*/", _read(*_STYLES))
    page = page.replace("/*script*/", _read(*_SCRIPTS)).replace("/*data*/", data)
    write_whole((path, page.encode()))


def _album(result: Evaluation, images: Location, size: Size | None) -> Album:
    if BOX_WIDTHS[result.options.box_format] == 6:
        raise InputError("3D boxes cannot be drawn on pictures. Write the report without images=.")
    if size is not None:
        sides = numbers("image_size", size)
        if len(sides) != 2 or not all(0 < side < math.inf for side in sides):
            raise InputError(f"image_size must be a positive (width, height); got {size!r}.")
    return Album(result, Pictures(Path(images)), size)


def _read(*names: str) -> str:
    return "\n".join(resources.files(__name__).joinpath(name).read_text("utf-8") for name in names)
