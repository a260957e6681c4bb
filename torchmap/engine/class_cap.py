"""Hold each class to its highest scores in the whole data set, as LVIS's fixed AP does.

A detection's outcome depends only on better ones of its class. So the cap can wait until all images
are matched and in their final order, and is then the same on any number of ranks.
"""

from __future__ import annotations

from dataclasses import replace

from torchmap.arrays.backend import Array, fill_at, namespace, nonzero, take, zeros
from torchmap.arrays.primitives import keep, lengths, rows_in_blocks
from torchmap.engine.roles import NO_CAP
from torchmap.structures import Outcomes


def capped(outcomes: Outcomes, order: Array, starts: Array, cap: int) -> Outcomes:
    """The outcomes in which the detections beyond the cap are neither matched nor false.

    `order` has the rows class by class from the highest score down; each class begins at `starts`.
    """
    detections, cap = outcomes.detections, min(cap, len(order))
    is_kept = ~zeros(order, len(order), "bool")
    for _, beyond in rows_in_blocks(starts[:-1] + cap, (lengths(starts) - cap).clip(0)):
        fill_at(is_kept, take(order, beyond), False)
    pairs = outcomes.pairs
    if pairs is not None:
        pairs = pairs.keep(nonzero(take(is_kept, pairs.rows_in(detections, outcomes.targets)[0])))
    return Outcomes(
        replace(
            detections,
            rank=namespace(order).where(is_kept, detections.rank, NO_CAP),
            counted=detections.counted * is_kept,
            matched=detections.matched & is_kept,
        ),
        outcomes.matches.keep(nonzero(keep(is_kept, detections.matched))),
        outcomes.targets,
        pairs,
    )
