"""Greedy non-maximum suppression, for all images and classes at once."""

from __future__ import annotations

import torch
from torch import Tensor

from torchmap.engine.pairs import Points
from torchmap.geometry.shapes import BoundedShapes
from torchmap.primitives import argsort, descending, flag, indices, nonzero, rank_within, take

_FIRST_WAVE, _GROWTH, _LARGEST_WAVE = 4, 4, 1024  # boxes of each cell
_TINY = 1e-30


def survivors(shapes: BoundedShapes, scores: Tensor, cell: Tensor, threshold: float) -> Tensor:
    """Whether each shape survives NMS in its cell.

    Of equal scores the earlier row wins. Malformed shapes overlap nothing, so they stay.

    The best undecided boxes of each cell are settled in waves of growing size. Most of a
    cluster falls to its first box, and is never compared with itself.
    """
    rows = argsort(cell, descending(scores))
    rows = take(rows, nonzero(~take(shapes.malformed, rows)))
    cell = take(cell, rows)  # from here on, a box is known by its place in `rows`
    points = Points.at(cell, *shapes.centres(rows))
    suppressed = torch.zeros_like(rows, dtype=torch.bool)
    undecided, size = indices(rows), _FIRST_WAVE
    while undecided.shape[0]:
        wave = take(undecided, nonzero(rank_within(take(cell, undecided)) < size))
        in_wave = flag(wave, rows.shape[0])
        winner, loser = _conflicts(shapes, rows, cell, wave, points, threshold)
        _suppress(suppressed, winner, loser, in_wave)
        still_open = ~(suppressed | in_wave)
        undecided = take(undecided, nonzero(take(still_open, undecided)))
        points = points.take(nonzero(take(still_open, points.number)))
        size = min(size * _GROWTH, _LARGEST_WAVE)
    return ~flag(take(rows, nonzero(suppressed)), scores.shape[0])


def _conflicts(
    shapes: BoundedShapes,
    rows: Tensor,
    cell: Tensor,
    wave: Tensor,
    points: Points,
    threshold: float,
) -> tuple[Tensor, Tensor]:
    """The pairs of a box in the wave and a later undecided box that it overlaps too much."""
    windows = shapes.windows(take(rows, wave), max(threshold, _TINY), shapes)
    winners, losers = [], []
    for loser, window in points.inside(take(cell, wave), windows):
        winner = take(wave, window)
        later = nonzero(loser > winner)
        winner, loser = take(winner, later), take(loser, later)
        overlap = shapes.overlap(take(rows, winner), shapes, take(rows, loser), None, threshold)
        too_much = nonzero(overlap > threshold)
        winners.append(take(winner, too_much))
        losers.append(take(loser, too_much))
    return torch.cat(winners), torch.cat(losers)


def _suppress(suppressed: Tensor, winner: Tensor, loser: Tensor, in_wave: Tensor) -> None:
    """Mark the losers of every winner that itself survives."""
    inner = nonzero(take(in_wave, loser))
    better, worse = take(winner, inner), take(loser, inner)
    while better.shape[0]:
        threatened = flag(worse, suppressed.shape[0])
        safe = ~take(threatened, better)
        suppressed.index_fill_(0, take(worse, nonzero(safe)), True)
        pending = nonzero(~(take(suppressed, better) | take(suppressed, worse)))
        better, worse = take(better, pending), take(worse, pending)
    suppressed.index_fill_(0, take(loser, nonzero(~take(suppressed, winner))), True)
