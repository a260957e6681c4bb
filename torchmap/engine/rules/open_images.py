"""Open Images: as VOC, and a detection that is left over tries the group that holds most of it."""

from __future__ import annotations

from torchmap.arrays.backend import Array, argsort, concat, nonzero, sort, take
from torchmap.arrays.primitives import descending, indices, is_first, keep
from torchmap.engine.pairs import Edges
from torchmap.engine.roles import Roles


def offer(edges: Edges, roles: Roles) -> Edges:
    turn = 2 * edges.detection
    if roles.crowd is not None:
        turn += take(roles.crowd, take(roles.targets.rows, edges.target))
    order = argsort(turn, descending(edges.overlap))
    return edges.take(keep(order, is_first(take(turn, order))))


def found_then_absorbing(edges: Edges, to_group: Array) -> tuple[Edges, Array]:
    """Offer each edge to a group twice: to find it, and then to be absorbed by it."""
    rows = sort(concat([indices(to_group), nonzero(to_group)]))
    return edges.take(rows), ~is_first(rows)
