"""Give the classes of two files common integer labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from torchmap.io.annotations import Annotations, Category, Id, id_key
from torchmap.io.names import spelling
from torchmap.scoring.labels import LabelPairs


class Classes(NamedTuple):
    """The label of each category of either side, and the name of each label."""

    detections: np.ndarray
    targets: np.ndarray
    names: dict[int, str]

    def of(self, overlaps: LabelPairs) -> LabelPairs:
        """Pairs of categories, as pairs of common labels."""
        predicted, actual = self.detections[overlaps.predicted], self.targets[overlaps.actual]
        return LabelPairs(predicted, actual, overlaps.possible)

    def agreeing(self, overlaps: LabelPairs) -> int:
        return int(np.equal(*self.of(overlaps)[:2]).sum())


def common_labels(detections: Annotations, targets: Annotations) -> Classes:
    """Labels are the ground truth's integer ids where it has them, and new numbers otherwise."""
    by_id = _joined_by_id(detections.categories, targets.categories)
    lists = targets.categories, detections.categories
    all_keys = [list(map(_id, categories)) for categories in lists] if by_id else _name_keys(lists)
    sides = list(zip(lists, all_keys))
    label_of: dict[Id, int] = {}
    taken: set[int] = set()
    for categories, keys in sides if by_id else sides[:1]:
        for key, number in zip(keys, map(_id, categories)):
            usable = isinstance(number, int) and abs(number) < 2**62 and number not in taken
            if usable and key not in label_of:
                label_of[key] = int(number)
                taken.add(int(number))
    fresh = count(max(taken, default=-1) + 1)
    names: dict[int, str] = {}
    for categories, keys in sides:
        label_of |= {key: next(fresh) for key in sorted(set(keys) - label_of.keys(), key=str)}
        names = {label_of[k]: c.name or str(c.id) for k, c in zip(keys, categories)} | names
    theirs, ours = (np.array([label_of[key] for key in keys], np.int64) for keys in all_keys)
    return Classes(ours, theirs, names)


def _joined_by_id(ours: Sequence[Category], theirs: Sequence[Category]) -> bool:
    """Names decide if both sides have them, since two files may number classes differently."""
    if any(category.id is None for category in (*ours, *theirs)):
        return False
    our_names, their_names = (
        {spelling(c.name) for c in side if c.name and c.name != str(c.id)}
        for side in (ours, theirs)
    )
    # A list of results may give a name where the id belongs.
    our_names |= their_names & {spelling(c.id) for c in ours if isinstance(c.id, str)}
    return not (our_names and their_names)


def _id(category: Category) -> Id:
    return id_key("" if category.id is None else category.id)


def _name_keys(sides: Sequence[Sequence[Category]]) -> list[list[Id]]:
    """Names that differ only in spelling get one key, unless one side has both."""
    names = [[str(c.id) if c.name is None else c.name for c in side] for side in sides]
    exact = {key for side in names for key, n in Counter(map(spelling, set(side))).items() if n > 1}
    return [
        [name if spelling(name) in exact else spelling(name) for name in side] for side in names
    ]
