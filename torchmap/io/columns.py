"""Descriptions of a table or a text file, such as "class,x1,y1,x2,y2,score"."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from torchmap.errors import InputError

Columns = tuple[str, ...]

BOXES: dict[str, Columns] = {
    "xyxy": ("x1", "y1", "x2", "y2"),
    "xywh": ("x", "y", "w", "h"),
    "cxcywh": ("cx", "cy", "w", "h"),
    "xyxyxyxy": ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"),
}
UPRIGHT = ("xyxy", "xywh", "cxcywh")
SKIP, REST = "_", "..."
_OF_BOXES = {name for names in BOXES.values() for name in names} | {"bbox"}
_OTHERS = ("image", "class", "score", "iscrowd", "difficult", "valid")
_SYNONYMS = {"xmin": "x1", "ymin": "y1", "xmax": "x2", "ymax": "y2", "width": "w", "height": "h"}


def parse_columns(description: str | Sequence[str], scored: bool) -> Columns:
    """What the user has stated, with commas or spaces between the names."""
    text = description if isinstance(description, str) else " ".join(map(str, description))
    names = [_SYNONYMS.get(name, name) for name in text.lower().replace(",", " ").split()]
    if "w" in names:
        names = [{"x1": "x", "y1": "y"}.get(name, name) for name in names]
    used = [name for name in (names[:-1] if names[-1:] == [REST] else names) if name != SKIP]
    if unknown := [name for name in used if name not in (*_OF_BOXES, *_OTHERS)]:
        problem = (
            f"have {unknown[0]!r:.40}. Beside the box there may be {', '.join(_OTHERS)}, {SKIP} to "
            f"skip one, and at the end {REST} to skip the rest"
        )
    elif twice := [name for name in used if used.count(name) > 1]:
        problem = f"have {twice[0]} twice"
    elif layout_of(used) is None and _OF_BOXES.intersection(used) != {"bbox"}:
        problem = f"need one box: {'; '.join(map(','.join, BOXES.values()))}; or a bbox cell"
    elif scored and "score" not in used:
        problem = "need a score, for detections"
    else:
        return tuple(names)
    raise InputError(f"The columns {text!r:.200} {problem}.")


def layout_of(columns: Collection[str]) -> str | None:
    sides = _OF_BOXES.intersection(columns)
    return next((layout for layout, names in BOXES.items() if sides == set(names)), None)
