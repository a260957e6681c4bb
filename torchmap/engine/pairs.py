"""Find the pairs of shapes that overlap, without looking at those that cannot."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from torchmap.arrays.backend import Array, argsort, concat, namespace, nonzero, repeat, take
from torchmap.arrays.primitives import expand_in_blocks, indices, locate, rows_in_blocks
from torchmap.errors import LimitError
from torchmap.geometry.shapes import BoundedShapes, Shapes

MAX_EDGES = 1 << 23  # held at once; matching them takes about 1.5 GB
_CROWDED = 8  # targets for each detection, beyond which sorting by x pays
_FEW_PAIRS = 1 << 12  # below which pruning costs more than it saves
_X_BITS = 20  # of a float32 x, kept for the search


class TooManyEdges(LimitError):
    """More than `MAX_EDGES` pairs overlap."""


class Edges(NamedTuple):
    """Pairs of a detection and a target, with their overlap."""

    detection: Array
    target: Array
    overlap: Array

    def take(self, rows: Array) -> Edges:
        return Edges(*(take(column, rows) for column in self))


class Searched(NamedTuple):
    """The `rows` of `shapes` that take part in a search, and the cell of each."""

    shapes: Shapes
    rows: Array
    cell: Array


class Points(NamedTuple):
    """Numbered points, sorted by cell and then by x, for searching."""

    number: Array
    key: Array
    y: Array

    @classmethod
    def at(cls, cell: Array, x: Array, y: Array) -> Points:
        column = _column(x)
        order = argsort(cell, column)
        return cls(order, take(_key(cell, column), order), take(y, order))

    def take(self, rows: Array) -> Points:
        return Points(*(take(column, rows) for column in self))

    def inside(self, cell: Array, windows: Array) -> Iterator[tuple[Array, Array]]:
        """Blocks of `(point, window)` that include each point in each window of its cell."""
        low, high = (_key(cell, _column(x)) for x in windows[::2])
        first, stop = locate(self.key, low, high)
        for block, window, row in expand_in_blocks(first, (stop - first).clip(0)):
            y = take(self.y, row)
            top, bottom = take(windows[1, block], window), take(windows[3, block], window)
            near = nonzero((top <= y) & (y <= bottom))
            yield take(self.number, take(row, near)), take(window, near) + block.start


def _column(x: Array) -> Array:
    """`x`, coarsened in a way that never reverses an order."""
    bits = (x + 0.0).view(namespace(x).int32)  # -0.0 + 0.0 is 0.0
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)) >> (32 - _X_BITS)  # negative floats run backwards


def _key(cell: Array, column: Array) -> Array:
    return (cell << _X_BITS) + column


def find_edges(detections: Searched, targets: Searched, crowd: Array | None, floor: float) -> Edges:
    """The pairs within a cell that overlap by `floor` or more, in ascending order of target.

    The edges number their ends by place in `rows`. `detections.cell` must be ascending, and
    `crowd` has a flag for each row of the targets' shapes.
    """
    blocks, total = [], 0
    for detection, target in _candidates(detections, targets, floor):
        rows, target_rows = take(detections.rows, detection), take(targets.rows, target)
        in_crowd = None if crowd is None else take(crowd, target_rows)
        overlap = detections.shapes.overlap(rows, targets.shapes, target_rows, in_crowd, floor)
        blocks.append(Edges(detection, target, overlap).take(nonzero(overlap >= floor)))
        total += len(blocks[-1].overlap)
        if total > MAX_EDGES:
            raise TooManyEdges
    return blocks[0] if len(blocks) == 1 else Edges(*map(concat, zip(*blocks)))


def _candidates(
    detections: Searched, targets: Searched, floor: float
) -> Iterator[tuple[Array, Array]]:
    shapes, target_shapes = detections.shapes, targets.shapes
    first, stop = locate(detections.cell, targets.cell, targets.cell)
    counts = stop - first
    total = int(counts.sum())
    blocks = rows_in_blocks(first, counts, total)  # some targets, and the detections of their cells
    bounded = isinstance(shapes, BoundedShapes) and isinstance(target_shapes, BoundedShapes)
    if floor == 0 or total < _FEW_PAIRS or not bounded:
        target = indices(counts)
        return ((rows, repeat(target[block], counts[block], len(rows))) for block, rows in blocks)
    assert isinstance(shapes, BoundedShapes) and isinstance(target_shapes, BoundedShapes)
    if total > _CROWDED * len(detections.rows):
        points = Points.at(detections.cell, *shapes.centres(detections.rows))
        return points.inside(targets.cell, target_shapes.windows(targets.rows, floor, shapes))
    if floor < 0.5:  # the windows would be wider than most images
        near, windows = (
            shapes.coarse_bounds(detections.rows),
            target_shapes.coarse_bounds(targets.rows),
        )
    else:
        near, windows = (
            shapes.centres(detections.rows),
            target_shapes.windows(targets.rows, floor, shapes),
        )
    return (_touching(near, windows, counts, *block) for block in blocks)


def _touching(
    near: Array, windows: Array, counts: Array, targets: slice, detection: Array
) -> tuple[Array, Array]:
    """The pairs in which the detection's point or rectangle touches the target's window."""
    counts, pairs = counts[targets], len(detection)
    near = take(near, detection, 1)  # (2 or 4, P)
    windows = repeat(windows[:, targets], counts, pairs)  # (4, P)
    on_axis = (near[:2] <= windows[2:]) & (windows[:2] <= near[-2:])
    touching = nonzero(on_axis[0] & on_axis[1])
    target = repeat(indices(counts) + targets.start, counts, pairs)
    return take(detection, touching), take(target, touching)
