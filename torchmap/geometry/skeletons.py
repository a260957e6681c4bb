"""A skeleton for each class. All rows are as long as the longest, and the rest is padding."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import repeat

import numpy as np

from torchmap.arrays.backend import Array, beside, cast, nonzero, search, take
from torchmap.errors import InputError
from torchmap.options import Options
from torchmap.structures import Objects, Targets

NO_POINT = (0.0, 0.0, -math.inf)  # fills up a row that was given shorter than the longest


def skeletons_by_label(options: Options) -> dict[int, tuple[float, ...]]:
    """Empty if one skeleton serves all classes."""
    if not isinstance(given := options.keypoint_sigmas, dict):
        return {}
    label_of: dict[int | str, int] = {name: label for label, name in options.class_names.items()}
    if unknown := [key for key in given if isinstance(key, str) and key not in label_of]:
        raise InputError(f"`keypoint_sigmas` has the key {unknown[0]!r}, which names no class.")
    return {int(label_of.get(key, key)): sigmas for key, sigmas in given.items()}


def sigmas_of(objects: Objects, options: Options) -> Array:
    """`(K, N)`, with 0 beyond each row's skeleton; or `(K, 1)`, if one serves all.

    A detection's class needs no skeleton, as it then has no targets. Its sigmas are infinite.
    """
    if not (skeletons := skeletons_by_label(options)):
        return beside(objects.labels, np.array(options.keypoint_sigmas)[:, None])
    listed = sorted(skeletons)
    table = np.zeros((options.keypoint_count, len(listed) + 1))
    table[:, -1] = math.inf
    for column, label in enumerate(listed):
        table[: len(skeletons[label]), column] = skeletons[label]
    labels, known = cast(objects.labels, "int64"), beside(objects.labels, np.array(listed))
    column = search(known, labels).clip(None, len(listed) - 1)
    is_other = take(known, column) != labels
    if isinstance(objects, Targets) and len(rows := nonzero(is_other)):
        raise InputError(
            f"`keypoint_sigmas` has no skeleton for the label {int(labels[rows[0]])}, which a "
            f"target has. It has them for {listed!s:.200}."
        )
    return take(beside(labels, table), column + is_other * (len(listed) - column), 1)


def misfits(objects: Objects, options: Options) -> Iterator[tuple[Array, str]]:
    """Flags for the rows that do not fit their class's skeleton, each with what is wrong."""
    if objects.keypoints is None or not skeletons_by_label(options):
        return
    sigmas = sigmas_of(objects, options).T  # (N, K), as are the others
    in_skeleton = (sigmas > 0) & (sigmas < math.inf)
    x, third = objects.keypoints[..., 0], objects.keypoints[..., 2]
    why = "That is fewer points than `keypoint_sigmas` has for its class."
    yield (in_skeleton & (third == NO_POINT[2])).any(1), why
    if isinstance(objects, Targets):
        why = "It labels more points than `keypoint_sigmas` has for its class. Pad with zeros."
        yield (~in_skeleton & (third > 0) & (x > 0)).any(1), why


def lengths_of(labels: np.ndarray, options: Options) -> list[int]:
    """The number of points in the skeleton of each label, or else in the longest."""
    lengths = {label: len(sigmas) for label, sigmas in skeletons_by_label(options).items()}
    return list(map(lengths.get, labels.tolist(), repeat(options.keypoint_count)))
