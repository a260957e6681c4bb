"""Match detections to targets, a block of images at a time, and keep the compact outcomes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from torchmap.engine.greedy import Contest, assign
from torchmap.engine.lanes import Lanes
from torchmap.engine.pairs import MAX_EDGES, Edges, TooManyEdges, find_edges
from torchmap.engine.roles import Roles, View, assign_roles
from torchmap.engine.selection import image_blocks
from torchmap.errors import LimitError
from torchmap.options import Options
from torchmap.primitives import argsort, descending, flag, indices, is_first, nonzero, sum_by, take
from torchmap.protocols import Protocol
from torchmap.structures import Batch, DetectionOutcomes, MatchOutcomes, Outcomes, TargetOutcomes

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Matches:
    """The edges between the rows of a batch, and the lanes in which each is a match.

    `won` is `(E, matchings, words)`. One matching serves every cap, since a detection's outcome
    depends only on better ones. Best-overlap matching lacks that property and has one a cap.
    """

    edges: Edges
    won: Tensor
    required: Tensor  # (E,) the lanes in which the edge's target has to be found


def match_all(batch: Batch, view: View, options: Options) -> Outcomes:
    """The outcomes of every image in `batch`."""

    def outcomes_of(block: Batch) -> Outcomes:
        roles = assign_roles(block, view, options)
        return compact(block, view, roles, match(roles, options.rules), Lanes(options.rules))

    return Outcomes.concat(list(in_blocks(batch, outcomes_of)))


def in_blocks(batch: Batch, work: Callable[[Batch], _Result]) -> Iterator[_Result]:
    """`work` on consecutive blocks of images. A block with too many edges is halved."""
    blocks = image_blocks(batch.detections.counts, batch.device)[::-1]
    while blocks:
        images = blocks.pop()
        size = images.stop - images.start
        try:
            yield work(batch if size == len(batch) else batch.of_images(images))
        except TooManyEdges:
            if size == 1:
                raise LimitError(
                    f"In image {images.start}, more than {MAX_EDGES:,} pairs of a detection and a "
                    "target overlap, which is the limit. Use NMS, a lower cap or a higher IoU."
                ) from None
            middle = images.start + size // 2
            blocks += [slice(middle, images.stop), slice(images.start, middle)]


def match(roles: Roles, rules: Protocol) -> Matches:
    lanes = Lanes(rules)
    edges = _in_order(
        find_edges(roles.detections, roles.targets, roles.crowd, lanes.floor), roles, rules
    )
    detection = take(roles.detections.rows, edges.detection)
    target = take(roles.targets.rows, edges.target)
    required = take(lanes.of_ranges(roles.target_counted), target)
    cell = take(roles.detections.cell, edges.detection)
    # A reusable target refuses nobody, just as if each of its edges had a copy of its own.
    copy = indices(target).add_(roles.reusable.shape[0])
    seat = torch.where(take(roles.reusable, target), copy, target)

    by_score = rules.matching != "best-overlap"
    won = []
    for cap in [None] if by_score else rules.caps:
        for word in range(lanes.words):
            reached = lanes.reached_by(edges.overlap, word)
            if cap is not None:
                reached *= take(roles.rank, detection).long() < cap
            won.append(assign(Contest(cell, edges.detection, seat, reached, required), by_score))
    shape = (-1, (len(won) // lanes.words, lanes.words))
    return Matches(
        Edges(detection, target, edges.overlap), torch.stack(won, 1).unflatten(*shape), required
    )


def _in_order(edges: Edges, roles: Roles, rules: Protocol) -> Edges:
    """The edges in the order in which the matching rule offers them."""
    closest = descending(edges.overlap)
    if rules.matching == "coco":  # of equal overlaps, the last target
        backwards = argsort(edges.detection.flip(0), closest.flip(0))
        return edges.take(backwards.neg_().add_(backwards.shape[0] - 1))
    if rules.matching == "best-overlap":
        cell = take(roles.detections.cell, edges.detection)
        return edges.take(argsort(cell, closest, edges.detection))
    # VOC offers each detection its closest target and no other. A crowd is a last resort.
    keys = [closest]
    if roles.crowd is not None:
        keys.insert(0, take(roles.crowd, take(roles.targets.rows, edges.target)).long())
    order = argsort(edges.detection, *keys)
    return edges.take(take(order, nonzero(is_first(take(edges.detection, order)))))


def compact(batch: Batch, view: View, roles: Roles, matches: Matches, lanes: Lanes) -> Outcomes:
    """Forget who matched whom, and keep what each detection counts as."""
    found, truth = batch.detections, batch.targets
    taken = nonzero(matches.won.flatten(1).amax(1))
    detection, won = take(matches.edges.detection, taken), take(matches.won, taken)
    required = take(matches.required, taken)[:, None, None]
    liable = lanes.of_ranges(take(roles.counted, detection))[:, None, None]
    matched = flag(detection, len(found))
    rows = nonzero(matched)
    slot = take(matched.cumsum(0), detection).sub_(1)
    hit, excused = (
        sum_by(slot, bits, rows.shape[0]) for bits in (won & required, won & ~required & liable)
    )
    labels, target_labels = (
        torch.zeros_like(side.labels) if view.pooled else side.labels for side in (found, truth)
    )
    malformed = roles.detections.shapes.malformed
    return Outcomes(
        DetectionOutcomes(
            found.counts, labels, found.scores, roles.rank, roles.counted, matched, malformed
        ),
        MatchOutcomes(found.counts_of(rows), hit, excused),
        TargetOutcomes(truth.counts, target_labels, roles.target_counted),
    )
