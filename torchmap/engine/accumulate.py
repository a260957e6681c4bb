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
from torchmap.protocols import Protocol


class _Matched(NamedTuple):
    """`(ranges, M)` facts about the matched detections, in ranked order."""

    true_positive: Array  # a bit for each threshold
    ignored: Array
    counted: Array  # whether it would be a false positive, unmatched
    so_far: Array  # how many of its class are so, up to and with it


class Part(NamedTuple):
    """Some consecutive classes and size ranges, whose curves are worked out together."""

    ranking: Ranking
    classes: slice
    ranges: slice


def parts_of(ranking: Ranking, rules: Protocol, ranges: int) -> list[Part]:
    """Parts that each fill about a block. A class that alone is more goes range by range."""
    size, parts = block_size(ranking.outcomes.device) // len(rules.iou_thresholds) + 1, []
    for block, classes in ranking.blocks(size):
        step = ranges if len(block.match_row) < 2 * size else 1
        parts += [Part(block, classes, slice(r, r + step)) for r in range(0, ranges, step)]
    return parts


def under_cap(ranking: Ranking, rules: Protocol, cap: int) -> Ranking:
    """The detections that `rules.caps[cap]` admits."""
    is_largest = rules.caps[cap] == rules.caps[-1]
    return ranking if is_largest else ranking.within(rules.max_detections[cap])


def accumulate(ranking: Ranking, rules: Protocol, ranges: slice, cap: int = -1) -> list[Curves]:
    """The curves of a ranking `under_cap`, in some size ranges, a word of thresholds at a time."""
    lanes, matches = lanes_of(rules), ranking.outcomes.matches
    targets, (counted, so_far) = ranking.required_targets(ranges), _counted(ranking, ranges)
    matching, curves = cap if matches.true_positive.shape[1] > 1 else 0, []
    for word in range(lanes.words):
        true_positive, ignored = (
            lanes.fields(take(bits[:, matching, word], ranking.match_row), ranges)
            for bits in (matches.true_positive, matches.ignored)
        )
        matched = _Matched(true_positive, ignored, counted, so_far)
        bits = (1 << np.arange(len(lanes.thresholds_in(word)))).astype(lanes.field_type)
        curves.append(_curves(matched, ranking, beside(true_positive, bits), targets))
    return curves


def _counted(ranking: Ranking, ranges: slice) -> tuple[Array, Array]:
    """`_Matched.counted` and `_Matched.so_far`."""
    inside = bit_of(ranking.counted, ranges)  # (ranges, N)
    before = offsets(inside.ravel(), "int32")
    through, before = before[1:].reshape(inside.shape), before[:-1].reshape(inside.shape)
    at_class = take(before, take(ranking.starts, ranking.match_class), 1)
    so_far = take(through, ranking.match_position, 1) - at_class
    return take(inside, ranking.match_position, 1), so_far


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
    matched_before = offsets(((is_matched * counted & bits[:, None]) != 0).ravel(), "int32")
    false_positives = take(so_far, entry) - take(matched_before[1:], points)
    false_positives += repeat(take(matched_before, grid_starts[:-1]), lengths(starts), len(points))

    return Curves(thresholds, targets, starts, false_positives, take(match_of_entry, entry))
