"""Class names by index."""

from __future__ import annotations

from os import PathLike
from pathlib import Path

import yaml

from torchmap.errors import InputError
from torchmap.io.files import clean, read_text


def read_names(path: str | PathLike[str]) -> dict[int, str]:
    """Names from a file with one on each line, or from the `names` of a YOLO `data.yaml`."""
    path = Path(path)
    text = read_text(path)
    if path.suffix.lower() not in (".yaml", ".yml"):
        return dict(enumerate(filter(None, map(clean, text.splitlines()))))
    try:
        names = yaml.load(text, yaml.BaseLoader)["names"]  # all strings: a class may be "no"
        if isinstance(names, list | dict):
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return {int(index): clean(name) for index, name in pairs}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: {error.problem}.") from None
    except (yaml.YAMLError, AttributeError, KeyError, RecursionError, TypeError, ValueError):
        pass
    raise InputError(f"{path}: expected `names:` with a list, or with `index: name` lines.")
