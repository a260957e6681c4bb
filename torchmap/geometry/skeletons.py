"""A skeleton for each class. All rows are as long as the longest, and the rest is padding."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from torchmap.arrays.backend import Array, beside, cast, namespace, nonzero, search, take
from torchmap.errors import InputError
from torchmap.hierarchy import Class
from torchmap.options import Options
from torchmap.structures import Objects, Targets

NO_POINT = (0.0, 0.0, -math.inf)  # fills up a row that was given shorter than the longest


def skeletons_by_label(options: Options) -> dict[int, tuple[float, ...]]:
    """Empty if one skeleton serves all classes."""
    if not isinstance(given := options.keypoint_sigmas, dict):
        return {}
    labels = {name: label for label, name in options.class_names.items()}
    key_of: dict[int, Class] = {}
    for key in given:
        label = _label_of(key, labels)
        if key_of.setdefault(label, key) != key:
            raise InputError(
                f"`keypoint_sigmas` has two skeletons for one class: {key_of[label]!r} and {key!r}."
            )
    return {label: given[key] for label, key in key_of.items()}


def _label_of(key: Class, labels: Mapping[str, int]) -> int:
    """A text is a class's name, or else a label as the keys of JSON have it."""
    try:
        return int(labels.get(key, key) if isinstance(key, str) else key)
    except ValueError:
        names = f"The names are {list(labels)!s:.200}." if labels else "Pass `class_names`."
        raise InputError(
            f"`keypoint_sigmas` has the key {key!r}, which names no class. {names}"
        ) from None


def sigmas_of(objects: Objects, options: Options) -> Array:
    """`(K, N)`, with 0 beyond each row's skeleton; or `(K, 1)`, if one serves all.

    A detection's class needs no skeleton, as it then has no targets. Its sigmas are infinite.
    """
    if not (skeletons := skeletons_by_label(options)):
        return beside(objects.labels, np.array(options.keypoint_sigmas)[:, None])
    listed = sorted(skeletons)
    table = np.zeros((options.keypoint_count, len(listed) + 1))  # the last column is for the rest
    table[:, -1] = math.inf
    for column, label in enumerate(listed):
        table[: len(skeletons[label]), column] = skeletons[label]
    labels, known = cast(objects.labels, "int64"), beside(objects.labels, np.array(listed))
    column = search(known, labels).clip(None, len(listed) - 1)
    is_listed = take(known, column) == labels
    if isinstance(objects, Targets) and len(rows := nonzero(~is_listed)):
        label = int(labels[rows[0]])
        name = f" ({options.class_names[label]!r})" if label in options.class_names else ""
        raise InputError(
            f"`keypoint_sigmas` has no skeleton for the label {label}{name}, which a target has. "
            f"It has them for {listed!s:.200}."
        )
    return take(beside(labels, table), namespace(labels).where(is_listed, column, len(listed)), 1)


def misfits(objects: Objects, options: Options) -> Iterator[tuple[Array, str]]:
    """Flags for the rows that do not fit their class's skeleton, each with what is wrong."""
    if objects.keypoints is None or not skeletons_by_label(options):
        return
    sigmas = sigmas_of(objects, options).T  # (N, K), as are the others
    in_skeleton = (sigmas > 0) & (sigmas < math.inf)
    positions, third = objects.keypoints[..., :2], objects.keypoints[..., 2]
    why = "That is fewer points than `keypoint_sigmas` has for its class; -inf marks the missing."
    yield (in_skeleton & (third == NO_POINT[2])).any(1), why
    if isinstance(objects, Targets):
        # Without a third column every point is labelled, so only its position tells the padding.
        looks_real = (third > 0) & (positions > 0).any(2)
        why = "It labels more points than `keypoint_sigmas` has for its class. Pad with zeros."
        yield (looks_real & ~in_skeleton).any(1), why


def lengths_of(labels: np.ndarray, options: Options) -> list[int]:
    """The number of points in the skeleton of each label, or else in the longest."""
    lengths = {label: len(sigmas) for label, sigmas in skeletons_by_label(options).items()}
    longest = options.keypoint_count
    return [lengths.get(label, longest) for label in labels.tolist()]
