"""Give the classes of two files common integer labels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from torchmap.errors import InputError, warn
from torchmap.io.annotations import Annotations, Category, Id, id_key, some
from torchmap.io.evidence import Overlaps
from torchmap.io.names import named

_CONVINCING = 10  # overlapping pairs that prove a shift even though every id is a known one
_AS_INDICES = "count the names from 0"  # what is assumed of ids beside a list of names


class Classes(NamedTuple):
    """The label of each category of either side, and the name of each label that has one."""

    found: np.ndarray
    truth: np.ndarray
    names: dict[int, str]
    by_id: bool

    def of(self, overlaps: Overlaps) -> tuple[np.ndarray, np.ndarray]:
        """The labels of the detections, and of the targets that they lie on."""
        return self.found[overlaps.found], self.truth[overlaps.truth]

    def agreeing(self, overlaps: Overlaps) -> int:
        return int(np.equal(*self.of(overlaps)).sum())


def join_classes(found: Annotations, truth: Annotations, overlaps: Overlaps) -> Classes:
    """Common labels. Ids that are shifted as a whole are an error."""
    classes = _with_names(found, truth, overlaps) if found.names else _join(found, truth)
    _check(found, truth, classes, overlaps)
    return classes


def _with_names(found: Annotations, truth: Annotations, overlaps: Overlaps) -> Classes:
    """Ids are indices into the names, unless the overlaps show that they are something else."""
    readings = {
        _AS_INDICES: found.names,
        "are the ground truth's own, so the names are not used": {},
        "count the names from 1": {index + 1: name for index, name in found.names.items()},
    }
    joined, refusals = {}, []
    for reading, names in readings.items():
        try:
            joined[reading] = _join(named(found, names), truth)
        except InputError as error:
            refusals.append(error)
    right = {reading: classes.agreeing(overlaps) for reading, classes in joined.items()}
    best = max(right, key=right.__getitem__)
    to_beat = 2 * right[_AS_INDICES] + _CONVINCING if _AS_INDICES in right else 0
    if right[best] > max(to_beat, len(overlaps.found) / 2):
        warn(f"{found.source}: its boxes show that the class ids {best}.")
        return joined[best]
    if _AS_INDICES not in joined:
        raise refusals[0]
    return joined[_AS_INDICES]


def _join(found: Annotations, truth: Annotations) -> Classes:
    """Labels are the ground truth's integer ids where it has them, and new numbers otherwise."""
    by_id = _joined_by_id(found, truth)
    sides = [(side.categories, _keys(side.categories, not by_id)) for side in (truth, found)]
    label_of: dict[Id, int] = {}
    taken: set[int] = set()
    for categories, keys in sides if by_id else sides[:1]:
        for key, number in zip(keys, _keys(categories, by_name=False)):
            usable = isinstance(number, int) and abs(number) < 2**62 and number not in taken
            if usable and key not in label_of:
                label_of[key] = int(number)
                taken.add(int(number))
    fresh = count(max(taken, default=-1) + 1)
    names: dict[int, str] = {}
    for categories, keys in sides:
        label_of |= {key: next(fresh) for key in sorted(set(keys) - label_of.keys(), key=str)}
        names = {label_of[k]: c.name or str(c.id) for k, c in zip(keys, categories)} | names
    theirs, ours = (np.array([label_of[key] for key in keys], np.int64) for _, keys in sides)
    return Classes(ours, theirs, names, by_id)


def _joined_by_id(found: Annotations, truth: Annotations) -> bool:
    """Names decide where the sides share any, since two files may number classes differently."""
    if any(category.id is None for category in (*found.categories, *truth.categories)):
        return False
    names = {category.name for category in truth.categories} - {None}
    # A list of results may give a name where the id belongs.
    if names & {category.name or category.id for category in found.categories}:
        return False
    both_named = bool(names) and any(category.name for category in found.categories)
    return not both_named or (found.from_coco and truth.from_coco)


def _keys(categories: Sequence[Category], by_name: bool) -> list[Id]:
    if by_name:
        return [str(c.id) if c.name is None else c.name for c in categories]
    return [id_key(c.id if c.id is not None else "") for c in categories]


def _check(found: Annotations, truth: Annotations, classes: Classes, overlaps: Overlaps) -> None:
    """Report classes that only the detections have, and refuse ids that are shifted as a whole."""
    used = np.unique(classes.found[np.bincount(found.category, minlength=len(classes.found)) > 0])
    known = np.unique(classes.truth)
    unknown = [classes.names[label] for label in np.setdiff1d(used, known).tolist()]
    remedy = "Write the ground truth's ids, or pass --names with the model's classes in its order."
    if len(known) and unknown and len(unknown) == len(used):
        raise InputError(
            f"{found.source} and {truth.source} have no class in common: "
            f"one has {some(unknown, 3)}, "
            f"the other {some(map(classes.names.get, known.tolist()), 3)}. {remedy}"
        )
    if len(known) and all(category.id is not None for category in found.categories):
        suspect = bool(unknown) and classes.by_id
        hopeless = not np.isin(used, classes.truth[truth.category]).any()
        if shift := _shift(used, known, *classes.of(overlaps), suspect, hopeless):
            raise InputError(
                f"{found.source}: the class ids {shift} those of {truth.source}. {remedy}"
            )
    if unknown:
        warn(
            f"The ground truth lacks {len(unknown):,} of the detected classes, which no mean "
            f"includes: {some(unknown, 10)}."
        )
    elif len(overlaps.found) > 1 and not classes.agreeing(overlaps):
        warn(f"No detection that lies on a target has that target's class. {remedy}")


def _shift(
    used: np.ndarray,
    known: np.ndarray,
    predicted: np.ndarray,
    actual: np.ndarray,
    suspect: bool,
    hopeless: bool,
) -> str | None:
    """The renumbering, if any, that explains the detections' classes far better than none.

    The ids are `suspect` if some are unknown, and `hopeless` if none of them has a target.
    """

    def as_index(labels: np.ndarray) -> np.ndarray:
        return np.where(
            (labels >= 0) & (labels < len(known)), known.take(labels, mode="clip"), known[0] - 1
        )

    renumberings: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "are class indices from 0, not": as_index,
        "are class indices from 1, not": lambda labels: as_index(labels - 1),
        "are 1 below": lambda labels: labels + 1,
        "are 1 above": lambda labels: labels - 1,
    }
    right = int((predicted == actual).sum())
    for description, renumber in renumberings.items():
        mended = renumber(predicted) == actual
        better = mended.sum() > right or not len(predicted)
        if suspect and better and np.isin(renumber(used), known).all():
            return description
        changed = renumber(predicted) != predicted
        gained, lost = actual[mended & changed], ((predicted == actual) & changed).sum()
        many = len(gained) >= max(_CONVINCING, 3 * lost, changed.sum() / 3)
        if many and (hopeless or len(set(gained)) > 1):  # else a model may confuse two classes
            return description
    return None
