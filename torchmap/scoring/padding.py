"""Find the records that a sampler added so that all ranks get equally many.

A sampler deals the data set out in rounds, and fills up the last round by starting again. So the
last records are padding only if they are fewer than a round, and each repeats its record at the
start: their targets are equal, and

- those targets occur in no third record, or
- their predictions agree, row by row, within rounding.

Where the data set itself could explain that, the records are kept:

- Targets alone prove nothing if the padding would be as long as the data, or if the hands that
  were dealt would be larger than any update.
- Agreeing predictions prove nothing if they are empty, or if the next image with the same targets
  has them too, as under a still camera.
- Nothing is proven if most other pictures also come twice.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from torchmap.arrays.backend import quietly
from torchmap.structures import Detections

# Gives the detections of some records, on the host. All ranks call it, at most once.
FetchPredictions = Callable[[np.ndarray], Mapping[int, Detections]]

_ROUNDING = 2.0**-7  # one step of bfloat16, by which two runs of a model on one image may differ
_LARGEST_BATCH = 256  # a larger hand is a clip or the whole data set, and is repeated whole


class _Deal(NamedTuple):
    """One way in which a sampler may have dealt the data set out."""

    order: np.ndarray  # the records, numbered rank after rank, as they would stand in the data set
    lengths: range  # that its padding could have
    fits_updates: bool


class _Guess(NamedTuple):
    """Records that would remain, if the predictions agree and differ as they have to."""

    real: np.ndarray
    agreeing: np.ndarray  # (pairs, 2)
    differing: np.ndarray  # (0 or 1, 2)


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
    is_twin = (truths != 0) & (uses[kind] == 2)
    guesses = [
        guess
        for deal in _deals(update_sizes)
        for guess in _guesses(deal, *(c[deal.order] for c in (truths, is_twin, has_predictions)))
    ]
    in_doubt = np.zeros(len(truths), bool)
    for guess in guesses:
        in_doubt[guess.agreeing] = in_doubt[guess.differing] = True
    predictions = fetch(np.flatnonzero(in_doubt)) if in_doubt.any() else {}

    agree = cache(lambda a, b: _agree(predictions[a], predictions[b]))
    for real, agreeing, differing in sorted(guesses, key=lambda guess: len(guess.real)):
        if all(agree(*pair) for pair in agreeing) and not any(agree(*pair) for pair in differing):
            return real
    return _dealt([np.arange(sizes.sum()) for sizes in update_sizes])


def _deals(update_sizes: Sequence[np.ndarray]) -> Iterator[_Deal]:
    """Equal hands, such as one record, a batch or a clip; or else updates of any sizes."""
    ranks, counts = len(update_sizes), {int(sizes.sum()) for sizes in update_sizes}
    largest = int(np.concatenate(update_sizes).max(initial=0))
    if len(counts) == 1:
        (count,) = counts
        for hand in (np.flatnonzero(count % np.arange(1, count + 1) == 0) + 1).tolist():
            step = 1 if hand <= _LARGEST_BATCH else hand
            order = _dealt([np.arange(count) // hand] * ranks)
            yield _Deal(order, range(step, hand * ranks, step), hand <= largest)
    if 0 < largest <= _LARGEST_BATCH and len(set(map(len, update_sizes))) == 1:
        order = _dealt([np.arange(len(sizes)).repeat(sizes) for sizes in update_sizes])
        yield _Deal(order, range(1, sum(sizes[-1] for sizes in update_sizes)), True)


def _dealt(rounds: Sequence[np.ndarray]) -> np.ndarray:
    """The records in order, given the round in which each rank got each of its own."""
    return np.concatenate(rounds).argsort(kind="stable")


def _guesses(
    deal: _Deal, truths: np.ndarray, is_twin: np.ndarray, has_predictions: np.ndarray
) -> Iterator[_Guess]:
    """One for each length that the targets allow. The columns are in the deal's order."""
    order, first = deal.order, int(has_predictions.argmax())
    like_first = np.flatnonzero(has_predictions & (truths == truths[first]))[:2]
    twins, labelled = is_twin.sum(), np.count_nonzero(truths)
    for length in deal.lengths:
        if truths[-length] != truths[0] or not np.array_equal(truths[-length:], truths[:length]):
            continue
        real, copies = order[:-length], 2 * np.count_nonzero(truths[:length])
        are_twins = is_twin[:length]
        if are_twins.any() and 2 * (twins - 2 * are_twins.sum()) > max(labelled - copies, 0):
            continue
        proven = are_twins & (deal.fits_updates and length < len(real))
        pairs = np.stack([order[:length], order[-length:]], 1)
        if proven.any():
            yield _Guess(real, pairs[~proven], pairs[:0])
        elif has_predictions[:length].any():
            has_like = len(like_first) == 2 and like_first[1] < len(real)
            yield _Guess(real, pairs, order[like_first][None] if has_like else pairs[:0])


@quietly
def _agree(first: Detections, second: Detections) -> bool:
    """Whether each row has its like in the other record. Rounding may have swapped some."""
    if len(first) != len(second) or not len(first):
        return len(first) == len(second)
    if all(map(np.array_equal, first.columns().values(), second.columns().values())):
        return True
    (rows, margins), (others, _) = _with_margins(first), _with_margins(second)
    if rows.shape != others.shape:
        return False
    moved = np.flatnonzero(~(abs(rows - others) <= margins).all(1))
    return all((abs(rows[row] - others[moved]) <= margins[row]).all(1).any() for row in moved)


def _with_margins(detections: Detections) -> tuple[np.ndarray, np.ndarray]:
    """`(N, values)`, and how far rounding may move each: a share of 1 or its field's largest."""
    given = detections.scores, detections.boxes, detections.keypoints, detections.mask_pixels
    fields = [np.nan_to_num(v.reshape(len(v), -1)).astype(float) for v in given if v is not None]
    largest = [abs(v).max(1, keepdims=True, initial=1).repeat(v.shape[1], 1) for v in fields]
    labels = detections.labels[:, None]
    return np.hstack([labels, *fields]), _ROUNDING * np.hstack([labels * 0, *largest])
