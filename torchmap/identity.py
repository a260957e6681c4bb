"""Decide which records are the same image, and in which order images break ties."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from torchmap.backend import Array, arange, cast, namespace, to_numpy
from torchmap.primitives import sum_by
from torchmap.structures import ImageId, Targets

_ODD = 0x2545F4914F6CDD1D


def fingerprints(targets: Targets) -> np.ndarray:
    """A hash of each image's ground truth, whatever its order and types. It is 0 for none."""
    xp = namespace(targets.labels)
    row = _stir(targets.labels + 1) + targets.flagged(("iscrowd", "difficult", "ignore"))
    for shapes in (targets.boxes, targets.keypoints):
        if shapes is not None and len(shapes):
            values = xp.nan_to_num(cast(shapes.reshape(len(shapes), -1), "float64")) + 0.0
            row += (_stir(values.view(xp.int64)) * (2 * arange(row, values.shape[1]) + 1)).sum(1)
    if targets.mask_checksum is not None:
        row += targets.mask_checksum
    return to_numpy(sum_by(targets.image_of_row(), _stir(row), len(targets.counts)))


def _stir(values: Array) -> Array:
    values = (values ^ (values >> 32)) * _ODD
    return (values ^ (values >> 29)) * _ODD


def has_repeats(ids: Sequence[ImageId]) -> bool:
    known = [image_id for image_id in ids if image_id is not None]
    return len(set(known)) < len(known)


def identify(ids: Sequence[ImageId]) -> bool:
    """Whether every image has an id of its own."""
    distinct = set(ids)
    return len(distinct) == len(ids) and None not in distinct


def id_order(image_id: ImageId) -> tuple[bool, ImageId]:
    """A sort key that puts numbers before strings."""
    return isinstance(image_id, str), image_id


def arrange(ids: Sequence[ImageId], hashes: np.ndarray | None, positions: np.ndarray) -> np.ndarray:
    """The records to score, in the order that ranks equal scores: by id, else by position.

    Of records with one id and one ground truth, the first stays. An id that is seen with
    different ground truths identifies nothing, and all its records stay. `hashes` is needed
    only if an id repeats.
    """
    records = positions.argsort(kind="stable").tolist()
    if hashes is not None and has_repeats(ids):
        truths = Counter(image_id for image_id, _ in set(zip(ids, hashes.tolist())))
        first = {ids[record]: record for record in reversed(records)}
        records = [r for r in records if ids[r] is None or truths[ids[r]] > 1 or first[ids[r]] == r]
    if identify([ids[record] for record in records]):
        records.sort(key=lambda record: id_order(ids[record]))
    return np.array(records, np.int64)


def looks_padded(hashes: Sequence[np.ndarray]) -> bool:
    """Whether the ranks' last images repeat the first ones, as `DistributedSampler` has them."""
    if len({len(rank) for rank in hashes}) > 1:
        return False
    stream = np.stack(hashes, 1).ravel()
    for extra in range(1, min(len(hashes), len(stream) - 1)):
        body, tail = stream[:-extra], stream[-extra:]
        # A ground truth that is common anyway proves nothing.
        if np.array_equal(np.resize(body, extra), tail) and tail.any():
            return bool(np.isin(body, tail[tail != 0]).sum() <= extra)
    return False
