"""Frozen tables of flat columns, grouped by image: the engine's inputs and its outcomes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from torchmap.primitives import count_by, expand, run_of_row, take, upload

ImageId = int | str | None

# What an optional column holds for rows that were given without it; 0 unless listed.
ABSENT = {"area": math.nan, "boxes": math.nan, "valid": True}


@dataclass(frozen=True)
class Rows:
    """Columns of equal length, image after image.

    `counts` holds the number of rows of each image. It stays on the host, so that no step has
    to wait for the device to learn a size.
    """

    counts: np.ndarray

    def columns(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def __len__(self) -> int:
        return next(iter(self.columns().values())).shape[0]

    @property
    def device(self) -> torch.device:
        return next(iter(self.columns().values())).device

    def starts(self) -> np.ndarray:
        """The first row of each image, then the number of rows."""
        return np.concatenate([[0], self.counts.cumsum()])

    def image_of_row(self) -> Tensor:
        return run_of_row(upload(self.starts(), self.device), len(self))

    def map(self, change: Callable[[Tensor], Tensor], counts: np.ndarray | None = None) -> Self:
        columns = {name: change(column) for name, column in self.columns().items()}
        return type(self)(self.counts if counts is None else counts, **columns)

    def counts_of(self, rows: Tensor) -> np.ndarray:
        """How many of the ascending `rows` fall in each image."""
        return torch.searchsorted(rows, upload(self.starts(), rows.device)).diff().cpu().numpy()

    def keep(self, rows: Tensor) -> Self:
        """Only the ascending `rows`."""
        return self.map(lambda column: take(column, rows), self.counts_of(rows))

    def of_images(self, images: np.ndarray | slice) -> Self:
        starts, counts = self.starts(), self.counts[images]
        if isinstance(images, slice):
            return self.map(lambda c: c[starts[images.start] : starts[images.stop]], counts)
        _, rows = expand(upload(starts[images], self.device), upload(counts, self.device))
        return self.map(lambda column: take(column, rows), counts)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        counts = np.concatenate([part.counts for part in parts])
        parts = [part for part in parts if part.counts.any()] or parts[:1]
        columns = {}
        for name in vars(parts[0]).keys() - {"counts"}:
            pieces = [getattr(part, name) for part in parts]
            given = [piece for piece in pieces if piece is not None]
            if given and len(given) < len(pieces):
                shape, fill = given[0].shape[1:], ABSENT.get(name, 0)
                given = [
                    given[0].new_full((len(part), *shape), fill) if piece is None else piece
                    for part, piece in zip(parts, pieces)
                ]
            if given:
                columns[name] = torch.cat(given)
        return cls(counts, **columns)


@dataclass(frozen=True)
class Tables:
    """Several `Rows` about the same images."""

    def tables(self) -> dict[str, Rows]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def __len__(self) -> int:
        return len(next(iter(self.tables().values())).counts)

    @property
    def device(self) -> torch.device:
        return next(iter(self.tables().values())).device

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, **{name: rows.map(change) for name, rows in self.tables().items()})

    def to(self, device: torch.device | str) -> Self:
        return self.map(lambda column: column.to(device))

    def of_images(self, images: np.ndarray | slice) -> Self:
        return replace(self, **{k: rows.of_images(images) for k, rows in self.tables().items()})

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        tables = parts[0].tables().items()
        return cls(**{k: rows.concat([getattr(part, k) for part in parts]) for k, rows in tables})


@dataclass(frozen=True)
class Objects(Rows):
    """What detections and targets have in common."""

    labels: Tensor  # (N,)
    boxes: Tensor | None = None  # (N, 4, 5 or 8): see `geometry.format_of`
    keypoints: Tensor | None = None  # (N, K, 3)
    mask_pixels: Tensor | None = None  # (N,)
    area: Tensor | None = None  # (N,), replaces the shape's own area where it is not NaN
    valid: Tensor | None = None  # (N,), false for the padding of a padded batch


@dataclass(frozen=True, kw_only=True)
class Detections(Objects):
    scores: Tensor


@dataclass(frozen=True)
class Targets(Objects):
    iscrowd: Tensor | None = None
    difficult: Tensor | None = None
    ignore: Tensor | None = None
    mask_checksum: Tensor | None = None  # tells a mask from another of the same area

    def flagged(self, flags: Sequence[str]) -> Tensor:
        """Whether each target has any of the named flags."""
        result = torch.zeros_like(self.labels, dtype=torch.bool)
        for column in (getattr(self, name) for name in flags):
            if column is not None:
                result |= column
        return result


@dataclass(frozen=True)
class ClassList(Rows):
    """Classes that LVIS lists for each image."""

    labels: Tensor


@dataclass(frozen=True)
class MaskOverlaps(Rows):
    """The pairs of masks that share pixels, in ascending order, numbered within their image."""

    detection: Tensor
    target: Tensor
    pixels: Tensor

    def rows_in(self, detections: Rows, targets: Rows) -> tuple[Tensor, Tensor]:
        """The row of each pair's detection, and that of its target."""
        image = self.image_of_row()
        first = [take(upload(side.starts(), self.device), image) for side in (detections, targets)]
        return first[0] + self.detection, first[1] + self.target

    @classmethod
    def between(
        cls, detections: Rows, targets: Rows, detection: Tensor, target: Tensor, pixels: Tensor
    ) -> MaskOverlaps:
        """The inverse of `rows_in`."""
        image = take(detections.image_of_row(), detection)
        first = [take(upload(side.starts(), image.device), image) for side in (detections, targets)]
        counts = count_by(image, len(detections.counts)).cpu().numpy()
        return cls(counts, (detection - first[0]).int(), (target - first[1]).int(), pixels)


@dataclass(frozen=True)
class Batch(Tables):
    """Any number of images, ready for the engine."""

    detections: Detections
    targets: Targets
    negative: ClassList | None = None
    not_exhaustive: ClassList | None = None
    mask_overlaps: MaskOverlaps | None = None


@dataclass(frozen=True)
class DetectionOutcomes(Rows):
    labels: Tensor
    scores: Tensor
    rank: Tensor  # its place by score among the detections that share its cap
    counted: Tensor  # a bit for each size range in which it is a false positive unless matched
    matched: Tensor  # whether it has a row in `Outcomes.matches`
    malformed: Tensor


@dataclass(frozen=True)
class MatchOutcomes(Rows):
    """`(M, matchings, words)` bits, laid out by `Lanes`, for each matched detection in turn."""

    hit: Tensor  # it is a true positive
    excused: Tensor  # it would be a false positive, but for an ignored target


@dataclass(frozen=True)
class TargetOutcomes(Rows):
    labels: Tensor
    counted: Tensor  # a bit for each size range in which it has to be found


@dataclass(frozen=True)
class Outcomes(Tables):
    """All that curves need to know of matched images, and all that travels between ranks."""

    detections: DetectionOutcomes
    matches: MatchOutcomes
    targets: TargetOutcomes
