"""An Ultralytics data set, given by its `data.yaml`, which has usually been moved."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from typing import Any

import numpy as np

from torchmap.errors import InputError, warn
from torchmap.io.annotations import Annotations, Image, Source, some
from torchmap.io.builder import numbers_in
from torchmap.io.files import is_picture, read_text, stem_of, suffix_of
from torchmap.io.formats import stated, text, yolo_shapes
from torchmap.io.names import names_in, read_yaml
from torchmap.io.pictures import Pictures, pictures_below, twin_of

SUFFIXES = (".yaml", ".yml")
_VALIDATION = ("val", "validation", "valid")  # one split
SPLITS = ("train", *_VALIDATION, "test")
_NULL = ("", "~", "null", "Null", "NULL")


def read(source: Source) -> Annotations:
    (path,) = source.files
    content, split = _settings(path), source.split or "val"
    places = _places(content, path, split)
    listed = list(dict.fromkeys(file for place in places for file in _pictures(place, path)))
    lost = dict.fromkeys(filterfalse(_is_there, listed))
    pictures = [picture for picture in listed if picture not in lost]
    labels = list(map(_label_of, pictures))
    present = [place for place, label in enumerate(labels) if label.is_file()]
    if not present:
        where = f"The first would be {_label_of(listed[0])}." if listed else "It has no pictures."
        raise InputError(f"{path}: the {split!r} split has no label files. {where}")
    if lost:
        warn(f"{path} lists {len(lost):,} pictures that are not found: {some(map(str, lost), 2)}.")

    sigmas = _sigmas_in(content, path)
    format = "yolo-pose" if sigmas else "yolo"
    inner = source._replace(
        files=source.progress([labels[place] for place in present]),
        format=format if source.format in (None, "ultralytics", "yolo") else source.format,
        sigmas=sigmas or (),
    )
    reader = (
        stated if source.columns else yolo_shapes if inner.format in yolo_shapes.TASKS else text
    )
    annotations = reader.read(inner)
    return replace(
        annotations,
        images=[Image(None, str(picture), stem_of(picture.name)) for picture in pictures],
        image=np.array(present)[annotations.image],
        names=names_in(content, path) if "names" in content else {},
        lists_images=True,
        size_of=Pictures(path, pictures).size_of,
    )


def files_of(path: Path, with_pictures: bool) -> Iterator[Path]:
    """The lists of every split that can be found, and perhaps its pictures and labels."""
    for split in ("val", "test", "train"):
        with suppress(InputError):
            for place in _places(_settings(path), path, split):
                yield place
                for picture in _pictures(place, path) if with_pictures else ():
                    yield from (picture, _label_of(picture))


def sigmas_of(path: Path) -> Sequence[float] | None:
    """Those of a file of names, if it is a `data.yaml` with a skeleton."""
    return _sigmas_in(_settings(path), path) if suffix_of(path) in SUFFIXES else None


def _settings(path: Path) -> dict[str, Any]:
    """Those that have a value."""
    content = read_yaml(path)
    pairs = content.items() if isinstance(content, dict) else ()
    return {key: value for key, value in pairs if value and value not in _NULL}


def _sigmas_in(content: dict[str, Any], path: Path) -> Sequence[float] | None:
    if "kpt_shape" not in content:
        return None
    count = numbers_in(list(content["kpt_shape"])[:1], f"{path}, kpt_shape")[0]
    sigmas = numbers_in(content.get("kpt_oks_sigmas", []), f"{path}, kpt_oks_sigmas")
    if count not in range(1, 10_000) or len(sigmas) not in (0, count):
        raise InputError(f"{path}: kpt_shape must count the keypoints, and any kpt_oks_sigmas.")
    return sigmas or yolo_shapes.usual_sigmas(int(count))


def _places(content: dict[str, Any], path: Path, split: str) -> Iterator[Path]:
    """A split's folders, lists and single pictures."""
    keys = _VALIDATION if split in _VALIDATION else (split,)
    entries = next((content[key] for key in keys if key in content), None)
    if not entries:
        others = [name for name in SPLITS if name in content]
        remedy = f"Choose among {some(others)} with `split`." if others else "Is it a data.yaml?"
        raise InputError(f"{path} names no {split!r} images. {remedy}")
    root = _path(content.get("path", "."))
    for entry in map(_path, entries if isinstance(entries, list) else [entries]):
        # Roboflow writes a `../` too many.
        shorter = Path(*entry.parts[1:]) if entry.parts[:1] == ("..",) else entry
        written = [path.parent / root / tail for tail in (entry, shorter)]
        places = *written, root / entry, root / shorter, *_moved(root / entry, path.parent)
        if (place := next(filter(os.path.exists, places), None)) is None:
            raise InputError(
                f"{path} names the images {str(entry)!r}, but {written[0]} does not exist, and no "
                "end of that path lies beside it."
            )
        yield place


def _pictures(place: Path, path: Path) -> list[Path]:
    """A line of a list is relative to the list if it begins with `./`, else to where we run."""
    if place.is_dir():
        pictures = pictures_below(place)
        has_labels = any(_label_of(picture).is_file() for picture in pictures)
        return pictures if has_labels else pictures_below(place.resolve())  # if it is a link
    if is_picture(place.name):
        return [place]

    def find(line: str) -> Path:
        written = _path(line)
        beside = place.parent / written
        usual = [beside] if line.startswith(("./", ".\\")) else [written, beside]
        moved = (file for folder in (place.parent, path.parent) for file in _moved(written, folder))
        return next(filter(_is_there, usual), None) or next(filter(_is_there, moved), beside)

    lines = (line.strip().strip('"') for line in read_text(place).splitlines())
    return [find(line) for line in lines if line]


def _moved(written: Path, folder: Path) -> Iterator[Path]:
    """The ends of a stale path within a folder, longest first. A bare `images` is any split's."""
    parts = [part for part in written.parts if part not in (written.anchor, "..")]
    for start in range(len(parts)):
        if start == 0 or parts[start] != "images" or len(parts) - start > 1 + bool(written.suffix):
            yield folder.joinpath(*parts[start:])


def _path(written: Any) -> Path:
    """From any system."""
    return Path(os.path.expanduser(str(written).replace("\\", "/")))


def _label_of(picture: Path) -> Path:
    return twin_of(picture.parent, "images", "labels") / f"{picture.stem}.txt"


def _is_there(picture: Path) -> bool:
    return os.path.isfile(picture) or os.path.isfile(_label_of(picture))
