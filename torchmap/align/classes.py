"""Give the classes of a ground truth their integer labels, and those of detections the same."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np

from torchmap.errors import InputError
from torchmap.io.annotations import Annotations, Category, Id, id_key, some
from torchmap.io.names import spelling

CategoryIds = Sequence[Id] | Mapping[int, Id]


def number_of(category: Category) -> int | None:
    number = None if category.id is None else id_key(category.id)
    return number if isinstance(number, int) and abs(number) < 2**62 else None


def title_of(category: Category) -> str:
    return category.name or str(category.id)


def label_targets(
    targets: Annotations, category_ids: CategoryIds | None, class_names: Mapping[int, str]
) -> np.ndarray:
    """The label that the user states for each category, else its id, else a new number."""
    numbers = list(map(number_of, targets.categories))
    if category_ids is not None or (class_names and None in numbers):
        return _stated_labels(targets, class_names if category_ids is None else category_ids)
    return _with_new_labels(numbers, targets.categories, taken=())


def _stated_labels(targets: Annotations, given: Any) -> np.ndarray:
    """A category that the model lacks gets a negative label."""
    categories, given = targets.categories, given.tolist() if hasattr(given, "tolist") else given
    place: dict[Id, int] = {spelling(c.name): i for i, c in enumerate(categories) if c.name}
    place |= {c.name: i for i, c in enumerate(categories) if c.name}
    place |= {id_key(c.id): i for i, c in enumerate(categories) if c.id is not None}
    labels, unknown = -1 - np.arange(len(categories)), []
    for label, key in given.items() if isinstance(given, Mapping) else enumerate(given):
        index = place.get(id_key(key), place.get(spelling(str(key))))
        if index is None:
            unknown.append(key)
        elif labels[index] >= 0:
            raise InputError(f"The labels {labels[index]} and {label} both stand for {key!r}.")
        else:
            labels[index] = label
    if len(categories) and (labels < 0).all():
        raise InputError(
            f"`category_ids` or `class_names` gives {some(unknown, 3)}, but the classes of "
            f"{targets.source} are {some(map(title_of, categories), 3)}."
        )
    return labels


def label_detections(
    categories: Sequence[Category], known: Sequence[Category], labels: np.ndarray
) -> np.ndarray:
    """Each category gets the label of its like among the `known` ones, or else one of its own."""
    by_id = are_joined_by_id(categories, known)
    keys, known_keys = _ids(categories, known) if by_id else _name_keys(categories, known)
    label_of, taken = dict(zip(known_keys, labels.tolist())), set(labels.tolist())
    free = [n if by_id and n not in taken else None for n in map(number_of, categories)]
    numbers = [label_of.get(key, number) for key, number in zip(keys, free)]
    alike = dict(zip((c[:2] for c in known), labels.tolist()))  # two ids may have one name
    numbers = [alike.get(category[:2], number) for category, number in zip(categories, numbers)]
    return _with_new_labels(numbers, categories, taken)


def classes_in_use(side: Annotations) -> list[Category]:
    counts = np.bincount(side.category, minlength=len(side.categories))
    return [category for category, rows in zip(side.categories, counts) if rows]


def describe_twins(side: Annotations) -> str | None:
    """A note on classes whose names are alike. Single letters differ by their case."""
    twins = defaultdict(list)
    for category in classes_in_use(side):
        if category.name and len(category.name) > 1:
            number = "" if category.id is None else f" (id {category.id})"
            twins[spelling(category.name)].append(f"{category.name!r:.40}{number}")
    groups = [" and ".join(titles[:3]) for titles in twins.values() if len(titles) > 1]
    if not groups:
        return None
    return (
        f"{side.source} has classes with alike names: {'; '.join(groups[:3])}. If they are one "
        "class, write it one way. Otherwise give each a name of its own."
    )


def are_joined_by_id(categories: Sequence[Category], known: Sequence[Category]) -> bool:
    """Names decide if both sides have them, since two files may number classes differently."""
    if any(category.id is None for category in (*categories, *known)):
        return False
    names, known_names = (
        {spelling(c.name) for c in side if c.name and c.name != str(c.id)}
        for side in (categories, known)
    )
    # A list of results may give a name where the id belongs.
    names |= known_names & {spelling(c.id) for c in categories if isinstance(c.id, str)}
    return not (names and known_names)


def _with_new_labels(
    numbers: Sequence[int | None], categories: Sequence[Category], taken: Any
) -> np.ndarray:
    """Those without a number follow the others, in the order of their names."""
    (keys,) = _name_keys(categories)
    fresh = count(max([-1, *taken, *(n for n in numbers if n is not None)]) + 1)
    new = dict(zip(sorted({k for k, n in zip(keys, numbers) if n is None}, key=str), fresh))
    return np.array([new[k] if n is None else n for k, n in zip(keys, numbers)], np.int64)


def _ids(*sides: Sequence[Category]) -> list[list[Id]]:
    return [[id_key(category.id or 0) for category in side] for side in sides]


def _name_keys(*sides: Sequence[Category]) -> list[list[Id]]:
    """Names that differ only in spelling get one key, unless one side has both."""
    names = [list(map(title_of, side)) for side in sides]
    exact = {key for side in names for key, n in Counter(map(spelling, set(side))).items() if n > 1}
    return [
        [name if spelling(name) in exact else spelling(name) for name in side] for side in names
    ]
