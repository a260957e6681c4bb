"""Greedy assignment on an ordered list of edges, in every lane at once.

Walking the list and taking each edge whose ends are both free gives the one stable matching for
that order. So it can be found in parallel, by deferred acceptance: every detection proposes along
its first open edge, every target closes the edges behind its first proposal, and this repeats
until no proposal is turned down. Ordinary data takes three or four rounds.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from torchmap.backend import Array, add_at, cast, count_by, nonzero, take, zeros
from torchmap.primitives import (
    PrefixOr,
    argsort,
    indices,
    is_among,
    offsets,
    rank_within,
    sum_by,
    unsort,
)

_ROUNDS = 4  # between two passes that retire what is settled
_WAVE = 4096  # edges of one cell that compete at a time


class Contest(NamedTuple):
    """Edges, cell by cell, each cell's from the most to the least deserving."""

    cell: Array
    detection: Array
    target: Array
    lanes: Array  # where the edge may be taken
    preferred: Array  # where it goes before all the edges that are not

    def take(self, rows: Array) -> Contest:
        return Contest(*(take(column, rows) for column in self))


def assign(contest: Contest, by_detection: bool) -> Array:
    """The lanes in which each edge is taken.

    `by_detection` says that each detection's edges are consecutive already.
    """
    if (contest.cell[_WAVE:] == contest.cell[:-_WAVE]).any():
        return _assign_in_waves(contest, by_detection)
    return _settle(contest, by_detection)


def _assign_in_waves(contest: Contest, by_detection: bool) -> Array:
    """A pile of n boxes takes n rounds, so only a few of its edges at a time take part in them."""
    wave = cast(rank_within(contest.cell) // _WAVE, "int64")
    order, starts = argsort(wave), offsets(count_by(wave, int(wave.max()) + 1)).tolist()
    won = zeros(wave, len(wave))
    used_detection, used_target = (
        zeros(end, int(end.max()) + 1) for end in (contest.detection, contest.target)
    )
    for turn in (contest.preferred, ~contest.preferred):
        for start, stop in pairwise(starts):
            edges = order[start:stop]
            part = contest.take(edges)
            used = take(used_detection, part.detection) | take(used_target, part.target)
            lanes = part.lanes & take(turn, edges) & ~used
            live = nonzero(lanes)
            part = part._replace(lanes=lanes).take(live)
            taken = _settle(part, by_detection)
            add_at(won, take(edges, live), taken)  # no lane is won twice, so + is |
            add_at(used_detection, part.detection, taken)
            add_at(used_target, part.target, taken)
    return won


def _settle(contest: Contest, by_detection: bool) -> Array:
    edges = indices(contest.lanes)
    won = zeros(edges, len(edges))
    while len(edges):
        proposed, lanes, refused = _rounds(contest, by_detection)
        won[edges] = proposed & lanes
        if not len(refused):
            break
        unsettled = nonzero(is_among(contest.cell, take(contest.cell, refused)) & (lanes != 0))
        contest, edges = contest._replace(lanes=lanes).take(unsettled), take(edges, unsettled)
    return won


def _rounds(contest: Contest, by_detection: bool) -> tuple[Array, Array, Array]:
    """A few rounds: the last proposals, the lanes still open, and the edges just turned down."""
    of_detection = _Earlier(contest.detection, grouped=by_detection)
    of_target = _Earlier(contest.target, grouped=False)
    detections = int(contest.detection.max()) + 1
    lanes = contest.lanes
    for _ in range(_ROUNDS):
        best = lanes & contest.preferred
        best &= ~of_detection(best)
        served = take(sum_by(contest.detection, best, detections), contest.detection)
        proposed = best | (lanes & ~(of_detection(lanes) | served))
        closed = of_target(proposed)
        lanes = lanes & ~closed
        refused = nonzero(proposed & closed)
        if not len(refused):
            break
    return proposed, lanes, refused


class _Earlier:
    """The OR of the lanes of the earlier edges that have the same end."""

    def __init__(self, end: Array, grouped: bool) -> None:
        self.order = None if grouped else argsort(end)
        self.places = None if self.order is None else unsort(indices(end), self.order)
        self.prefix_or = PrefixOr(end if self.order is None else take(end, self.order))

    def __call__(self, lanes: Array) -> Array:
        if self.order is None:
            return self.prefix_or(lanes)
        return take(self.prefix_or(take(lanes, self.order)), self.places)
