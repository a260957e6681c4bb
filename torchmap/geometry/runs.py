"""Masks as runs of foreground pixels: one form for dense tensors and for COCO's RLE."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchmap.primitives import (
    argsort,
    block_size,
    expand,
    expand_in_blocks,
    locate,
    nonzero,
    offsets,
    sum_by,
    take,
)

PIXEL_BITS = 36  # a mask has fewer than 2^36 pixels, which leaves room for a cell above them


class Runs(NamedTuple):
    """The half-open ranges of flat pixel numbers that each mask covers."""

    mask: Tensor
    start: Tensor
    stop: Tensor

    def areas(self, masks: int) -> Tensor:
        return sum_by(self.mask, self.stop - self.start, masks)

    def take(self, rows: Tensor) -> Runs:
        return Runs(*(take(column, rows) for column in self))

    @classmethod
    def concat(cls, parts: Sequence[Runs]) -> Runs:
        return parts[0] if len(parts) == 1 else cls(*map(torch.cat, zip(*parts)))


def dense_runs(masks: Tensor) -> Runs:
    """The runs of `(N, H, W)` masks, row by row.

    Foreground is any integer but 0, or a probability above 0.5.
    """
    pixels = masks.shape[1] * masks.shape[2]
    step = max(1, 16 * block_size(masks.device) // (pixels + 1))
    changes = masks.new_empty((min(step, masks.shape[0]), pixels + 1), dtype=torch.uint8)
    edges = [masks.new_empty(0, dtype=torch.int64)]
    for first in range(0, masks.shape[0] if pixels else 0, step):
        block = masks[first : first + step]
        block = (block > 0.5 if block.is_floating_point() else block.bool()).flatten(1)
        block, change = block.view(torch.uint8), changes[: block.shape[0]]
        torch.bitwise_xor(block[:, 1:], block[:, :-1], out=change[:, 1:-1])
        change[:, 0], change[:, -1] = block[:, 0], block[:, -1]
        edges.append(nonzero(change.view(torch.bool)).add_(first * (pixels + 1)))
    start, stop = torch.cat(edges).view(-1, 2).unbind(1)
    mask = start // (pixels + 1)
    origin = mask * (pixels + 1)
    return Runs(mask, start - origin, stop - origin)


def shared_pixels(
    detections: Runs, detection_cell: Tensor, targets: Runs, target_cell: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """`(detection, target, pixels)` for the masks of one cell that share pixels, in order.

    Two runs overlap when one starts inside the other. With both sides sorted by start, those
    are two range searches, so the work follows the runs that really overlap.
    """
    # A table with a slot for each detection and each target of its cell.
    by_cell = argsort(target_cell)
    first_target, stop_target = locate(take(target_cell, by_cell), detection_cell, detection_cell)
    partners = stop_target - first_target
    row_start = offsets(partners)[:-1] - first_target
    detection, place = expand(first_target, partners)
    table = torch.zeros_like(detection)

    # The place of a cell's first target numbers the cell, in few enough bits to go above pixels.
    ordered_cell = take(target_cell, by_cell)
    target_origin = torch.searchsorted(ordered_cell, target_cell) << PIXEL_BITS
    detections = detections.take(nonzero(take(partners.bool(), detections.mask)))
    ours = _laid_out(detections, first_target << PIXEL_BITS, row_start)
    theirs = _laid_out(targets, target_origin, argsort(by_cell))
    for outer, inner, strictly in ((ours, theirs, False), (theirs, ours, True)):
        first = torch.searchsorted(inner.start, outer.start, right=strictly)
        counts = torch.searchsorted(inner.start, outer.stop).sub_(first).clamp_(min=0)
        for block, run, inside in expand_in_blocks(first, counts):
            slot, start, stop = inner.take(inside)
            length = torch.minimum(stop, take(outer.stop[block], run)).sub_(start)
            table.index_add_(0, slot.add_(take(outer.mask[block], run)), length)
    pairs = nonzero(table)
    return take(detection, pairs), take(by_cell, take(place, pairs)), take(table, pairs)


def _laid_out(runs: Runs, origin: Tensor, slot: Tensor) -> Runs:
    """Runs moved to their mask's `origin` and sorted, with each mask renamed to its `slot`."""
    shift = take(origin, runs.mask)
    moved = Runs(take(slot, runs.mask), runs.start + shift, runs.stop + shift)
    return moved.take(argsort(shift >> PIXEL_BITS, runs.start))
