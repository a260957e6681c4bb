"""Settle what the class ids of the detections mean.

What the user states wins. The boxes may settle what was left open, if they are decisive, and that
is announced. Where they point to a reading that cannot be taken for granted, the join is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from torchmap.errors import InputError, warn
from torchmap.io.annotations import Annotations, Category, id_key, some
from torchmap.io.join.classes import Classes, common_labels
from torchmap.io.names import named
from torchmap.scoring.labels import LabelPairs

_COCO_GAPS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
_COCO_IDS = [number for number in range(1, 91) if number not in _COCO_GAPS]


class _Reading(NamedTuple):
    """One meaning of the ids, and how well it fits."""

    meaning: str
    is_usual: bool  # whether tools commonly write this, so that it may be taken without being asked
    classes: Classes | InputError
    right: int  # detections that lie on a target and have its class
    strays: int  # detections whose class the ground truth, or the list of names, lacks


def join_classes(detections: Annotations, targets: Annotations, overlaps: LabelPairs) -> Classes:
    given, *others = _readings(detections, targets, overlaps)
    rival = max(others, key=lambda reading: (reading.right, -reading.strays), default=None)
    chosen = given
    if rival is not None and not isinstance(rival.classes, InputError):
        # With 1, 2 and 3 against the known 0, 1 and 2, detections of class 1 that lie on targets
        # of class 0 speak for ids that count from 1. So does the stray id 3.
        by_boxes = rival.right >= 2 * given.right + 2 and 2 * rival.right > len(overlaps.predicted)
        by_range = rival.strays == 0 and given.strays > 1 and rival.right >= given.right
        by_range &= rival.is_usual or rival.right > given.right or not len(overlaps.predicted)
        is_decisive = (by_boxes and rival.strays <= max(given.strays, 1)) or by_range
        gains = rival.right - given.right, given.strays - rival.strays
        is_mixed = rival.is_usual and min(gains) >= 0 and max(gains) > 0
        if is_decisive and rival.is_usual and not rival.strays:
            warn(f"{detections.source}: its boxes and ids show that the class ids {rival.meaning}.")
            chosen = rival
        elif is_decisive or is_mixed:
            raise InputError(
                f"{detections.source}: the class ids {'' if is_decisive else 'perhaps '}"
                f"{rival.meaning}. That fits {rival.right:,} of {len(overlaps.predicted):,} "
                f"detections on targets, against {given.right:,}. {_remedy(detections, targets)}"
            )
    if isinstance(chosen.classes, InputError):
        raise chosen.classes
    _check(detections, targets, chosen.classes, overlaps)
    return chosen.classes


def _readings(
    detections: Annotations, targets: Annotations, overlaps: LabelPairs
) -> Iterator[_Reading]:
    """The reading that was stated or is the default, then its rivals."""
    uses = np.bincount(detections.category, minlength=len(detections.categories))

    def reading(
        meaning: str, usual: bool, change: Callable[[int], int] | None, names: dict[int, str]
    ) -> _Reading:
        categories = detections.categories
        if change is not None:
            categories = [Category(change(int(id_key(c.id or 0)))) for c in categories]
        try:
            classes = common_labels(
                named(replace(detections, categories=categories), names), targets
            )
        except InputError as error:
            unnamed = np.array([id_key(c.id or 0) not in names for c in categories], bool)
            return _Reading(meaning, usual, error, 0, int(uses[unnamed].sum()))
        strays = uses[~np.isin(classes.detections[: len(uses)], classes.targets)].sum()
        return _Reading(
            meaning, usual, classes, classes.agreeing(overlaps), 0 if names else int(strays)
        )

    names, first = dict(detections.names), detections.first_id
    numbers = [None if c.name or c.id is None else id_key(c.id) for c in detections.categories]
    known = sorted(
        n for c in targets.categories if c.id is not None and isinstance(n := id_key(c.id), int)
    )
    if not numbers or not all(isinstance(n, int) for n in numbers) or not (names or known):
        yield reading("", True, None, names)
        return
    if first is not None:
        is_index = not names and targets.has_own_ids
        yield reading("", True, _as_index(known, first) if is_index else (-first).__add__, names)
        return

    if names or not targets.has_own_ids:  # the ids are indices, into the names or into the labels'
        is_json = detections.has_own_ids
        from_0 = reading("count the names from 0", True, None, names)
        from_1 = reading("count the names from 1", bool(names) or is_json, lambda n: n - 1, names)
        given, other = (from_1, from_0) if detections.counts_from_1 else (from_0, from_1)
        yield given
        if names and known and targets.has_own_ids:
            yield reading("are the ground truth's own, so the names are not used", True, None, {})
        yield other
        yield reading("are 1 below the ground truth's", False, lambda n: n + 1, names)
        if len(names or known) == len(_COCO_IDS):
            index = {number: place for place, number in enumerate(_COCO_IDS)}
            yield reading("are COCO's 1 to 90", True, lambda n: index.get(n, -1), names)
        return
    yield reading("", True, None, {})
    for first in (0, 1):
        meaning = f"are class indices from {first}, not those of {targets.source}"
        yield reading(meaning, False, _as_index(known, first), {})
    for word, step in (("below", 1), ("above", -1)):
        yield reading(f"are 1 {word} those of {targets.source}", False, step.__add__, {})


def _as_index(known: list[int], first: int) -> Callable[[int], int]:
    return lambda n: known[n - first] if 0 <= n - first < len(known) else known[-1] + 1 + abs(n)


def _remedy(detections: Annotations, targets: Annotations) -> str:
    if detections.names or not targets.has_own_ids:
        return "State the id of the first class with `first_id`."
    return "Write the ground truth's ids, or pass `names` with the model's classes in its order."


def _check(
    detections: Annotations, targets: Annotations, classes: Classes, overlaps: LabelPairs
) -> None:
    """Report classes that only the detections have, and names that seem out of order."""
    is_used = np.bincount(detections.category, minlength=len(classes.detections)) > 0
    used, known = set(classes.detections[is_used].tolist()), set(classes.targets.tolist())
    unknown = [classes.names[label] for label in sorted(used - known)]
    if known and used and not used & known:
        lacks_names = not detections.names and not any(c.name for c in detections.categories)
        lacks_names |= not any(c.name for c in targets.categories)
        raise InputError(
            f"{detections.source} and {targets.source} have no class in common: one has "
            f"{some(unknown, 3)}, the other {some(map(classes.names.get, sorted(known)), 3)}."
            + " Pass `names` with the classes in the order of their numbers."
            * lacks_names
        )
    if unknown:
        warn(
            f"The ground truth lacks {len(unknown):,} of the detected classes, which no mean "
            f"includes: {some(unknown, 10)}."
        )
    pairs, mistaken = classes.of(overlaps), []
    for label in sorted(set(pairs.predicted.tolist()) & known):
        actual, counts = np.unique(pairs.actual[pairs.predicted == label], return_counts=True)
        if actual[counts.argmax()] != label and counts.max() >= max(2, 0.8 * counts.sum()):
            mistaken.append(
                f"{classes.names[label]!r:.40} on {classes.names[actual[counts.argmax()]]!r:.40}"
            )
    if len(mistaken) > 1 or (mistaken and not classes.agreeing(overlaps)):
        warn(
            f"Some classes nearly always lie on targets of another: {', '.join(mistaken[:4])}. "
            "Check the order of the model's class names."
        )
