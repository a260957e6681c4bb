"""Trace precision-recall curves through their true positives alone.

Precision only rises at a true positive, so nothing else can touch a curve's envelope. The false
positives before one are the counted detections before it, less those that are matched.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from torchmap.backend import Array, arange, beside, cast, nonzero, search, stack, take
from torchmap.engine.curves import Curves
from torchmap.engine.lanes import lanes_of
from torchmap.engine.ranking import Ranking
from torchmap.engine.roles import within_cap
from torchmap.primitives import bit_of, indices, offsets, repeat_index, sum_by
from torchmap.protocols import Protocol


class Copies(NamedTuple):
    """How many times each row counts: 0 to leave it out, more for a bootstrap sample."""

    detections: Array  # (N,) int32, by position
    targets: Array  # (G,)


class _Matched(NamedTuple):
    """`(ranges, M)` facts about the matched detections, in ranked order."""

    hit: Array  # a bit for each threshold
    excused: Array
    counted: Array  # how many times it would be a false positive, unmatched
    so_far: Array  # the sum of that over all detections of its class, up to and with it
    weight: Array | None  # (M,)


def trace(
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

    required, classes = bit_of(outcomes.targets.counted, ranges), len(ranking.classes)
    if copies is not None:
        required *= copies.targets
    segment = ranking.target_class + classes * indices(required)[:, None]
    targets = sum_by(segment.ravel(), required.ravel(), len(ranges) * classes)

    counted, so_far = _counted_at_matches(ranking, ranges, weight)
    match_weight = None if weight is None else take(weight, ranking.match_position)
    matching = cap if outcomes.matches.hit.shape[1] > 1 else 0
    curves = []
    for word in range(lanes.words):
        hit, excused = (
            lanes.fields(take(bits[:, matching, word], ranking.match_row), ranges)
            for bits in (outcomes.matches.hit, outcomes.matches.excused)
        )
        matched = _Matched(hit, excused, counted, so_far, match_weight)
        bits = (1 << np.arange(len(lanes.thresholds_in(word)))).astype(lanes.field_type)
        curves.append(
            _curves(matched, ranking, beside(hit, bits), targets.reshape(len(ranges), classes))
        )
    return curves


def _counted_at_matches(
    ranking: Ranking, ranges: range, weight: Array | None
) -> tuple[Array, Array]:
    counted, so_far = [], []
    for place in ranges:
        inside = (ranking.counted & (1 << place)) != 0
        before = offsets(inside if weight is None else inside * weight, "int32")
        through = take(before[1:], ranking.match_position)
        counted.append(through - take(before, ranking.match_position))
        so_far.append(through - take(take(before, ranking.starts), ranking.match_class))
    return stack(counted), stack(so_far)


def _curves(matched: _Matched, ranking: Ranking, bits: Array, targets: Array) -> Curves:
    (ranges, classes), thresholds = targets.shape, len(bits)
    # An entry is a detection in a size range where it is matched at some threshold.
    touched = matched.hit | matched.excused
    entry = nonzero(touched)
    size_range, match = _row_and_column(entry, touched.shape[1])
    segment = take(ranking.match_class, match) + size_range * classes
    touched, hit, counted, so_far = (
        take(facts.ravel(), entry)
        for facts in (touched, matched.hit, matched.counted, matched.so_far)
    )

    # An event is an entry at one threshold. Events come out curve by curve, in ranked order.
    events = nonzero(touched & bits[:, None])
    threshold, entry = _row_and_column(events, len(entry))
    curve = take(segment, entry) + threshold * (ranges * classes)
    first_event = search(curve, arange(curve, thresholds * ranges * classes + 1))
    cleared = offsets(take(counted, entry), "int32")

    is_hit = (take(hit, entry) & take(bits, threshold)) != 0
    if matched.weight is None:
        event = nonzero(is_hit)
    else:
        event = repeat_index(is_hit * take(take(matched.weight, match), entry))
    entry, curve = take(entry, event), take(curve, event)
    cleared = take(cleared[1:], event) - take(take(cleared, first_event), curve)
    return Curves(
        thresholds=thresholds,
        targets=targets,
        starts=search(event, first_event),
        curve=curve,
        false_positives=take(so_far, entry) - cleared,
        match=take(match, entry),
    )


def _row_and_column(flat: Array, columns: int) -> tuple[Array, Array]:
    """`divmod` for positions in a matrix, in the way that is fastest."""
    row = flat // max(columns, 1)
    return row, flat - row * columns
