"""Tell which files of a folder hold the annotations, and in which format."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from torchmap.errors import InputError, warn
from torchmap.io.annotations import some
from torchmap.io.files import IMAGE_SUFFIXES, files_in, read_bytes, stem_of, suffix_of
from torchmap.io.formats import FORMATS, Format, possible_formats, ultralytics
from torchmap.io.pictures import pictures_beside

_NAMES_FILE = "classes.txt"  # labelling tools leave it among the labels
_NOT_ANNOTATIONS = ("readme.", "license.", "licence.")
_HEAD = 1 << 12  # bytes by which a format is recognized


class Found(NamedTuple):
    format: Format
    files: list[Path]
    names: Path | None = None


def find(
    path: Path, name: str | None, scored: bool, has_columns: bool, others: Collection[Path]
) -> Found:
    """`name` is the format, if stated. `others` are files that the user gave for something else."""
    formats = possible_formats(name, scored, has_columns)
    suffixes = {suffix for format in formats for suffix in format.suffixes}
    reader = "read_detections" if scored else "read_ground_truth"
    argument = f"`{reader}(format)`"
    if path.is_file():
        if (suffix := suffix_of(path)) in suffixes:
            return Found(_recognized([path], formats), [path])
        if has_columns and suffix in (".json", ".xml"):
            raise InputError(f"{path} is not a table or text. Leave out `{reader}(columns)`.")
        if name and suffix in (".json", ".xml"):
            raise InputError(f"{path} is not in the format {name!r}. Leave out {argument}.")
        if name or has_columns:
            return Found(formats[-1], [path])
        raise _unknown(path, scored, reader, formats)

    by_suffix, beside = defaultdict(list), None
    taken = {other.name for other in others if other.resolve().parent == path.resolve()}
    for file in files_in(path, suffixes):
        if file.name.lower() == _NAMES_FILE:
            beside = file
        elif file.name not in taken and not file.name.lower().startswith(_NOT_ANNOTATIONS):
            by_suffix[suffix_of(file)].append(file)
    groups = [Found(_recognized(files, formats), files, beside) for files in by_suffix.values()]
    if not groups:
        if scored and not files_in(path, [""]):  # a run that found nothing
            warn(f"{path} is empty, so there are no detections.")
            return Found(FORMATS["xyxy"], [])
        raise _unknown(path, scored, reader, formats)

    # Beside annotations, a table or a lone notes.json is something else.
    groups = [g for g in groups if not g.format.is_aside] or groups
    groups = (
        [g for g in groups if len(g.files) > 1 and not g.format.one_file]
        and [g for g in groups if not (g.format.one_file and len(g.files) == 1)]
    ) or groups
    (format, files, _), *more = groups
    if more or (format.one_file and len(files) > 1):
        kinds = ", ".join(f"{len(g.files)} {suffix_of(g.files[0])}" for g in groups)
        remedy = f"Choose with {argument}, or name one file" if more else "Name one"
        raise InputError(f"{path} holds {kinds} files. {remedy}.")
    if twice := [stem for stem, n in Counter(stem_of(f.name) for f in files).items() if n > 1]:
        raise InputError(f"{path} holds several files for the image {some(twice)}. Keep one.")
    return groups[0]


def files_behind(path: Path, like: Path) -> Iterator[Path]:
    """What a folder or a `data.yaml` leads to. Only files with the suffix of `like` are sought."""
    suffixes = {suffix_of(like), suffix_of(like.resolve())}
    if suffix_of(path) in ultralytics.SUFFIXES:
        yield from ultralytics.files_of(path, not suffixes.isdisjoint((".txt", *IMAGE_SUFFIXES)))
    elif path.is_dir():
        yield from files_in(
            path, suffixes & {s for each in FORMATS.values() for s in each.suffixes}
        )
        yield from pictures_beside(path) if suffixes.intersection(IMAGE_SUFFIXES) else ()
        for file in files_in(path, ultralytics.SUFFIXES):
            yield from files_behind(file, like)


def _recognized(files: list[Path], formats: list[Format]) -> Format:
    """By the first file that holds anything. The last format of a suffix is its default."""
    heads = ((file, read_bytes(file, _HEAD).decode("utf-8-sig", "replace")) for file in files)
    file, head = next((pair for pair in heads if pair[1].strip()), (files[0], ""))
    formats = [format for format in formats if suffix_of(file) in format.suffixes]
    fitting = (format for format in formats if format.fits and format.fits(file.name, head))
    return next(fitting, formats[-1])


def _unknown(path: Path, scored: bool, reader: str, formats: list[Format]) -> InputError:
    if path.is_dir() and (inner := [p.name for p in sorted(path.iterdir()) if p.is_dir()]):
        return InputError(
            f"{path} holds no annotation files, but folders: {some(inner)}. Name one."
        )
    return InputError(
        f"{path} is not, and does not hold, {'detections' if scored else 'ground truth'} in a "
        f"known format. These are read: {', '.join(dict.fromkeys(f.title for f in formats))}. "
        f"For any other table or text file, state the `{reader}(columns)`."
    )
