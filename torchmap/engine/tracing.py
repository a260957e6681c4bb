"""Trace precision-recall curves through their true positives alone.

Precision only rises at a true positive, so nothing else can touch a curve's envelope. The false
positives before one are the counted detections before it, less those that are matched.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from torchmap.engine.curves import Curves
from torchmap.engine.lanes import Lanes
from torchmap.engine.ranking import Ranking
from torchmap.primitives import (
    indices,
    nonzero,
    offsets,
    repeat_index,
    run_of_row,
    sum_by,
    take,
    unpack_bits,
)
from torchmap.protocols import Protocol


class Copies(NamedTuple):
    """How many times each row counts: 0 to leave it out, more for a bootstrap sample."""

    detections: Tensor  # (N,) int32, by position
    targets: Tensor  # (G,)


def trace(
    ranking: Ranking, rules: Protocol, ranges: int, cap: int = -1, copies: Copies | None = None
) -> list[Curves]:
    """The curves of the first `ranges` size ranges under `rules.caps[cap]`, a word at a time."""
    lanes, outcomes = Lanes(rules), ranking.outcomes
    weight = None if copies is None else copies.detections
    if rules.caps[cap] != rules.caps[-1]:
        admitted = take(outcomes.detections.rank, ranking.order) < rules.max_detections[cap]
        weight = admitted.int() if weight is None else weight * admitted

    required = unpack_bits(outcomes.targets.counted, ranges).long()
    if copies is not None:
        required *= copies.targets
    classes = ranking.classes.shape[0]
    segment = ranking.target_class + classes * indices(required)[:, None]
    targets = sum_by(segment.flatten(), required.flatten(), ranges * classes).view(ranges, classes)

    counted, so_far = _counted_at_matches(ranking, ranges, weight)
    match_weight = None if weight is None else take(weight, ranking.match_position)
    matching = cap if outcomes.matches.hit.shape[1] > 1 else 0
    curves = []
    for word in range(lanes.words):
        hit, excused = (
            lanes.fields(take(bits[:, matching, word], ranking.match_row), ranges)
            for bits in (outcomes.matches.hit, outcomes.matches.excused)
        )
        thresholds = len(lanes.thresholds_in(word))
        matched = _Matched(hit, excused, counted, so_far, match_weight)
        curves.append(_curves(matched, ranking, thresholds, targets))
    return curves


class _Matched(NamedTuple):
    """`(ranges, M)` facts about the matched detections, in ranked order."""

    hit: Tensor  # a bit for each threshold
    excused: Tensor
    counted: Tensor  # how many times it would be a false positive, unmatched
    so_far: Tensor  # the sum of that over all detections of its class, up to and with it
    weight: Tensor | None  # (M,)


def _counted_at_matches(
    ranking: Ranking, ranges: int, weight: Tensor | None
) -> tuple[Tensor, Tensor]:
    bits = take(ranking.outcomes.detections.counted, ranking.order)
    class_start = take(ranking.starts, ranking.match_class)
    counted, so_far = [], []
    for place in range(ranges):
        inside = (bits >> place).bitwise_and_(1)
        before = offsets(inside if weight is None else inside * weight, torch.int32)
        through = take(before[1:], ranking.match_position)
        counted.append(through - take(before, ranking.match_position))
        so_far.append(through.sub_(take(before, class_start)))
    return torch.stack(counted), torch.stack(so_far)


def _curves(matched: _Matched, ranking: Ranking, thresholds: int, targets: Tensor) -> Curves:
    ranges, classes = targets.shape
    # An entry is a detection in a size range where it is matched at some threshold.
    touched = matched.hit | matched.excused
    entry = nonzero(touched)
    size_range, match = _row_and_column(entry, *touched.shape)
    segment = take(ranking.match_class, match).add_(size_range, alpha=classes)
    touched, hit, counted, so_far = (
        take(facts.flatten(), entry)
        for facts in (touched, matched.hit, matched.counted, matched.so_far)
    )

    # An event is an entry at one threshold. Events come out curve by curve, in ranked order.
    bit = 1 << torch.arange(thresholds, device=entry.device)
    threshold, entry = _row_and_column(nonzero(touched & bit[:, None]), thresholds, entry.shape[0])
    curve = take(segment, entry).add_(threshold, alpha=ranges * classes)
    every_curve = torch.arange(thresholds * ranges * classes + 1, device=entry.device)
    first_event = torch.searchsorted(curve, every_curve)
    cleared = offsets(take(counted, entry), torch.int32)

    is_hit = take(hit, entry).bitwise_right_shift_(threshold).bitwise_and_(1)
    if matched.weight is None:
        event = nonzero(is_hit)
    else:
        event = repeat_index(is_hit.mul_(take(take(matched.weight, match), entry)))
    entry, curve = take(entry, event), take(curve, event)
    cleared = take(cleared[1:], event).sub_(take(take(cleared, first_event), curve))
    return Curves(
        thresholds=thresholds,
        targets=targets,
        starts=torch.searchsorted(event, first_event),
        curve=curve,
        false_positives=take(so_far, entry).sub_(cleared),
        match=take(match, entry),
    )


def _row_and_column(flat: Tensor, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    """`divmod` for ascending positions in a matrix, without the slow integer division."""
    row_starts = torch.arange(rows + 1, device=flat.device) * columns
    row = run_of_row(torch.searchsorted(flat, row_starts), flat.shape[0])
    return row, flat.sub(row, alpha=columns)
