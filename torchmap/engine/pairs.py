"""Find the pairs of shapes that overlap, without looking at those that cannot."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torchmap.errors import LimitError
from torchmap.geometry.shapes import BoundedShapes, Shapes, Windows
from torchmap.primitives import (
    argsort,
    ascending,
    expand_in_blocks,
    indices,
    locate,
    nonzero,
    take,
)

MAX_EDGES = 1 << 23  # held at once; matching them takes about 1.5 GB
_X_BITS = 20  # of a float32 x, kept for the search


class TooManyEdges(LimitError):
    """More than `MAX_EDGES` pairs overlap."""


class Edges(NamedTuple):
    """Pairs of a detection and a target, with their overlap."""

    detection: Tensor
    target: Tensor
    overlap: Tensor

    def take(self, rows: Tensor) -> Edges:
        return Edges(*(take(column, rows) for column in self))


class Side(NamedTuple):
    """The `rows` of `shapes` that take part in a search, and the cell of each."""

    shapes: Shapes
    rows: Tensor
    cell: Tensor


class Points(NamedTuple):
    """Numbered points, sorted by cell and then by x, for searching."""

    number: Tensor
    key: Tensor
    y: Tensor

    @classmethod
    def at(cls, cell: Tensor, x: Tensor, y: Tensor) -> Points:
        column = _column(x)
        order = argsort(cell, column)
        return cls(order, take(_key(cell, column), order), take(y, order))

    def take(self, rows: Tensor) -> Points:
        return Points(*(take(column, rows) for column in self))

    def inside(self, cell: Tensor, windows: Windows) -> Iterator[tuple[Tensor, Tensor]]:
        """Blocks of `(point, window)` that include each point in each window of its cell."""
        low, high = (_key(cell, _column(x)) for x in (windows.left, windows.right))
        first, stop = locate(self.key, low, high)
        for block, window, row in expand_in_blocks(first, (stop - first).clamp_(min=0)):
            y = take(self.y, row)
            above = take(windows.top[block], window) <= y
            near = nonzero(above.logical_and_(y <= take(windows.bottom[block], window)))
            yield take(self.number, take(row, near)), take(window, near).add_(block.start)


def _column(x: Tensor) -> Tensor:
    """`x`, coarsened in a way that never reverses an order."""
    return ascending(x) >> (32 - _X_BITS)


def _key(cell: Tensor, column: Tensor) -> Tensor:
    return column.long().add_(cell, alpha=1 << _X_BITS)


def find_edges(detections: Side, targets: Side, crowd: Tensor | None, floor: float) -> Edges:
    """The pairs within a cell that overlap by `floor` or more, in ascending order of target.

    The edges number their ends by place in `rows`. `detections.cell` must be ascending, and
    `crowd` has a flag for each row of the targets' shapes.
    """
    found, total = [], 0
    for detection, target in _candidates(detections, targets, floor):
        rows, target_rows = take(detections.rows, detection), take(targets.rows, target)
        in_crowd = None if crowd is None else take(crowd, target_rows)
        overlap = detections.shapes.overlap(rows, targets.shapes, target_rows, in_crowd, floor)
        found.append(Edges(detection, target, overlap).take(nonzero(overlap >= floor)))
        total += found[-1].overlap.shape[0]
        if total > MAX_EDGES:
            raise TooManyEdges
    return found[0] if len(found) == 1 else Edges(*map(torch.cat, zip(*found)))


def _candidates(detections: Side, targets: Side, floor: float) -> Iterator[tuple[Tensor, Tensor]]:
    ours, theirs = detections.shapes, targets.shapes
    if floor > 0 and isinstance(ours, BoundedShapes) and isinstance(theirs, BoundedShapes):
        points = Points.at(detections.cell, *ours.centres(detections.rows))
        yield from points.inside(targets.cell, theirs.windows(targets.rows, floor, ours))
    else:
        first, stop = locate(detections.cell, targets.cell, targets.cell)
        for block, target, detection in expand_in_blocks(first, stop - first):
            yield detection, target.add_(block.start)


def whole(shapes: Shapes, cell: Tensor) -> Side:
    """Every row of `shapes`."""
    return Side(shapes, indices(cell), cell)
