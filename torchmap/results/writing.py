"""Write files whole or not at all."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from torchmap.errors import InputError

Location = str | os.PathLike[str]


def is_same_file(first: Location, second: Location) -> bool:
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return os.path.realpath(first) == os.path.realpath(second)


def check_outputs(paths: Sequence[Location]) -> None:
    """Refuse, before any work is done, paths that cannot be written or that name one file."""
    for path in paths:
        if os.path.isdir(path) or not Path(path).resolve().parent.is_dir():
            raise InputError(f"Cannot write {path}: it must be a file in a folder that exists.")
    for first, second in combinations(paths, 2):
        if is_same_file(first, second):
            raise InputError(f"Two outputs, {first} and {second}, name one file. Rename one.")


def write_whole(*outputs: tuple[Location, bytes]) -> None:
    """Write each `(path, content)` beside its place, and move them there once all are written.

    A pipe or a terminal comes last, since its reader may stop at any point.
    """
    check_outputs([path for path, _ in outputs])
    drafts: dict[Path, Path] = {}
    streams = {}
    try:
        for path, content in outputs:
            if os.path.exists(path) and not os.path.isfile(path):
                streams[Path(path)] = content
                continue
            place = Path(path).resolve()
            drafts[place] = draft = place.with_name(f".torchmap-{uuid.uuid4().hex}")
            draft.write_bytes(content)
            if place.exists():
                shutil.copymode(place, draft)
        for place, draft in drafts.items():
            draft.replace(place)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
    for stream, content in streams.items():
        stream.write_bytes(content)
