"""Every (size range, IoU threshold) is a lane: one bit of an int64, all matched at once."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from torchmap.primitives import take, unpack_bits, upload
from torchmap.protocols import Protocol

_HIGHEST_THRESHOLD = 1 - 1e-10  # pycocotools' stand-in for 1, which rounding may not reach


class Lanes:
    """The layout of the bits.

    A word holds a field of `width` thresholds for each size range. More thresholds than fit
    one word continue in the next.
    """

    def __init__(self, rules: Protocol) -> None:
        self.strict = rules.matching == "best-overlap"
        self.thresholds = np.minimum(rules.iou_thresholds, _HIGHEST_THRESHOLD)
        self.floor = float(self.thresholds.min())
        self.ranges = len(rules.range_names)
        self.width = min(len(self.thresholds), 63 // self.ranges)
        self.words = -(-len(self.thresholds) // self.width)
        self._field_starts = np.arange(self.ranges) * self.width

    def thresholds_in(self, word: int) -> np.ndarray:
        return self.thresholds[word * self.width : (word + 1) * self.width]

    def reached_by(self, overlap: Tensor, word: int) -> Tensor:
        """The lanes whose threshold each overlap reaches."""
        thresholds = self.thresholds_in(word)
        order = thresholds.argsort()
        lanes = np.concatenate([[0], (1 << order).cumsum()]) * (1 << self._field_starts).sum()
        steps = upload(thresholds[order], overlap.device)
        level = torch.bucketize(overlap, steps, right=not self.strict)
        return take(upload(lanes, overlap.device), level)

    def of_ranges(self, ranges: Tensor) -> Tensor:
        """All the lanes of the size ranges whose bits are set."""
        fields = upload(((1 << self.width) - 1) << self._field_starts, ranges.device)
        return (unpack_bits(ranges, self.ranges) * fields[:, None]).sum(0)

    def fields(self, lanes: Tensor, ranges: int) -> Tensor:
        """`(ranges, N)` threshold bits, for the first size ranges."""
        starts = upload(self._field_starts[:ranges], lanes.device)
        return (lanes >> starts[:, None]).bitwise_and_((1 << self.width) - 1)

    def read(self, words: Tensor, threshold: int) -> Tensor:
        """From `(N, words)` lanes, the one for this threshold and all sizes."""
        word, bit = divmod(threshold, self.width)
        return (words[:, word] & (1 << bit)).bool()
