"""Find the records that a sampler added so that all ranks get equally many.

A sampler deals the data set out in rounds, and fills up the last round by starting again. So the
last records are padding only if they are fewer than a round, and each repeats its record at the
start. A record repeats another if their targets are equal and

- those targets occur in no third record, or
- their predictions agree, row by row, within rounding.

Targets alone prove nothing where the data set may as well hold each picture twice: if the padding
would be as long as the data, or the deal larger than any update.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from torchmap.arrays.backend import quietly
from torchmap.structures import Detections

# Gives the detections of some records, on the host. All ranks call it, at most once.
FetchPredictions = Callable[[np.ndarray], Mapping[int, Detections]]

_ROUNDING = 5e-3  # relative, between two runs of one model on one image, in half precision too


class _Deal(NamedTuple):
    """One way in which a sampler may have dealt the data set out."""

    order: np.ndarray  # the records, numbered rank after rank, as they would stand in the data set
    lengths: range  # that its padding could have
    fits_updates: bool


def without_padding(
    update_sizes: Sequence[np.ndarray],
    truths: np.ndarray,
    has_predictions: np.ndarray,
    fetch: FetchPredictions,
) -> np.ndarray:
    """The real records, in the data set's order. Without padding, the ranks have taken turns.

    Args:
        update_sizes: For each rank, the number of records in each of its updates.
        truths: A hash of each record's targets, which is 0 for none.
    """
    _, kind, uses = np.unique(truths, return_inverse=True, return_counts=True)
    is_telling = (truths != 0) & (uses[kind] == 2)
    is_blank = (truths == 0) & ~has_predictions

    def unproven(deal: _Deal, length: int) -> np.ndarray:
        """`(pairs, 2)`: the copies and their originals, where the predictions have to decide."""
        pairs = np.stack([deal.order[-length:], deal.order[:length]], 1)
        targets_prove = deal.fits_updates and 2 * length < len(truths)
        return pairs[~(targets_prove & is_telling[pairs[:, 0]]) & ~is_blank[pairs].all(1)]

    candidates = [
        (deal, length)
        for deal in _deals(update_sizes)
        for length in _repeating_lengths(deal, truths, is_blank)
    ]
    in_doubt = np.zeros(len(truths), bool)
    for candidate in candidates:
        in_doubt[unproven(*candidate)] = True
    predictions = fetch(np.flatnonzero(in_doubt)) if in_doubt.any() else {}

    for deal, length in sorted(candidates, key=lambda candidate: -candidate[1]):
        if all(_agree(predictions[a], predictions[b]) for a, b in unproven(deal, length)):
            return deal.order[:-length]
    return _dealt([np.arange(sizes.sum()) for sizes in update_sizes])


def _deals(update_sizes: Sequence[np.ndarray]) -> Iterator[_Deal]:
    """Equal hands, such as one record, a batch or a clip; or else updates of any sizes."""
    ranks, counts = len(update_sizes), {int(sizes.sum()) for sizes in update_sizes}
    largest = int(np.concatenate(update_sizes).max(initial=0))
    if len(counts) == 1:
        (count,) = counts
        for hand in (np.flatnonzero(count % np.arange(1, count + 1) == 0) + 1).tolist():
            step = 1 if hand <= largest else hand  # a sampler of clips pads with whole ones
            order = _dealt([np.arange(count) // hand] * ranks)
            yield _Deal(order, range(step, hand * ranks, step), hand <= largest)
    if largest and len(set(map(len, update_sizes))) == 1:
        order = _dealt([np.arange(len(sizes)).repeat(sizes) for sizes in update_sizes])
        yield _Deal(order, range(1, sum(sizes[-1] for sizes in update_sizes)), True)


def _dealt(rounds: Sequence[np.ndarray]) -> np.ndarray:
    """The records in order, given the round in which each rank got each of its own."""
    return np.concatenate(rounds).argsort(kind="stable")


def _repeating_lengths(deal: _Deal, truths: np.ndarray, is_blank: np.ndarray) -> list[int]:
    """Those for which the last targets equal the first. Blank records alone show no repeat."""
    if is_blank.all():
        return []
    truths, first = truths[deal.order], int(is_blank[deal.order].argmin())
    lengths = np.array(deal.lengths, np.int64)
    lengths = lengths[lengths > first]
    lengths = lengths[truths[first - lengths] == truths[first]]
    return [n for n in lengths.tolist() if np.array_equal(truths[-n:], truths[:n])]


@quietly
def _agree(first: Detections, second: Detections) -> bool:
    """Whether each row has its like in the other record. Rounding may have swapped some."""
    if len(first) != len(second) or not len(first):
        return len(first) == len(second)
    (rows, margins), (others, _) = _with_margins(first), _with_margins(second)
    if rows.shape != others.shape:
        return False
    moved = np.flatnonzero(~(abs(rows - others) <= margins).all(1))
    return all((abs(rows[row] - others[moved]) <= margins[row]).all(1).any() for row in moved)


def _with_margins(detections: Detections) -> tuple[np.ndarray, np.ndarray]:
    """`(N, values)`, and how far rounding may move each: by a share of its field's largest."""
    given = detections.scores, detections.boxes, detections.keypoints, detections.mask_pixels
    fields = [np.nan_to_num(v.reshape(len(v), -1).astype(float)) for v in given if v is not None]
    margins = [_ROUNDING * abs(v).max(1, keepdims=True).repeat(v.shape[1], 1) for v in fields]
    labels = detections.labels[:, None]
    return np.hstack([labels, *fields]), np.hstack([labels * 0, *margins])
