"""Masks as runs of foreground pixels: one form for dense tensors and for COCO's RLE."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from torchmap.backend import (
    Array,
    add_at,
    block_size,
    concat,
    namespace,
    nonzero,
    search,
    take,
    to_engine,
    zeros,
)
from torchmap.primitives import argsort, expand, expand_in_blocks, locate, offsets, sum_by

PIXEL_BITS = 36  # a mask has fewer than 2^36 pixels, which leaves room for a cell above them


class Runs(NamedTuple):
    """The half-open ranges of flat pixel numbers that each mask covers."""

    mask: Array
    start: Array
    stop: Array

    def areas(self, masks: int) -> Array:
        return sum_by(self.mask, self.stop - self.start, masks)

    def checksums(self, masks: int) -> Array:
        return sum_by(self.mask, self.stop**3 - self.start**3, masks)

    def take(self, rows: Array) -> Runs:
        return Runs(*(take(column, rows) for column in self))

    @classmethod
    def concat(cls, parts: Sequence[Runs]) -> Runs:
        return parts[0] if len(parts) == 1 else cls(*map(concat, zip(*parts)))


def dense_runs(masks: Tensor) -> Runs:
    """The runs of `(N, H, W)` masks with at least one pixel, row by row.

    Foreground is any integer but 0, or a probability above 0.5.
    """
    count, pixels = masks.shape[0], masks.shape[1] * masks.shape[2]
    step = max(1, 8 * block_size(masks.device) // pixels)
    changes = zeros(to_engine(masks[:0].bool()), (min(step, count), pixels + 1), "bool")
    edges = []
    for first in range(0, count, step):
        block = _foreground(masks[first : first + step]).reshape(-1, pixels)
        change = changes[: len(block)]
        namespace(block).not_equal(block[:, 1:], block[:, :-1], out=change[:, 1:-1])
        change[:, 0], change[:, -1] = block[:, 0], block[:, -1]
        edges.append(nonzero(change) + first * (pixels + 1))
    start, stop = concat(edges).reshape(-1, 2).T
    mask = start // (pixels + 1)
    origin = mask * (pixels + 1)
    return Runs(mask, start - origin, stop - origin)


def _foreground(masks: Tensor) -> Array:
    if masks.is_floating_point():
        return to_engine(masks.float()) > 0.5
    values = to_engine(masks)
    return values if values.dtype == namespace(values).bool else values != 0


def shared_pixels(
    detections: Runs, detection_cell: Array, targets: Runs, target_cell: Array
) -> tuple[Array, Array, Array]:
    """`(detection, target, pixels)` for the masks of one cell that share pixels, in order.

    Two runs overlap when one starts inside the other. With both sides sorted by start, those
    are two range searches, so the work follows the runs that really overlap.
    """
    # A table with a slot for each detection and each target of its cell.
    by_cell = argsort(target_cell)
    ordered_cell = take(target_cell, by_cell)
    first_target, stop_target = locate(ordered_cell, detection_cell, detection_cell)
    partners = stop_target - first_target
    detection, place = expand(first_target, partners)
    table = zeros(place, len(place))

    # The place of a cell's first target numbers the cell, in few enough bits to go above pixels.
    detections = detections.take(nonzero(take(partners > 0, detections.mask)))
    ours = _laid_out(detections, first_target, offsets(partners)[:-1] - first_target)
    theirs = _laid_out(targets, search(ordered_cell, target_cell), argsort(by_cell))
    for outer, inner, side in ((ours, theirs, "left"), (theirs, ours, "right")):
        first = search(inner.start, outer.start, side)
        counts = (search(inner.start, outer.stop) - first).clip(0)
        for block, run, inside in expand_in_blocks(first, counts):
            slot, start, stop = inner.take(inside)
            length = namespace(stop).minimum(stop, take(outer.stop[block], run)) - start
            add_at(table, slot + take(outer.mask[block], run), length)
    pairs = nonzero(table)
    return take(detection, pairs), take(by_cell, take(place, pairs)), take(table, pairs)


def _laid_out(runs: Runs, cell: Array, slot: Array) -> Runs:
    """Runs on one line, cell after cell and sorted, with each mask renamed to its `slot`."""
    cell = take(cell, runs.mask)
    shift = cell << PIXEL_BITS
    moved = Runs(take(slot, runs.mask), runs.start + shift, runs.stop + shift)
    return moved.take(argsort(cell, runs.start))
