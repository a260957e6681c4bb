"""Who matched whom at one threshold, and how the rest overlap, a block of images at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from torchmap.analysis.positives import Positives, confident, having, lane_of, read_positives
from torchmap.arrays.backend import beside, take, to_numpy
from torchmap.arrays.primitives import flag, keep
from torchmap.engine.matching import in_blocks
from torchmap.engine.pairs import Edges, Searched, find_edges
from torchmap.geometry import shapes_of
from torchmap.geometry.shapes import Shapes
from torchmap.results.evaluation import Evaluation
from torchmap.structures import Batch


@dataclass(frozen=True)
class Pairing:
    """The engine's matches in a block of images. Columns are NumPy, by row of the block."""

    block: Batch
    first_image: int
    shapes: list[Shapes]  # the detections' and the targets'
    positives: Positives
    predicted: np.ndarray  # each detection's place among the result's classes
    actual: np.ndarray  # each target's
    required: np.ndarray  # whether each target has to be found
    true_row: np.ndarray  # each true positive's row
    its_target: np.ndarray

    def missed(self, confidence: float | None = None) -> np.ndarray:
        """Whether each target is required, and not found by a score of `confidence` or more."""
        found = keep(self.its_target, confident(self.positives.scores[self.true_row], confidence))
        return self.required & ~flag(found, len(self.required))

    def edges_across_classes(
        self, detections: np.ndarray, targets: np.ndarray, floor: float
    ) -> Edges:
        """The overlaps of `floor` or more between the flagged rows of each image."""
        tables, sides = (self.block.detections, self.block.targets), []
        for shapes, table, flags in zip(self.shapes, tables, (detections, targets)):
            rows = beside(shapes.area, np.flatnonzero(flags & ~to_numpy(shapes.malformed)))
            sides.append(Searched(shapes, rows, take(table.image_of_row(), rows)))
        detection, target, overlap = find_edges(sides[0], sides[1], None, floor)
        columns = take(sides[0].rows, detection), take(sides[1].rows, target), overlap
        return Edges(*map(to_numpy, columns))


def for_each_block[Result](
    result: Evaluation, iou: float, work: Callable[[Pairing], Result]
) -> list[Result]:
    """`work` on the pairing of each block of the result's images, in order."""
    inputs, result = result.inputs, having(result, [iou])
    ranking, (word, bit) = result.ranking, lane_of(result.rules, iou)
    starts = inputs.detections.starts(), inputs.targets.starts()

    def pair(block: Batch, images: slice) -> Result:
        outcomes = ranking.outcomes.of_images(images)
        assert outcomes.pairs is not None  # they are gathered with the inputs
        sides = block.detections, block.targets
        in_lane = outcomes.pairs.value[:, word] & (1 << bit)
        true_row, its_target = (
            to_numpy(keep(rows, in_lane)) for rows in outcomes.pairs.rows_in(*sides)
        )
        shapes = [shapes_of(side, block, result.view.iou_type, result.options) for side in sides]
        predicted, actual = (
            to_numpy(classes[first[images.start] : first[images.stop]])
            for classes, first in zip((ranking.class_of_row, ranking.target_class), starts)
        )
        positives = read_positives(outcomes, result.rules, iou)
        required = to_numpy((outcomes.targets.counted & 1) != 0)
        return work(
            Pairing(
                block,
                images.start,
                shapes,
                positives,
                predicted,
                actual,
                required,
                true_row,
                its_target,
            )
        )

    return in_blocks(inputs, pair)
