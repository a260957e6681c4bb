"""Class names by index."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from torchmap.errors import InputError
from torchmap.io.annotations import Annotations, Category, id_key
from torchmap.io.files import clean, read_text, suffix_of

_NUMBERED = re.compile(r"(?P<index>\d{1,9})\s*[:,;=]\s*(?P<name>.+)")
_NUMBERED_AFTER = re.compile(r"(?P<name>.+?)\s*[:,;=]\s*(?P<index>\d{1,9})")
_COUNTED = re.compile(r"(?P<index>\d{1,9}) (?P<name>.+)")
_INDEX = re.compile(r"-?\d{1,18}(\.0*)?|-?\d\.\d{1,30}e\+\d\d")  # also as `np.savetxt` writes it


def read_names(path: str | PathLike[str]) -> dict[int, str]:
    """Names from a file with one on each line, or from the `names` of a YOLO `data.yaml`.

    The lines may carry their numbers, as in `0: cat`.
    """
    path = Path(path)
    if suffix_of(path) in (".yaml", ".yml", ".json"):
        return names_in(read_yaml(path), path)
    lines = list(filter(None, map(clean, read_text(path).splitlines())))
    if any(line.endswith("{") or line.startswith("{") or line in ("}", "[") for line in lines):
        raise InputError(
            f"{path} looks like a label map, not a list of names. Write one name on each line, in "
            "the order of the class indices."
        )
    for pattern in (_NUMBERED, _NUMBERED_AFTER):
        has_header = len(lines) > 1 and not pattern.fullmatch(lines[0]) and "," in lines[0]
        if names := _numbered(lines[has_header:], pattern):
            return names
    # After only a space, the number may belong to the name, as in "1 euro" and "2 euro".
    names = _numbered(lines, _COUNTED)
    are_distinct = len(set(names.values())) > max(1, 0.75 * len(names))
    return names if are_distinct and max(names) < 2 * len(names) else dict(enumerate(lines))


def _numbered(lines: list[str], pattern: re.Pattern[str]) -> dict[int, str]:
    """Empty unless each line has a number of its own, and they count from 0 or 1."""
    names = {int(m["index"]): m["name"] for m in map(pattern.fullmatch, lines) if m}
    return names if len(names) == len(lines) and min(names, default=2) < 2 else {}


def read_yaml(path: Path) -> Any:
    """Every value is text, since a class may be called "no"."""
    import yaml

    try:
        return yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError, TypeError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None


def names_in(content: Any, path: Path) -> dict[int, str]:
    try:
        names = content.get("names", content) if isinstance(content, dict) else content
        if isinstance(names, list | dict):
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return {int(index): clean(name) for index, name in pairs}
    except (AttributeError, ValueError):
        pass
    raise InputError(f"{path}: expected `names:` with a list, or with `index: name` lines.")


def are_indices(classes: Iterable[str]) -> bool:
    return all(_INDEX.fullmatch(name) and float(name).is_integer() for name in classes)


def as_index(text: str) -> int:
    return int(text) if text.isdigit() else int(float(text))


def categories_of(classes: Sequence[str]) -> list[Category]:
    """Classes as a file writes them: indices if all are whole numbers, and else names."""
    if are_indices(classes):
        return [Category(id=as_index(name)) for name in classes]
    return [Category(name=name) for name in classes]


def named(annotations: Annotations, names: Mapping[int, str]) -> Annotations:
    """With names for its class indices, and then the listed classes that do not occur."""
    categories = list(annotations.categories)
    if not names or any(c.name and c.id is not None for c in categories):
        return annotations
    index_of = {name: index for index, name in names.items()}
    beyond = [c.id for c in categories if c.id is not None and id_key(c.id) not in names]
    if beyond and all(str(c.id) in index_of for c in categories):  # the names are numerals
        categories = [Category(name=str(c.id)) for c in categories]
    elif beyond:
        category = next(i for i, c in enumerate(categories) if c.id == beyond[0])
        image = annotations.images[annotations.image[(annotations.category == category).argmax()]]
        raise InputError(
            f"{annotations.source}, {image.file or f'image_id {image.id}'}: class {beyond[0]} is "
            f"not an index into the {len(names)} names, which count from {min(names)}."
        )
    for place, (index, name, _) in enumerate(categories):
        if name is None:
            categories[place] = Category(index, names[int(index or 0)])
        else:
            categories[place] = Category(index_of.get(name), name)
    seen = {spelling(category.name or "") for category in categories}
    taken = {category.id for category in categories}
    categories += [
        Category(index, name)
        for index, name in names.items()
        if index not in taken and (spelling(name) not in seen or None not in taken)
    ]
    return replace(annotations, categories=categories)


def spelling(name: str) -> str:
    """What names have in common that differ only in case, spaces or underscores."""
    return name.casefold().replace("_", "").replace(" ", "")
