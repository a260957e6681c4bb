"""Settle what the class ids in a file of detections mean, from their form alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from torchmap.align.classes import number_of, title_of
from torchmap.errors import InputError
from torchmap.io.annotations import Annotations, Category
from torchmap.io.names import named, spelling

_COCO_GAPS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
_COCO_IDS = [number for number in range(1, 91) if number not in _COCO_GAPS]

_AS_WRITTEN, _FROM_1, _OWN = "count from 0", "count from 1", "be the ground truth's own"


def with_classes(detections: Annotations, targets: Annotations) -> tuple[Annotations, str | None]:
    """The detections with the ground truth's ids or with names, and a note if that is unusual."""
    names, ids = detections.names, [number_of(c) for c in detections.categories if not c.name]
    known = sorted(n for n in map(number_of, targets.categories) if n is not None)
    numbers = [number for number in ids if number is not None]
    if not numbers or len(numbers) < len(detections.categories) or not (names or known):
        return named(detections, names), None

    def read_as(categories: Sequence[Category]) -> Annotations:
        return named(replace(detections, categories=categories), names)

    if (first := detections.first_id) is not None:
        if names or not targets.has_own_ids:
            return read_as([Category(n - first + min(names, default=0)) for n in numbers]), None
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
