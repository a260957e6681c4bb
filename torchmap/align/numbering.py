"""Settle what the class ids in a file of detections mean, from their form alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from torchmap.align.classes import classes_in_use, number_of, title_of
from torchmap.errors import InputError
from torchmap.io.annotations import Annotations, Category, some
from torchmap.io.names import named, spelling

_COCO_GAPS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
_COCO_IDS = [number for number in range(1, 91) if number not in _COCO_GAPS]

_AS_WRITTEN, _FROM_1, _OWN = "count from 0", "count from 1", "be the ground truth's own"


def with_classes(detections: Annotations, targets: Annotations) -> tuple[Annotations, str | None]:
    """The detections with the ground truth's ids or with names, and a note if that is unusual."""
    if not (detections.has_classes and targets.has_classes):
        return _of_one_class(detections, targets), None
    names, ids = detections.names, [number_of(c) for c in detections.categories if not c.name]
    known = sorted(n for n in map(number_of, targets.categories) if n is not None)
    numbers = [number for number in ids if number is not None]
    if not numbers or len(numbers) < len(detections.categories) or not (names or known):
        return named(detections, names), None

    def read_as(categories: Sequence[Category]) -> Annotations:
        return named(replace(detections, categories=categories), names)

    if (first := detections.first_id) is not None:
        if names or not targets.has_own_ids:
            start = _first_class(names, max(numbers) - first)
            return read_as([Category(n - first + start) for n in numbers]), None
        if beyond := [n for n in numbers if not 0 <= n - first < len(known)]:
            raise InputError(
                f"{detections.source}: with `first_id` at {first}, class {beyond[0]} is none of "
                f"the {len(known)} of {targets.source}. Pass `names` with the model's classes."
            )
        return read_as([Category(known[n - first]) for n in numbers]), None
    if targets.has_own_ids and not names:
        return detections, None

    readings = _possible_readings(numbers, detections, targets, known)
    usual = _FROM_1 if detections.counts_from_1 else None if detections.has_own_ids else _AS_WRITTEN
    if usual in readings or not readings:
        return read_as(readings.get(usual or "", detections.categories)), None
    if not names and all(category.name for category in targets.categories):
        listed = {k: v for k, v in readings.items() if {c.id for c in v} <= set(known)}
        readings = listed or readings  # the ground truth's names show where the classes end
    (meaning, categories), *others = readings.items()
    spelled = {
        tuple(spelling(title_of(c)) for c in read_as(each).categories[: len(numbers)])
        for each in readings.values()
    }
    if len(spelled) > 1:
        raise InputError(
            f"{detections.source} has the class ids {min(numbers)} to {max(numbers)}, which may "
            f"{meaning} or {others[0][0]}. State the id of the model's first class with `first_id`."
            + " If they are the ground truth's own, leave `names` out."
            * (_OWN in readings)
        )
    note = f"{detections.source}: the class ids can only {meaning}, and are read that way."
    return read_as(categories), None if meaning == _AS_WRITTEN else note


def _of_one_class(detections: Annotations, targets: Annotations) -> Annotations:
    """A table without a class column is about the one class of the other side."""
    other, table = (detections, targets) if detections.has_classes else (targets, detections)
    if len(classes := classes_in_use(other)) > 1:
        chosen = [c for c in classes if c.name and c.name == table.categories[0].name]
        if not chosen:
            raise InputError(
                f"{table.source} has no class column, and {other.source} has the classes "
                f"{some(map(title_of, classes), 3)}. State its columns with a class, or skip the "
                "class on both sides: `read_ground_truth(columns)`, `read_detections(columns)`."
            )
        return detections
    category = np.zeros_like(detections.category)
    only = classes_in_use(targets) or targets.categories[:1] or detections.categories[:1]
    return replace(detections, categories=only, category=category)


def _first_class(names: Mapping[int, str], further: int) -> int:
    """Its index. A background is no class, unless `further` classes fit only if it counts."""
    first = min(names, default=0)
    is_background = spelling(names.get(first, "")) in ("background", "bg")
    return first + (is_background and first + 1 + further in names)


def _possible_readings(
    numbers: list[int], detections: Annotations, targets: Annotations, known: list[int]
) -> dict[str, list[Category]]:
    """Those in which every id stands for a class. Only names show where the classes end."""
    names, indices = detections.names, sorted(detections.names) or known

    def are_classes(ids: list[int]) -> bool:
        return set(ids) <= names.keys() if names else min(ids) >= 0

    readings = {_AS_WRITTEN: numbers}
    if indices[0] == 0:
        readings[_FROM_1] = [number - 1 for number in numbers]
    if len(indices) == len(_COCO_IDS) < max(numbers) and set(numbers) <= set(_COCO_IDS):
        readings = {"be COCO's 1 to 90": [indices[_COCO_IDS.index(number)] for number in numbers]}
    possible = {k: list(map(Category, ids)) for k, ids in readings.items() if are_classes(ids)}
    is_settled = _AS_WRITTEN in possible and indices[0] in numbers
    if targets.has_own_ids and set(numbers) <= set(known) and not is_settled:
        titles = {number_of(category): title_of(category) for category in targets.categories}
        possible[_OWN] = [Category(n, titles[n]) for n in numbers]
    return possible
