"""Accumulate precision-recall curves through their true positives alone.

Precision only rises at a true positive, so nothing else can touch a curve's envelope. The false
positives before one are the counted detections before it, less those that are matched.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from torchmap.arrays.backend import (
    Array,
    arange,
    beside,
    block_size,
    cast,
    concat,
    nonzero,
    offsets,
    repeat,
    search,
    take,
)
from torchmap.arrays.primitives import bit_of, lengths
from torchmap.engine.curves import Curves
from torchmap.engine.lanes import lanes_of
from torchmap.engine.ranking import Ranking
from torchmap.engine.roles import within_cap
from torchmap.protocols import Protocol


class Copies(NamedTuple):
    """How many times each row counts: 0 to leave it out, more for a bootstrap sample."""

    detections: Array  # (N,) int32, by position
    targets: Array  # (G,)


class _Matched(NamedTuple):
    """`(ranges, M)` facts about the matched detections, in ranked order."""

    true_positive: Array  # a bit for each threshold
    ignored: Array
    counted: Array  # how many times it would be a false positive, unmatched
    so_far: Array  # the sum of that over all detections of its class, up to and with it
    weight: Array | None  # (M,)


def range_groups(ranking: Ranking, rules: Protocol, ranges: int) -> list[range]:
    """The first size ranges, together if their curves fit one block, and else one by one."""
    points = len(ranking.match_row) * len(rules.iou_thresholds)
    if points < block_size(ranking.outcomes.device):
        return [range(ranges)]
    return [range(place, place + 1) for place in range(ranges)]


def accumulate(
    ranking: Ranking, rules: Protocol, ranges: range, cap: int = -1, copies: Copies | None = None
) -> list[Curves]:
    """The curves of some size ranges under `rules.caps[cap]`, a word of thresholds at a time."""
    lanes, outcomes = lanes_of(rules), ranking.outcomes
    weight = None if copies is None else copies.detections
    if rules.caps[cap] != rules.caps[-1]:
        admitted = within_cap(
            take(outcomes.detections.rank, ranking.order), rules.max_detections[cap]
        )
        weight = cast(admitted, "int32") if weight is None else weight * admitted

    targets = ranking.required_targets(ranges, None if copies is None else copies.targets)
    counted, so_far = _counted_at_matches(ranking, ranges, weight)
    match_weight = None if weight is None else take(weight, ranking.match_position)
    matching = cap if outcomes.matches.true_positive.shape[1] > 1 else 0
    curves = []
    for word in range(lanes.words):
        true_positive, ignored = (
            lanes.fields(take(bits[:, matching, word], ranking.match_row), ranges)
            for bits in (outcomes.matches.true_positive, outcomes.matches.ignored)
        )
        matched = _Matched(true_positive, ignored, counted, so_far, match_weight)
        bits = (1 << np.arange(len(lanes.thresholds_in(word)))).astype(lanes.field_type)
        curves.append(_curves(matched, ranking, beside(true_positive, bits), targets))
    return curves


def _counted_at_matches(
    ranking: Ranking, ranges: range, weight: Array | None
) -> tuple[Array, Array]:
    """`_Matched.counted` and `_Matched.so_far`."""
    inside = bit_of(ranking.counted, ranges)  # (ranges, N)
    if weight is not None:
        inside = inside * weight
    before = offsets(inside.ravel(), "int32")
    through, before = before[1:].reshape(inside.shape), before[:-1].reshape(inside.shape)
    at_match = take(through, ranking.match_position, 1)
    at_class = take(before, take(ranking.starts, ranking.match_class), 1)
    return at_match - take(before, ranking.match_position, 1), at_match - at_class


def _curves(matched: _Matched, ranking: Ranking, bits: Array, targets: Array) -> Curves:
    """The true positives of every curve, each with the number of false positives before it.

    One class at one threshold, from the highest score down:

        detection            TP  FP  ignored  TP
        counted so far        1   2     3      4
        matched so far        1   1     2      3
        false positives       0                1     only these two become points
    """
    (ranges, classes), thresholds = targets.shape, len(bits)

    # An entry is a detection in a size range where it is matched at some threshold.
    is_matched = matched.true_positive | matched.ignored
    entries = nonzero(is_matched)  # (E,) into the flat (ranges, M)
    range_of_entry = entries // max(len(ranking.match_class), 1)
    match_of_entry = entries - range_of_entry * len(ranking.match_class)
    facts = is_matched, matched.true_positive, matched.counted, matched.so_far
    is_matched, true_positive, counted, so_far = (take(f.ravel(), entries) for f in facts)

    # In the flat (thresholds, E) grid, the entries of each curve are consecutive and ranked.
    group_of_entry = take(ranking.match_class, match_of_entry) + range_of_entry * classes
    first_entry = search(group_of_entry, arange(entries, ranges * classes))  # (ranges * classes,)
    row_starts = arange(entries, thresholds + 1) * len(entries)
    grid_starts = concat([(row_starts[:-1, None] + first_entry).ravel(), row_starts[-1:]])

    # The points of the curves are the true positives in that grid.
    points = nonzero(true_positive & bits[:, None])  # (P,)
    starts = search(points, grid_starts)  # (curves + 1,)
    entry = points - repeat(row_starts[:-1], lengths(search(points, row_starts)), len(points))

    # Up to each point, the detections that are counted but not matched are false.
    matched_before = offsets((((is_matched & bits[:, None]) != 0) * counted).ravel(), "int32")
    false_positives = take(so_far, entry) - take(matched_before[1:], points)
    false_positives += repeat(take(matched_before, grid_starts[:-1]), lengths(starts), len(points))

    curves = Curves(thresholds, targets, starts, false_positives, take(match_of_entry, entry))
    return curves if matched.weight is None else curves.repeated(matched.weight)
