"""Match detections to targets, a block of images at a time, and keep the compact outcomes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from operator import or_
from typing import TypeVar

from torchmap.backend import (
    Array,
    cast,
    in_parallel,
    namespace,
    nonzero,
    reverse,
    stack,
    take,
    zeros,
)
from torchmap.engine.greedy import Contest, assign
from torchmap.engine.lanes import lanes_of
from torchmap.engine.pairs import MAX_EDGES, Edges, TooManyEdges, find_edges
from torchmap.engine.roles import Roles, View, assign_roles, within_cap
from torchmap.engine.selection import image_blocks
from torchmap.errors import LimitError
from torchmap.options import Options
from torchmap.primitives import argsort, descending, flag, indices, is_first, keep, sum_by
from torchmap.protocols import Protocol
from torchmap.structures import (
    Batch,
    DetectionOutcomes,
    MatchOutcomes,
    Outcomes,
    Pairs,
    TargetOutcomes,
)

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Matches:
    """The edges between the rows of a batch, and the lanes in which each is a match.

    `won[matching][word]` has a value for each edge. One matching serves every cap, since a
    detection's outcome depends only on better ones. Best-overlap matching needs one for each cap.
    """

    edges: Edges
    won: list[list[Array]]
    required: Array  # (E,) the lanes in which the edge's target has to be found


def match_all(batch: Batch, view: View, options: Options) -> Outcomes:
    """The outcomes of every image in `batch`."""

    def outcomes_of(block: Batch, _: slice) -> Outcomes:
        roles = assign_roles(block, view, options)
        return compact(block, view, roles, match(roles, options.rules), options.rules)

    outcomes, found = Outcomes.concat(in_blocks(batch, outcomes_of)), batch.detections
    detections = replace(outcomes.detections, labels=view.labels_of(found), scores=found.scores)
    return replace(outcomes, detections=detections)


def in_blocks(batch: Batch, work: Callable[[Batch, slice], _Result]) -> list[_Result]:
    """`work` on each block of images and its place. A block with too many edges is halved."""

    def attempt(images: slice) -> list[_Result]:
        size = images.stop - images.start
        try:
            return [work(batch if size == len(batch) else batch.of_images(images), images)]
        except TooManyEdges:
            if size == 1:
                raise LimitError(
                    f"In image {images.start}, more than {MAX_EDGES:,} pairs of a detection and a "
                    "target overlap, which is the limit. Use NMS, a lower cap or a higher IoU."
                ) from None
        middle = images.start + size // 2
        return attempt(slice(images.start, middle)) + attempt(slice(middle, images.stop))

    blocks = in_parallel(attempt, image_blocks(batch), batch.device)
    return [result for results in blocks for result in results]


def match(roles: Roles, rules: Protocol) -> Matches:
    lanes = lanes_of(rules)
    edges = find_edges(roles.detections, roles.targets, roles.crowd, lanes.floor)
    edges = _in_order(edges, roles, rules)
    detection = take(roles.detections.rows, edges.detection)
    target = take(roles.targets.rows, edges.target)
    required = take(lanes.of_ranges(roles.target_counted), target)
    cell = take(roles.detections.cell, edges.detection)
    # A reusable target refuses nobody, just as if each of its edges had a copy of its own.
    copy = indices(target) + len(roles.reusable)
    seat = namespace(copy).where(take(roles.reusable, target), copy, target)
    by_score = rules.matching != "best-overlap"

    def won(word: int, cap: int | None) -> Array:
        reached = lanes.reached_by(edges.overlap, word)
        if cap is not None:
            reached *= within_cap(take(roles.rank, detection), cap)
        return assign(Contest(cell, edges.detection, seat, reached, required), by_score)

    caps = [None] if by_score else rules.caps
    matchings = [[won(word, cap) for word in range(lanes.words)] for cap in caps]
    return Matches(Edges(detection, target, edges.overlap), matchings, required)


def _in_order(edges: Edges, roles: Roles, rules: Protocol) -> Edges:
    """The edges in the order in which the matching rule offers them."""
    closest = descending(edges.overlap)
    if rules.matching == "coco":  # of equal overlaps, the last target
        return edges.take(len(closest) - 1 - argsort(reverse(edges.detection), reverse(closest)))
    if rules.matching == "best-overlap":
        cell = take(roles.detections.cell, edges.detection)
        return edges.take(argsort(cell, closest, edges.detection))
    # VOC offers each detection its closest target and no other. A crowd is a last resort.
    keys = [closest]
    if roles.crowd is not None:
        keys.insert(0, cast(take(roles.crowd, take(roles.targets.rows, edges.target)), "int64"))
    order = argsort(edges.detection, *keys)
    return edges.take(keep(order, is_first(take(edges.detection, order))))


def compact(batch: Batch, view: View, roles: Roles, matches: Matches, rules: Protocol) -> Outcomes:
    """Forget who matched whom, and keep what each detection counts as."""
    found, truth = batch.detections, batch.targets
    taken = nonzero(reduce(or_, chain(*matches.won)))
    detection, required = take(matches.edges.detection, taken), take(matches.required, taken)
    forgiven = ~required & lanes_of(rules).of_ranges(take(roles.counted, detection))
    matched = flag(detection, len(found))
    rows = nonzero(matched)
    slot_of_row = zeros(rows, len(found))
    slot_of_row[rows] = indices(rows)
    slot = take(slot_of_row, detection)

    won = [[take(word, taken) for word in words] for words in matches.won]
    last_hits = stack([word & required for word in won[-1]], 1)

    def collect(lanes: Array) -> Array:
        sums = [[sum_by(slot, word & lanes, len(rows)) for word in words] for words in won]
        return stack([stack(words, 1) for words in sums], 1)

    malformed = roles.detections.shapes.malformed
    return Outcomes(
        DetectionOutcomes(found.counts, roles.rank, roles.counted, matched, malformed),
        MatchOutcomes(found.counts_of(rows), collect(required), collect(forgiven)),
        TargetOutcomes(truth.counts, view.labels_of(truth), roles.target_counted),
        Pairs.between(found, truth, detection, take(matches.edges.target, taken), last_hits),
    )
