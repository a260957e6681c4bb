"""The matching rules. Each is a module that orders edges, and a line in `MATCHING_RULES`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from torchmap.arrays.backend import Array, take
from torchmap.engine.pairs import Edges
from torchmap.engine.roles import Roles
from torchmap.engine.rules import best_overlap, coco, open_images, ultralytics, voc
from torchmap.protocols import Protocol


class MatchingRule(NamedTuple):
    """The matcher walks the edges in order, and takes each whose two ends are still free.

    Attributes:
        offer: The edges that may be taken, cell by cell, in that order.
        by_score: Whether detections take turns from the highest score down. One matching then
            serves every cap, since a detection's outcome depends only on better ones.
        strict: Whether an overlap has to exceed the threshold, and not just reach it.
    """

    offer: Callable[[Edges, Roles], Edges]
    by_score: bool = True
    strict: bool = False


MATCHING_RULES = {
    "coco": MatchingRule(coco.offer),
    "voc": MatchingRule(voc.offer),
    "best-overlap": MatchingRule(best_overlap.offer, by_score=False, strict=True),
    "ultralytics": MatchingRule(ultralytics.offer),
    "openimages": MatchingRule(open_images.offer),
}


def offered(edges: Edges, roles: Roles, rules: Protocol) -> tuple[Edges, Array]:
    """The edges in the order of the protocol's rule, and whether each leaves its target free."""
    edges = MATCHING_RULES[rules.matching].offer(edges, roles)
    absorbing = take(roles.reusable, take(roles.targets.rows, edges.target))
    if rules.crowd_is_target:
        return open_images.found_then_absorbing(edges, absorbing)
    return edges, absorbing
