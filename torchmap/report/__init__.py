"""One HTML file that works offline. Python computes the values; the page looks up and draws."""

from __future__ import annotations

from importlib import resources
from pathlib import Path

import msgspec

from torchmap.io.pictures import Pictures
from torchmap.report.content import Settings, content
from torchmap.results.evaluation import Evaluation
from torchmap.results.writing import Location, check_outputs, write_whole

_SCRIPTS = ("elements.js", "sections.js", "pictures.js", "explorer.js")


def write_report(
    result: Evaluation, path: Location, images: Location | None, settings: Settings
) -> None:
    check_outputs([path])
    values = content(result, None if images is None else Pictures(Path(images)), settings)
    data = msgspec.json.encode(values).decode().replace("<", "\\u003c")
    page, style, *scripts = (
        resources.files(__name__).joinpath(name).read_text("utf-8")
        for name in ("page.html", "page.css", *_SCRIPTS)
    )
    page = page.replace("/*style*/", style).replace("/*script*/", "\n".join(scripts))
    write_whole((path, page.replace("/*data*/", data).encode()))
