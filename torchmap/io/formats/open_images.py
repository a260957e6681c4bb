"""The Open Images challenge's submissions and verified labels. Its boxes are an ordinary table."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from torchmap.errors import InputError
from torchmap.io.annotations import Annotations, Image, Source, name_of, some
from torchmap.io.columns import BOXES, REST, SKIP
from torchmap.io.described import annotations_in
from torchmap.io.files import clean, stem_of
from torchmap.io.formats.table import under_header
from torchmap.io.sheets import Sheet, read_lines


def fits(name: str, head: str) -> bool:
    return re.search(r"prediction.?string", head, re.IGNORECASE) is not None


def read(source: Source) -> Annotations:
    """Stated columns describe each box of a PredictionString."""
    (path,) = source.files
    table = _table(path, "ImageID", "PredictionString")
    columns = source.columns or ("class", "score", *BOXES[source.layout or "xyxy"])
    columns = tuple(name for name in columns if name not in ("image", REST))
    cells = [cell.split() or [""] * len(columns) for cell in table["predictionstring"]]
    counts, spare = np.divmod(np.array(list(map(len, cells)), np.int64), len(columns))
    if spare.any():
        raise table.error(spare > 0, f"each box needs {' '.join(columns)}. Mend it{source.offer}")
    rows = table.only(np.arange(len(table)).repeat(counts))
    words = np.array([word for cell in cells for word in cell], object).reshape(-1, len(columns))
    named = {name: column for name, column in zip(columns, words.T) if name != SKIP}
    sheet = replace(rows, columns={"image": rows["imageid"], **named})
    return annotations_in(sheet, source, [] if source.columns else ["xywh"])


def _table(path: Path, *headings: str) -> Sheet:
    table = under_header(read_lines([path]), set(map(str.lower, headings)).issubset)
    if table is None:
        raise InputError(f"{path} needs a header that names {', '.join(headings)}.")
    return table


def with_verified(targets: Annotations, path: Path) -> Annotations:
    """Add the classes that each image was found to have (Confidence 1) or to lack (0)."""
    sheet = _table(path, "ImageID", "LabelName", "Confidence")
    confidence = sheet.numbers("confidence")
    if (unsure := (confidence != 0) & (confidence != 1)).any():
        raise sheet.error(unsure, "a verified label has a Confidence of 0 or 1")
    labels = list(map(clean, sheet["labelname"]))
    if "" in labels:
        raise sheet.error(np.array(labels) == "", "the label is missing")
    lists: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for image, label, present in zip(sheet["imageid"], labels, confidence.tolist()):
        lists[stem_of(image)][int(present)].append(label)

    stems = {image.stem or str(name_of(image)) for image in targets.images}
    if stems and lists and stems.isdisjoint(lists):
        raise InputError(f"{path} has no image of {targets.source}. It lists {some(lists, 3)}.")
    images = list(targets.images)
    if not (targets.is_split or targets.lists_images):  # a table has no row for an empty image
        images += [Image(None, stem, stem) for stem in lists if stem not in stems]
    for place, entry in enumerate(images):
        negative, positive = lists[entry.stem or str(name_of(entry))]
        images[place] = entry._replace(negative=negative, positive=positive)
    return replace(targets, images=images).with_classes(labels)
