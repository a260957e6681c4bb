"""Find and open files, with errors that name them."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from torchmap.errors import InputError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif")


def read_bytes(path: Path) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # a buffer would double the cost of small files
            return file.read()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8."
        ) from None


def files_in(path: Path, suffixes: Collection[str]) -> list[Path]:
    """The visible files with these suffixes in a folder, by name; or the one file at `path`."""
    try:
        folder, names = (path.parent, [path.name]) if path.is_file() else (path, os.listdir(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    endings = tuple(suffixes)
    return [
        folder / name for name in sorted(names) if name.lower().endswith(endings) and name[0] != "."
    ]


def clean(text: str) -> str:
    """One spelling of a name, whatever the spacing and whichever system composed its accents."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def stem_of(file_name: str) -> str:
    """The name that joins the files of one image: no folder, and neither suffix of `a.jpg.txt`."""
    name = file_name.replace("\\", "/").rpartition("/")[2]
    for suffixes in ((".txt", ".xml"), IMAGE_SUFFIXES):
        if name.lower().endswith(suffixes):
            name = name.rpartition(".")[0]
    return unicodedata.normalize("NFC", name)


class ImageFolder:
    """The pictures in a folder, by stem."""

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise InputError(f"{path} is not a folder of images.")
        self.path = path

    @cached_property
    def files(self) -> dict[str, Path]:
        return {stem_of(file.name): file for file in files_in(self.path, IMAGE_SUFFIXES)}

    def size_of(self, stem: str) -> tuple[float, float] | None:
        """`(width, height)` as the picture is shown, which is how YOLO tools label it."""
        from PIL import ExifTags, Image

        if stem not in self.files:
            return None
        try:
            with Image.open(self.files[stem]) as picture:
                on_its_side = picture.getexif().get(ExifTags.Base.Orientation, 1) > 4
                return (picture.height, picture.width) if on_its_side else picture.size
        except (OSError, Image.DecompressionBombError) as error:
            raise InputError(f"{self.files[stem]}: cannot read the image's size: {error}") from None
