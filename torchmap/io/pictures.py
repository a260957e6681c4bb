"""Find the picture of each image, and read its size from its header."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from torchmap.errors import InputError
from torchmap.io.annotations import Id, id_key, some
from torchmap.io.files import IMAGE_SUFFIXES, files_in, stem_of

Size = tuple[float, float]  # (width, height)
_TIFF_SIZE_TAGS, _ORIENTATION_TAG = (256, 257), 274


class Pictures:
    """The pictures in a folder and its subfolders, or those of a list, by stem."""

    def __init__(self, path: Path, files: Iterable[Path] | None = None) -> None:
        if files is None and not path.is_dir():
            raise InputError(f"{path} is not a folder of images.")
        self.path, self._listed = path, None if files is None else list(files)

    @cached_property
    def files(self) -> list[Path]:
        return pictures_below(self.path) if self._listed is None else self._listed

    @cached_property
    def _by_stem(self) -> dict[Id, list[Path]]:
        by_stem: dict[Id, list[Path]] = {}
        for file in self.files:
            for key in {stem_of(file.name), id_key(stem_of(file.name))}:
                by_stem.setdefault(key, []).append(file)
        return by_stem

    def named(self, stem: str) -> list[Path]:
        """Those with this stem that lie nearest the top."""
        files = self._by_stem.get(stem) or self._by_stem.get(id_key(stem), [])
        depth = min((len(file.parts) for file in files), default=0)
        return [file for file in files if len(file.parts) == depth]

    def size_of(self, stem: str) -> Size | None:
        files = self.named(stem)
        if len(sizes := set(map(shown_size, files))) > 1:
            raise InputError(
                f"The pictures {some(map(str, files), 2)} share a name but differ in size. Keep "
                "one, or let `images` name the folder of one split."
            )
        return next(iter(sizes), None)


def pictures_in(folder: Path) -> list[Path]:
    return files_in(folder, IMAGE_SUFFIXES) if folder.is_dir() else []


def pictures_below(folder: Path) -> list[Path]:
    """In its visible subfolders too. A linked folder is entered, unless it has been seen."""
    pictures, seen = [], set[str]()
    for place, folders, _ in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(place)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] != ".")
        pictures += pictures_in(Path(place))
    return sorted(pictures)


def twin_of(path: Path, name: str, other: str) -> Path:
    """The path with its last folder of that name renamed, as `labels` mirrors `images`."""
    parts = list(path.parts)
    if name in parts:
        parts[len(parts) - 1 - parts[::-1].index(name)] = other
    return Path(*parts)


def pictures_beside(labels: Path) -> list[Path]:
    """YOLO keeps them in a twin folder, or among the labels."""
    return pictures_in(twin_of(labels.absolute(), "labels", "images")) or pictures_in(labels)


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """A picture of any size. Only its header is read until its pixels are asked for."""
    from PIL import Image

    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with Image.open(path) as picture:
            yield picture
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path}: cannot read the image: {error}") from None
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def shown_size(path: Path) -> Size:
    """`(width, height)` as the picture is shown, which is how YOLO tools label it."""
    with opened(path) as picture:
        width, height = picture.size
        if picture.format == "TIFF":  # whose `size` Pillow may have turned already
            width, height = (picture.tag_v2[tag] for tag in _TIFF_SIZE_TAGS)
        elif picture.format == "PNG" and "exif" not in picture.info:
            return width, height  # to look further would decode it
        is_on_its_side = picture.getexif().get(_ORIENTATION_TAG, 1) in (5, 6, 7, 8)
        return (height, width) if is_on_its_side else (width, height)
