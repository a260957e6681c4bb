"""The full arrays of pycocotools and torchmetrics, built only when they are asked for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, product
from typing import Any

import numpy as np

from torchmap.arrays.backend import (
    Array,
    argsort,
    cast,
    count_by,
    in_parallel,
    nonzero,
    take,
    to_numpy,
    to_tensor,
    zeros,
)
from torchmap.arrays.primitives import is_first, keep, lengths
from torchmap.engine.accumulate import Part, accumulate, parts_of, under_cap
from torchmap.engine.curves import Curves
from torchmap.engine.matching import in_blocks
from torchmap.engine.pairs import find_edges
from torchmap.engine.ranking import Ranking
from torchmap.engine.roles import View, assign_roles
from torchmap.options import Options
from torchmap.protocols import Protocol
from torchmap.results.summary import UNDEFINED
from torchmap.structures import Batch


class IouMatrices(dict[tuple[int, int], Any]):
    """`(detections, targets)` overlaps by `(image, label)`. A cell that lacks either gives `[]`."""

    def __missing__(self, key: tuple[int, int]) -> list[float]:
        return []


def curve_arrays(
    ranking: Ranking, rules: Protocol, ranges: int, with_scores: bool
) -> list[np.ndarray]:
    """`(T, R, K, A, caps)` on the CPU: the envelope at each recall, and perhaps the score there."""
    sizes = len(rules.iou_thresholds), len(rules.range_names), len(ranking.classes)
    # Each is written in the order in which curves hold their values.
    arrays = np.empty((1 + with_scores, len(rules.caps), *sizes, len(rules.recall_thresholds)))
    arrays[:, :, :, ranges:] = UNDEFINED

    def fill(task: tuple[Part, int]) -> None:
        (part, cap), first = task, 0
        admitted = under_cap(part.ranking, rules, cap)
        for curves in accumulate(admitted, rules, part.ranges, cap):
            blocks = arrays[:, cap, first : first + curves.thresholds, part.ranges, part.classes]
            columns = _at_recalls(curves, admitted, rules.recall_thresholds, with_scores)
            for block, values in zip(blocks, columns):
                block[:] = to_numpy(values)
            blocks[:, :, to_numpy(curves.targets) == 0] = UNDEFINED
            first += curves.thresholds

    tasks = list(product(parts_of(ranking, rules, ranges), range(len(rules.caps))))
    in_parallel(fill, tasks, ranking.outcomes.device, len(ranking.order))
    return [array.transpose(1, 4, 3, 2, 0) for array in arrays]


def _at_recalls(
    curves: Curves, ranking: Ranking, recalls: Sequence[float], with_scores: bool
) -> list[Array]:
    if not with_scores:
        return curves.at_recalls([curves.envelope], recalls)
    scores = ranking.outcomes.detections.scores
    at_points = take(cast(ranking.of_matches(scores), "float64"), curves.match)
    precision, at_recalls = curves.at_recalls([curves.envelope, at_points], recalls)
    # A recall of 0 is reached by the class's best detection, hit or not.
    best = zeros(scores, len(ranking.classes), "float64")
    seen = nonzero(lengths(ranking.starts))
    best[seen] = cast(take(scores, take(ranking.order, take(ranking.starts, seen))), "float64")
    at_recalls[..., : recalls.count(0)] = best[:, None]
    return [precision, at_recalls]


def iou_matrices(batch: Batch, view: View, options: Options) -> IouMatrices:
    """Every overlap in every cell, detections from the highest score down, as float32."""

    def matrices_of(block: Batch, images: slice) -> Iterator[tuple[tuple[int, int], Any]]:
        roles = assign_roles(block, view, options)
        detections = roles.detections
        edges = find_edges(detections, roles.targets, roles.crowd, 0)
        edges = edges.take(argsort(edges.detection))
        new_cell = is_first(take(detections.cell, edges.detection))
        first, cell = nonzero(new_cell), new_cell.cumsum(0) - 1
        row = take(detections.rows, take(edges.detection, first))
        image = take(block.detections.image_of_row(), row) + images.start
        label = take(view.labels_of(block.detections), row)
        heights = count_by(keep(cell, is_first(edges.detection)), len(first)).tolist()
        overlaps = np.split(to_numpy(cast(edges.overlap, "float32")), to_numpy(first)[1:])
        matrices = (to_tensor(flat.reshape(height, -1)) for flat, height in zip(overlaps, heights))
        return zip(zip(image.tolist(), label.tolist()), matrices)

    return IouMatrices(chain.from_iterable(in_blocks(batch, matrices_of)))
