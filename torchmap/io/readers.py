"""Tell a file's or folder's format, and read it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path

from torchmap.errors import InputError
from torchmap.io.annotations import Annotations, Category, Progress, id_key, some
from torchmap.io.coco import read_coco
from torchmap.io.files import ImageFolder, clean, files_in, stem_of
from torchmap.io.names import read_names
from torchmap.io.text import read_text_files
from torchmap.io.voc import read_voc
from torchmap.options import FILE_FORMATS, one_of

Location = str | PathLike[str]
Names = Location | Sequence[str] | Mapping[int, str]
_NAMES_FILE = "classes.txt"  # labelling tools leave it among the labels


def read_ground_truth(
    path: Location,
    format: str | None = None,
    *,
    box_format: str | None = None,
    names: Names | None = None,
    images: Location | None = None,
    image_size: tuple[float, float] | None = None,
    progress: Progress = iter,
) -> Annotations:
    """Read ground truth, to pass to `evaluate()` as `target`.

    Args:
        path: A COCO or LVIS JSON file, or a folder with an XML or text file for each image.
        format: "coco", "voc", "yolo", or for other text "xyxy", "xywh" or "cxcywh". By default
            the suffix and the values decide, and an unclear case is an error.
        box_format: The `format` to use if the files turn out to be text.
        names: Class names by index: a `.names` or `data.yaml` file, a list or a dict.
        images: The folder of pictures, whose sizes turn normalized boxes into pixels.
        image_size: Instead, one `(width, height)` for all.
        progress: Wraps the list of files as it is read, as `tqdm` does.
    """
    return _read(Path(path), False, format, box_format, names, images, image_size, progress)


def read_detections(
    path: Location,
    format: str | None = None,
    *,
    box_format: str | None = None,
    names: Names | None = None,
    images: Location | None = None,
    image_size: tuple[float, float] | None = None,
    progress: Progress = iter,
) -> Annotations:
    """Read detections, to pass to `evaluate()` as `preds`. See `read_ground_truth`.

    With `names`, the category ids of a list of COCO results are taken as indices into them.
    """
    return _read(Path(path), True, format, box_format, names, images, image_size, progress)


def _read(
    path: Path,
    scored: bool,
    format: str | None,
    box_format: str | None,
    names: Names | None,
    images: Location | None,
    image_size: tuple[float, float] | None,
    progress: Progress,
) -> Annotations:
    suffix, files, names_beside = _choose_files(path, format, scored, names)
    by_index = _names(names_beside if names is None else names)
    if suffix == ".json":
        annotations = read_coco(files[0], scored)
    elif suffix == ".xml":
        annotations = read_voc(path, progress(files))
    else:
        layout = format or (
            box_format and one_of("box_format", box_format, ("xyxy", "xywh", "cxcywh"))
        )
        annotations = read_text_files(path, progress(files), scored, layout, set(by_index.values()))
    if by_index:
        annotations = replace(annotations, categories=_named(annotations, by_index))
    if images is not None:
        return replace(annotations, size_of=ImageFolder(Path(images)).size_of)
    return replace(annotations, size_of=image_size and partial(_one_size, image_size))


def _one_size(size: tuple[float, float], stem: str) -> tuple[float, float]:
    return size


def _choose_files(
    path: Path, format: str | None, scored: bool, names: Names | None
) -> tuple[str, list[Path], Path | None]:
    """The suffix of the annotation files, those files, and a file of names beside them."""
    suffixes = {".json", ".txt"} if scored else {".json", ".xml", ".txt"}
    if format is not None:
        allowed = [name for name, suffix in FILE_FORMATS.items() if suffix in suffixes]
        suffixes = {FILE_FORMATS[one_of("format", format, allowed)]}
        if path.is_file():
            return suffixes.pop(), [path], None
    files = files_in(path, suffixes)
    beside = next((file for file in files if file.name.lower() == _NAMES_FILE), None)
    given = Path(names) if isinstance(names, str | PathLike) else None
    given_here = given.name if given and given.resolve().parent == path.resolve() else None
    files = [file for file in files if file is not beside and file.name != given_here]
    found = Counter(file.suffix.lower() for file in files)
    if len(found) > 1 and found[".json"] == 1 and found.total() > 2:  # a stray notes.json
        del found[".json"]
    flag = "--det-format" if scored else "--gt-format"
    if not found:
        raise InputError(
            f"{path} is not, and does not hold, a {' or '.join(sorted(suffixes))} file."
        )
    if len(found) > 1 or found[".json"] > 1:
        kinds = ", ".join(f"{count} {suffix}" for suffix, count in found.items())
        raise InputError(f"{path} holds {kinds} files. Name one JSON file, or choose with {flag}.")
    (suffix,) = found
    files = [file for file in files if file.suffix.lower() == suffix]
    if twice := [
        stem for stem, n in Counter(stem_of(file.name) for file in files).items() if n > 1
    ]:
        raise InputError(f"{path} holds several files for the image {some(twice)}. Keep one.")
    return suffix, files, beside


def _names(names: Names | None) -> dict[int, str]:
    if isinstance(names, str | PathLike):
        return read_names(names)
    pairs = names.items() if isinstance(names, Mapping) else enumerate(names or ())
    return {int(index): clean(name) for index, name in pairs}


def _named(annotations: Annotations, names: dict[int, str]) -> list[Category]:
    """The categories with names for their indices, then the listed classes that do not occur."""
    categories = list(annotations.categories)
    if annotations.from_coco and any(category.name for category in categories):
        return categories
    index_of = {name: index for index, name in names.items()}
    beyond = [c.id for c in categories if c.id is not None and id_key(c.id) not in names]
    if beyond and all(str(c.id) in index_of for c in categories):  # the names are numerals
        categories = [Category(name=str(c.id)) for c in categories]
    elif beyond:
        category = next(i for i, c in enumerate(categories) if c.id == beyond[0])
        image = annotations.images[annotations.image[(annotations.category == category).argmax()]]
        raise InputError(
            f"{annotations.source}, {image.file or f'image_id {image.id}'}: class {beyond[0]} is "
            f"not an index into the {len(names)} names, which count from {min(names)}. "
            "Check --names."
        )
    for place, (index, name, _) in enumerate(categories):
        if name is None:
            categories[place] = Category(index, names[int(index or 0)])
        else:
            categories[place] = Category(index_of.get(name), name)
    seen = {category.name for category in categories}
    return categories + [Category(index, name) for index, name in names.items() if name not in seen]
