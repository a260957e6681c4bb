"""Open files, with errors that name them, and tell which image a file is about."""

from __future__ import annotations

import gzip
import os
import re
import unicodedata
import zlib
from collections.abc import Collection
from pathlib import Path

from torchmap.errors import InputError, LimitError

IMAGE_SUFFIXES: tuple[str, ...] = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".tif",
    ".tiff",
    ".webp",
    ".gif",
)
IMAGE_SUFFIXES += (".avif", ".heic", ".heif", ".jp2", ".dng", ".mpo", ".pfm", ".pgm", ".ppm")
_LARGEST_UNPACKED = 1 << 32  # bytes
_OTHER_SUFFIX = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,4}$")


def read_bytes(path: Path, most: int = -1) -> bytes:
    """All of a file or its start, unpacked if its name ends in `.gz`."""
    try:
        if not path.name.lower().endswith(".gz"):
            with open(
                path, "rb", buffering=0
            ) as file:  # a buffer would double the cost of small files
                return file.read(most)
        with gzip.open(path) as packed:
            data = packed.read(_LARGEST_UNPACKED if most < 0 else most)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}.") from None
    if len(data) == _LARGEST_UNPACKED:
        raise LimitError(f"{path} unpacks to 4 GB or more, which is the limit.")
    return data


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8."
        ) from None


def files_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """The visible files with these suffixes, packed or not, by name."""
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}.") from None
    endings = (*suffixes, *(f"{suffix}.gz" for suffix in suffixes))
    return [folder / name for name in names if name.lower().endswith(endings) and name[0] != "."]


def suffix_of(path: Path) -> str:
    return os.path.splitext(path.name.lower().removesuffix(".gz"))[1]


def clean(text: str) -> str:
    """One spelling of a name, whatever the spacing and whichever system composed its accents."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def stem_of(file_name: str) -> str:
    """The name that joins the files of one image: no folder, and neither suffix of `a.jpg.txt`."""
    name = file_name.replace("\\", "/").rpartition("/")[2]
    for suffixes in ((".gz",), (".txt", ".xml", ".json"), IMAGE_SUFFIXES):
        if name.lower().endswith(suffixes):
            name = name.rpartition(".")[0]
    return unicodedata.normalize("NFC", name)


def is_picture(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def bare(stem: str) -> str:
    """A stem without what may be a suffix that we do not know, such as `.dcm`."""
    return _OTHER_SUFFIX.sub("", stem)
