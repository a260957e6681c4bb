"""Every (size range, IoU threshold) is a lane: one bit of an int64, all matched at once."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from torchmap.arrays.backend import Array, beside, cast, namespace, offsets, take
from torchmap.arrays.primitives import bit_of
from torchmap.engine.rules import MATCHING_RULES
from torchmap.protocols import Protocol

HIGHEST_THRESHOLD = 1 - 1e-10  # pycocotools' stand-in for 1, which rounding may not reach


class Lanes:
    """The layout of the bits.

    A word holds a field of `width` thresholds for each size range. More thresholds than fit
    one word continue in the next.
    """

    def __init__(self, rules: Protocol) -> None:
        self.strict = MATCHING_RULES[rules.matching].strict
        self.thresholds = np.minimum(rules.iou_thresholds, HIGHEST_THRESHOLD)
        self.floor = float(self.thresholds.min())
        self.ranges = len(rules.range_names)
        self.width = min(len(self.thresholds), 63 // self.ranges)
        self.words = -(-len(self.thresholds) // self.width)
        self.field_type = "int16" if self.width < 16 else "int64"
        self._field_starts = np.arange(self.ranges) * self.width

    def thresholds_in(self, word: int) -> np.ndarray:
        return self.thresholds[word * self.width : (word + 1) * self.width]

    def reached_by(self, overlap: Array, word: int) -> Array:
        """The lanes whose threshold each overlap reaches."""
        thresholds = self.thresholds_in(word)
        order = thresholds.argsort()
        lanes = offsets(1 << order) * (1 << self._field_starts).sum()
        steps = beside(overlap, thresholds[order, None])
        reached = overlap > steps if self.strict else overlap >= steps
        level = reached.view(namespace(overlap).int8).sum(0, dtype=namespace(overlap).int8)
        return take(beside(overlap, lanes), cast(level, "int64"))

    def of_ranges(self, ranges: Array) -> Array:
        """All the lanes of the size ranges whose bits are set."""
        fields = beside(ranges, ((1 << self.width) - 1) << self._field_starts[:, None])
        return (bit_of(ranges, slice(0, self.ranges)) * fields).sum(0)

    def fields(self, lanes: Array, ranges: slice) -> Array:
        """`(ranges, N)` threshold bits."""
        starts = beside(lanes, self._field_starts[ranges, None])
        return cast((lanes >> starts) & ((1 << self.width) - 1), self.field_type)


lanes_of = lru_cache(maxsize=16)(Lanes)
