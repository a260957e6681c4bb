"""Find the targets that have the same image, class and shape."""

from __future__ import annotations

from torchmap.arrays.backend import Array, argsort, cast, nonzero, offsets, take
from torchmap.arrays.primitives import descending, is_first, unsort
from torchmap.engine.cells import number_cells
from torchmap.structures import Targets


def first_equal(targets: Targets, *precedence: Array) -> Array:
    """For each target, the row of the first that equals it: by `precedence`, then by row."""
    (cell,) = number_cells([targets.image_of_row()], [targets.labels])
    columns = [targets.mask_pixels, targets.mask_checksum]
    for shapes in (targets.boxes, targets.keypoints):
        if shapes is not None and len(shapes):
            columns += list(shapes.reshape(len(shapes), -1).T)
    keys = [cell, *(descending(cast(c, "float64")) for c in columns if c is not None)]
    order = argsort(*keys, *precedence)
    starts = is_first(take(cell, order))  # of each run of equal rows
    for key in keys[1:]:
        starts |= is_first(take(key, order))
    return unsort(take(take(order, nonzero(starts)), offsets(starts)[1:] - 1), order)
