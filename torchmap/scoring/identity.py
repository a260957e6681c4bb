"""Decide which records are the same image, and in which order images break ties.

A record is one entry of one `update()`. An image counts once, and no real image is dropped. Where
the two conflict, the image is kept.

- Ids identify images only if none comes with two different ground truths.
- Records with one such id are one image if they lie on different ranks, or if their predictions
  are the same. Any other repeat counts, and is reported.
- Under several ranks, the last records may be a sampler's padding; see `padding`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from torchmap.arrays.backend import Array, arange, beside, cast, namespace, offsets, take, to_numpy
from torchmap.arrays.primitives import lengths
from torchmap.errors import InputError
from torchmap.protocols import FLAGS
from torchmap.scoring.padding import FetchPredictions, without_padding
from torchmap.structures import Batch, Detections, ImageId, Objects, Targets

_ODD = 0x2545F4914F6CDD1D


@dataclass(frozen=True)
class Records:
    """What tells one rank's records apart. The hashes are left out where nothing can repeat.

    Attributes:
        update_sizes: The number of records in each update.
        positions: Where each record stands in the data set, if a sampler has told us. Its
            padding is then gone already.
        has_predictions: Whether each record has any.
        targets: A hash of each record's ground truth, which is 0 for none.
        predictions: The same for its predictions.
    """

    ids: list[ImageId]
    update_sizes: np.ndarray
    positions: np.ndarray | None
    has_predictions: np.ndarray
    targets: np.ndarray | None
    predictions: np.ndarray | None

    @classmethod
    def of(
        cls,
        batch: Batch,
        ids: list[ImageId],
        update_sizes: Sequence[int],
        positions: Sequence[int] | None,
        among_ranks: bool,
    ) -> Records:
        repeats = _has_repeats(ids)
        return cls(
            ids,
            np.array(update_sizes, np.int64),
            None if positions is None else np.array(positions, np.int64),
            batch.detections.counts > 0,
            targets=_hashes(batch.targets) if repeats or among_ranks else None,
            predictions=_hashes(batch.detections) if repeats else None,
        )


class Chosen(NamedTuple):
    """The records to score, numbered rank after rank, in the order that ranks equal scores."""

    records: np.ndarray
    ids: list[ImageId]
    has_ids: bool  # whether each has an id of its own
    recounted: int  # records that count although an earlier one has their trusted id


def choose_images(ranks: Sequence[Records], fetch: FetchPredictions) -> Chosen:
    ids = list(chain.from_iterable(rank.ids for rank in ranks))
    if len(ranks) == 1 and ids.count(None) == len(ids):
        return Chosen(np.arange(len(ids)), ids, not ids, 0)
    repeats = _has_repeats(ids)
    trusted = not (repeats and _ids_conflict(ids, ranks))
    records, recounted = _in_data_set_order(ranks, ids if trusted else None, fetch), 0
    if repeats and trusted:
        records, recounted = _without_copies(records, ids, ranks)
    kept = ids if len(ranks) == 1 and len(records) == len(ids) else [ids[r] for r in records]
    has_ids = None not in kept and len(set(kept)) == len(kept)
    if has_ids:
        by_id = sorted(range(len(kept)), key=[*map(id_order, kept)].__getitem__)
        records, kept = records[by_id], [kept[place] for place in by_id]
    return Chosen(records, kept, has_ids, recounted)


def one_for_each_id(targets: Targets, ids: list[ImageId]) -> np.ndarray:
    """The records to keep where the predictions are looked up by id, and so are the same."""
    kept = {(image_id, truth): n for n, (image_id, truth) in enumerate(zip(ids, _hashes(targets)))}
    if len(kept) > len(set(ids)):
        raise InputError("Some 'image_id' comes with two different targets, so it names no image.")
    return np.array(list(kept.values()), np.int64)


def id_order(image_id: ImageId) -> tuple[bool, ImageId]:
    """A sort key that puts numbers before strings."""
    return isinstance(image_id, str), image_id


def _has_repeats(ids: list[ImageId]) -> bool:
    known = len(ids) - ids.count(None)
    return known > 1 and len(set(ids) - {None}) < known


def _joined(ranks: Sequence[Records], column: str) -> np.ndarray:
    return np.concatenate([getattr(rank, column) for rank in ranks])


def _ids_conflict(ids: list[ImageId], ranks: Sequence[Records]) -> bool:
    """Whether some id comes with two different ground truths."""
    pairs = {pair for pair in zip(ids, _joined(ranks, "targets").tolist()) if pair[0] is not None}
    return len(pairs) > len(set(ids) - {None})


def _in_data_set_order(
    ranks: Sequence[Records], trusted_ids: list[ImageId] | None, fetch: FetchPredictions
) -> np.ndarray:
    """All records but the padding. A trusted id counts as part of its record's ground truth."""
    if len(ranks) == 1:
        return np.arange(len(ranks[0].ids))
    if all(rank.positions is not None for rank in ranks):
        return _joined(ranks, "positions").argsort(kind="stable")
    truths = _joined(ranks, "targets")
    if trusted_ids is not None:
        number = {image_id: place for place, image_id in enumerate(trusted_ids, 1)} | {None: 0}
        truths = truths ^ _stir(np.array([number[i] for i in trusted_ids], np.int64))
    update_sizes = [rank.update_sizes for rank in ranks]
    return without_padding(update_sizes, truths, _joined(ranks, "has_predictions"), fetch)


def _without_copies(
    records: np.ndarray, ids: list[ImageId], ranks: Sequence[Records]
) -> tuple[np.ndarray, int]:
    """Keep an id's records on the first rank that has it, once for each set of predictions."""
    origins = [
        (number, 0 if rank.predictions is None else int(rank.predictions[place]))
        for number, rank in enumerate(ranks)
        for place in range(len(rank.ids))
    ]
    home: dict[ImageId, int] = {}
    kept, seen = [], set()
    for record in records.tolist():
        image_id, (rank, predictions) = ids[record], origins[record]
        if image_id is not None:
            if home.setdefault(image_id, rank) != rank or (image_id, predictions) in seen:
                continue
            seen.add((image_id, predictions))
        kept.append(record)
    return np.array(kept, np.int64), len(seen) - len(home)


def _hashes(objects: Objects) -> np.ndarray:
    """A hash of each image's objects, whatever their order and types. It is 0 for none."""
    xp, row = namespace(objects.labels), _stir(objects.labels + 1)
    columns = [objects.boxes, objects.keypoints, objects.mask_pixels]
    if isinstance(objects, Targets):
        row += objects.flagged(FLAGS)
        columns.append(objects.mask_checksum)
    elif isinstance(objects, Detections):
        columns.append(objects.scores)
    for column in columns:
        if column is not None and len(column):
            values = xp.nan_to_num(cast(column.reshape(len(column), -1), "float64")) + 0.0
            odd_weights = 2 * arange(row, values.shape[1]) + 1
            row = _stir(row + (_stir(values.view(xp.int64)) * odd_weights).sum(1))
    return to_numpy(lengths(take(offsets(row), beside(row, objects.starts()))))


def _stir(values: Array) -> Array:
    values = (values ^ (values >> 32)) * _ODD
    return (values ^ (values >> 29)) * _ODD
