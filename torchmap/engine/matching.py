"""Match detections to targets, a block of images at a time, and keep the compact outcomes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from operator import or_

import numpy as np

from torchmap.arrays.backend import (
    Array,
    beside,
    cast,
    in_parallel,
    namespace,
    nonzero,
    offsets,
    search,
    stack,
    take,
    to_numpy,
)
from torchmap.arrays.primitives import flag, indices, sum_by
from torchmap.engine.greedy import Offers, assign
from torchmap.engine.lanes import lanes_of
from torchmap.engine.pairs import MAX_EDGES, Edges, TooManyEdges, find_edges
from torchmap.engine.roles import Roles, View, assign_roles, within_cap
from torchmap.engine.rules import MATCHING_RULES, offered
from torchmap.engine.selection import image_blocks
from torchmap.errors import LimitError
from torchmap.options import Options
from torchmap.protocols import Protocol
from torchmap.structures import (
    Batch,
    DetectionOutcomes,
    MatchOutcomes,
    Outcomes,
    Pairs,
    TargetOutcomes,
)


@dataclass(frozen=True)
class Matches:
    """The edges between the rows of a batch, and the lanes in which each is a match.

    `won[matching][word]` has a value for each edge. There is one matching, or one for each cap if
    the rule does not go by score.
    """

    edges: Edges
    won: list[list[Array]]
    required: Array  # (E,) the lanes in which the edge's target has to be found


def match_all(batch: Batch, view: View, options: Options) -> Outcomes:
    """The outcomes of every image in `batch`."""

    def outcomes_of(block: Batch, _: slice) -> Outcomes:
        roles = assign_roles(block, view, options)
        return compact(block, view, roles, match(roles, options.rules), options.rules)

    outcomes = Outcomes.concat(in_blocks(batch, outcomes_of))
    labels, scores = view.labels_of(batch.detections), batch.detections.scores
    detections = replace(outcomes.detections, labels=labels, scores=scores)
    return replace(outcomes, detections=detections)


def in_blocks[Result](batch: Batch, work: Callable[[Batch, slice], Result]) -> list[Result]:
    """`work` on each block of images and its place. A block with too many edges is halved."""

    def attempt(images: slice) -> list[Result]:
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
    lanes, rule = lanes_of(rules), MATCHING_RULES[rules.matching]
    edges = find_edges(roles.detections, roles.targets, roles.crowd, lanes.floor)
    edges, absorbing = offered(edges, roles, rules)
    detection = take(roles.detections.rows, edges.detection)
    target = take(roles.targets.rows, edges.target)
    required = take(lanes.of_ranges(roles.target_counted), target) * ~absorbing
    cell = take(roles.detections.cell, edges.detection)
    # A reusable target can match many detections, so each of its edges gets its own copy of it.
    copy = indices(target) + len(roles.reusable)
    target_copy = namespace(copy).where(absorbing, copy, target)

    def won(word: int, cap: int | None) -> Array:
        reached = lanes.reached_by(edges.overlap, word)
        if cap is not None:
            reached *= within_cap(take(roles.rank, detection), cap)
        return assign(
            Offers(cell, edges.detection, target_copy, reached, required),
            len(roles.rank),
            rule.by_score,
        )

    caps = [None] if rule.by_score else rules.caps
    matchings = [[won(word, cap) for word in range(lanes.words)] for cap in caps]
    return Matches(Edges(detection, target, edges.overlap), matchings, required)


def compact(batch: Batch, view: View, roles: Roles, matches: Matches, rules: Protocol) -> Outcomes:
    """Forget who matched whom, and keep what each detection counts as."""
    detections, targets = batch.detections, batch.targets
    taken = nonzero(reduce(or_, chain(*matches.won)))
    detection, required = take(matches.edges.detection, taken), take(matches.required, taken)
    ignored = ~required & lanes_of(rules).of_ranges(take(roles.counted, detection))
    matched = flag(detection, len(detections))
    matched_before = offsets(matched, "int32")  # (D + 1,)
    slot, first_rows = (
        cast(take(matched_before, detection), "int64"),
        beside(detection, detections.starts()),
    )
    starts = stack([cast(take(matched_before, first_rows), "int64"), search(detection, first_rows)])
    matched_counts, pair_counts = np.diff(to_numpy(starts))  # by image

    won = [[take(word, taken) for word in words] for words in matches.won]
    true_positives = stack([word & required for word in won[-1]], 1)

    def collect(lanes: Array) -> Array:
        sums = [
            [sum_by(slot, word & lanes, int(matched_counts.sum())) for word in words]
            for words in won
        ]
        return stack([stack(words, 1) for words in sums], 1)

    malformed = roles.detections.shapes.malformed
    return Outcomes(
        DetectionOutcomes(detections.counts, roles.rank, roles.counted, matched, malformed),
        MatchOutcomes(matched_counts, collect(required), collect(ignored)),
        TargetOutcomes(targets.counts, view.labels_of(targets), roles.target_counted),
        Pairs.between(
            detections,
            targets,
            detection,
            take(matches.edges.target, taken),
            true_positives,
            pair_counts,
        ),
    )
