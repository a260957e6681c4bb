"""The pictures that the page shows: the worst images whole, and suspect annotations as crops."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from torchmap import analysis
from torchmap.analysis.places import bounds_of
from torchmap.errors import warn
from torchmap.io.annotations import some
from torchmap.io.files import stem_of
from torchmap.io.pictures import Pictures, Size, shown_size
from torchmap.report.embedding import Window, embedded_picture
from torchmap.report.marks import Outliner, outcome_marks, suspect_marks
from torchmap.report.resizing import looks_resized
from torchmap.results.evaluation import Evaluation

_WHOLE_PIXELS, _CROP_PIXELS = 1200, 600  # on the longer side
_SURROUNDINGS, _SMALLEST_CROP = 2.2, 100  # a crop's side: in sides of its marks, and in pixels
_CHECKED_IMAGES = 200

Row = dict[str, Any]


@dataclass(frozen=True)
class Album:
    """The pictures of a result. `image_size` is what coordinates refer to, if the user has said."""

    result: Evaluation
    folder: Pictures
    image_size: Size | None

    def whole(self, row: Row, confidence: float | None) -> Row | None:
        """The picture for a row of `worst_images`."""
        if (outliner := self._outliner(row)) is None:
            return None
        window = Window(0, 0, *outliner.picture_size)
        return self._shown(row, window, outcome_marks(outliner, confidence), _WHOLE_PIXELS)

    def crop(self, row: Row) -> Row | None:
        """The picture for a row of `label_errors`."""
        if (outliner := self._outliner(row)) is None:
            return None
        marks = suspect_marks(outliner, row)
        return self._shown(row, _around(marks, outliner.picture_size), marks, _CROP_PIXELS)

    def warnings(self, rows: list[Row]) -> list[str]:
        """What is amiss with the pictures of these rows. The caller is warned of it too."""
        found = list(self._doubts_about_size())
        if absent := dict.fromkeys(_name(row) for row in rows if not self._file(_name(row))):
            found.append(f"{self.folder.path.name} has no picture named after {some(absent)}.")
        for message in found:
            warn(message)
        return found

    def _file(self, name: str) -> Path | None:
        return next(iter(self.folder.named(stem_of(name))), None)

    def _frame(self, image: Evaluation, place: int, file: Path) -> Size:
        """The size that an image's coordinates refer to."""
        if image.normalized:
            return 1, 1
        stated = image.image_sizes[place] if image.image_sizes else None
        return self.image_size or stated or shown_size(file)

    def _outliner(self, row: Row) -> Outliner | None:
        if (file := self._file(_name(row))) is None:
            return None
        image = analysis.subset(self.result, [row["image_id"]])
        return Outliner(image, self._frame(image, 0, file), shown_size(file))

    def _shown(self, row: Row, window: Window, marks: list[Row], pixels: int) -> Row:
        file = self._file(_name(row))
        assert file is not None
        source = embedded_picture(file, window, pixels)
        return {"file": file.name, "source": source, "view": window, "marks": marks}

    def _doubts_about_size(self) -> Iterator[str]:
        result = self.result
        if self.image_size or result.normalized:
            return
        bounds = bounds_of(result.inputs.targets, result.inputs, result)
        starts, names = result.inputs.targets.starts(), result.image_files or result.image_ids
        images = np.flatnonzero(np.diff(starts)).tolist()
        fractions = [
            bounds[starts[k] : starts[k + 1]] / np.tile(self._frame(result, k, file), 2)
            for k in images[:: len(images) // _CHECKED_IMAGES + 1]
            if (file := self._file(str(names[k])))
        ]
        if fractions and looks_resized(fractions):
            width, height = np.nanmax(bounds[:, 2:], 0)
            yield (
                f"The boxes may be drawn in the wrong places: they reach {width:.0f} x "
                f"{height:.0f}, which does not fit the pictures. If those were resized for the "
                "model, give the report that size, as image_size=(width, height) or --image-size."
            )


def _name(row: Row) -> str:
    return str(row.get("file", row["image_id"]))


def _around(marks: list[Row], size: Size) -> Window:
    """A square around the marks, as far as the picture allows; all of it if they have no place."""
    points = np.array([value for mark in marks for value in mark["points"]]).reshape(-1, 2)
    if not len(points):
        return Window(0, 0, *size)
    low, high = points.min(0).clip(0, size), points.max(0).clip(0, size)
    sides = np.minimum(max(_SURROUNDINGS * (high - low).max(), _SMALLEST_CROP), size).astype(int)
    corner = ((low + high - sides) / 2).clip(0, size - sides).astype(int)
    return Window(*corner.tolist(), *sides.tolist())
