"""Who matched whom at one threshold, which the compact outcomes no longer say."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from torchmap.analysis.verdicts import Verdicts, confident, options_at, read_verdicts
from torchmap.backend import beside, take, to_numpy
from torchmap.engine.matching import compact, in_blocks, match
from torchmap.engine.pairs import Edges, Side, find_edges
from torchmap.engine.roles import Roles, assign_roles
from torchmap.evaluation import Evaluation
from torchmap.primitives import flag, keep
from torchmap.structures import Batch, Outcomes

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Pairing:
    """The engine's matching of a block of images. Columns are NumPy, by row of the block."""

    block: Batch
    roles: Roles
    outcomes: Outcomes
    verdicts: Verdicts
    required: np.ndarray  # whether each target has to be found
    finder: np.ndarray  # each true positive's row
    found: np.ndarray  # and its target's

    @property
    def labels(self) -> tuple[np.ndarray, np.ndarray]:
        return to_numpy(self.block.detections.labels), to_numpy(self.block.targets.labels)

    def missed(self, confidence: float | None = None) -> np.ndarray:
        """Whether each target is required, and not found by a score of `confidence` or more."""
        found = keep(self.found, confident(self.verdicts.scores[self.finder], confidence))
        return self.required & ~flag(found, len(self.required))

    def edges_across_classes(
        self, detections: np.ndarray, targets: np.ndarray, floor: float
    ) -> Edges:
        """The overlaps of `floor` or more between the flagged rows of each image."""
        shapes = self.roles.detections.shapes, self.roles.targets.shapes
        tables, sides = (self.block.detections, self.block.targets), []
        for own, table, flags in zip(shapes, tables, (detections, targets)):
            rows = beside(own.area, np.flatnonzero(flags & ~to_numpy(own.malformed)))
            sides.append(Side(own, rows, take(table.image_of_row(), rows)))
        detection, target, overlap = find_edges(sides[0], sides[1], None, floor)
        return Edges(
            *map(to_numpy, (take(sides[0].rows, detection), take(sides[1].rows, target), overlap))
        )


def for_each_block(
    result: Evaluation, iou: float, work: Callable[[Pairing], _Result]
) -> list[_Result]:
    """`work` on the pairing of each block of the result's images, in order."""
    options, view = options_at(result, [iou]), result.view

    def pair(block: Batch) -> _Result:
        roles = assign_roles(block, view, options)
        matches = match(roles, options.rules)
        outcomes = compact(block, view, roles, matches, options.rules)
        hits = (matches.won[0][0] & matches.required) != 0
        finder, found = (to_numpy(keep(end, hits)) for end in matches.edges[:2])
        verdicts, required = (
            read_verdicts(outcomes, options.rules, iou),
            to_numpy(roles.target_counted != 0),
        )
        return work(Pairing(block, roles, outcomes, verdicts, required, finder, found))

    return in_blocks(result.inputs, pair)
