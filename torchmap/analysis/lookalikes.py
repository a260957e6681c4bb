"""Random groups of images that hold each class as often as a given group does.

A class's AP depends on the images that hold it, and on the stray detections in the others. So each
class draws its own images, as many of both kinds as the group has. Only the rows that are drawn
are looked at.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from torchmap.analysis.positives import required_targets
from torchmap.analysis.resampling import Pool
from torchmap.arrays.backend import argsort, take
from torchmap.arrays.primitives import distinct, expand, lengths, run_of_row
from torchmap.results.evaluation import Evaluation


class _ByCell(NamedTuple):
    """The pool's detections or its targets, cell after cell."""

    rows: np.ndarray
    starts: np.ndarray  # (cells + 1,)

    @classmethod
    def of(cls, key: np.ndarray, cells: np.ndarray) -> _ByCell:
        rows = argsort(key)
        return cls(rows, np.append(take(key, rows).searchsorted(cells), len(rows)))

    def picks(self, sample: np.ndarray, cell: np.ndarray) -> np.ndarray:
        """The pool's picks, if each `sample` draws the `cell` beside it."""
        first = take(self.starts, cell)
        draw, places = expand(first, take(self.starts, cell + 1) - first)
        return np.sort(take(sample, draw) * len(self.rows) + take(self.rows, places))


class Lookalikes:
    """A cell is one class in one image. Each class has two shuffled decks of cells: those that
    hold a target to be found, and those that hold only other rows."""

    def __init__(self, result: Evaluation, seed: int) -> None:
        self._pool = pool = Pool(result)
        self._labels, self._seed = result.labels, seed
        self._images = images = len(result.image_ids)
        ranking, shuffled = pool.ranking, np.random.default_rng([seed, 0]).permutation(images)
        sides = (ranking.starts, pool.image), (ranking.target_starts, pool.target_image)
        keys = [run_of_row(s, len(image)) * 2 * images + shuffled[image] for s, image in sides]
        holding = keys[1][required_targets(result)[ranking.target_order]]
        keys = [key + images * ~np.isin(key, holding) for key in keys]  # the second deck
        cells = distinct(np.concatenate(keys))
        self._sides = [_ByCell.of(key, cells) for key in keys]
        starts = cells.searchsorted(np.arange(2 * len(result.labels) + 1) * images)
        self._deck_starts = starts[:-1].reshape(-1, 2)
        self._deck_sizes = lengths(starts).reshape(-1, 2)

    def holders_of(self, labels: np.ndarray) -> np.ndarray:
        """The number of images that hold each of these classes."""
        return self._deck_sizes[self._labels.searchsorted(labels), 0]

    def class_aps(
        self, labels: np.ndarray, holders: np.ndarray, images: int, samples: int
    ) -> np.ndarray:
        """`(samples, labels)` APs of groups of so many `images`, with `holders` of each class."""
        classes, rng = self._labels.searchsorted(labels), np.random.default_rng([self._seed, 1])
        starts, sizes = self._deck_starts[classes], self._deck_sizes[classes]  # (classes, 2)
        counts = np.empty((samples, *sizes.shape), np.int64)
        counts[..., 0] = holders
        empty = self._images - sizes.sum(1)  # images without any row of the class
        counts[..., 1] = rng.hypergeometric(sizes[:, 1], empty, images - holders, counts.shape[:2])

        aps, rows = [], len(self._pool.image) * images // self._images
        for batch in self._pool.batches(samples, rows, classes):
            some = counts[batch]
            cell = _dealt(rng, *(c.ravel() for c in np.broadcast_arrays(starts, sizes, some)))
            sample = np.arange(len(some)).repeat(some.sum((1, 2)))
            picks, target_picks = (side.picks(sample, cell) for side in self._sides)
            aps.append(self._pool.aps_of_picks(picks, target_picks, len(some), classes))
        return np.concatenate(aps)


def _dealt(
    rng: np.random.Generator, starts: np.ndarray, sizes: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """So many different cells of each shuffled deck, in a time that follows only their number.

    The deck is cut at a random place and split into even piles, and one cell is drawn from each.
    """
    deck, pile = expand(counts * 0, counts)
    size, piles = take(sizes, deck), take(counts, deck)
    low, high = pile * size // piles, (pile + 1) * size // piles
    place = low + (rng.random(len(deck)) * (high - low)).astype(np.int64)
    return take(starts, deck) + (place + take(rng.integers(sizes.clip(1)), deck)) % size
