"""Frozen tables of flat columns, grouped by image: the engine's inputs and its outcomes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, starmap
from operator import itemgetter
from typing import Self

import numpy as np

from torchmap.arrays.backend import (
    Array,
    Device,
    arange,
    beside,
    cast,
    concat,
    device_of,
    moved,
    namespace,
    offsets,
    repeat,
    search,
    take,
    to_engine,
    to_host,
    to_numpy,
    to_tensor,
    uses_numpy,
    zeros,
)
from torchmap.arrays.primitives import expand, lengths

ImageId = int | str | None

# The tables of a `Batch` that list classes for each image, with the key of a target for each
CLASS_LISTS = {
    "negative": "neg_category_ids",
    "not_exhaustive": "not_exhaustive_category_ids",
    "positive": "pos_category_ids",
}

# What an optional column holds for rows that were given without it; 0 unless listed.
ABSENT = {"area": math.nan, "boxes": math.nan, "valid": True}


@dataclass(frozen=True)
class Rows:
    """Columns of equal length, image after image. The state holds tensors; see `backend`.

    `counts` holds the number of rows of each image. It stays on the host, so that no step has
    to wait for the device to learn a size.
    """

    counts: np.ndarray

    def columns(self) -> dict[str, Array]:
        return {
            k: column for k, column in vars(self).items() if column is not None and k != "counts"
        }

    @property
    def first_column(self) -> Array:
        return getattr(self, self.__match_args__[1])  # type: ignore[misc]

    def __len__(self) -> int:
        return self.first_column.shape[0]

    def starts(self) -> np.ndarray:
        """The first row of each image, then the number of rows."""
        return offsets(self.counts)

    def image_of_row(self) -> Array:
        like = self.first_column
        return repeat(arange(like, len(self.counts)), beside(like, self.counts), len(self))

    def first_row_of(self, images: Array) -> Array:
        return take(beside(images, self.starts()), images)

    def map(self, change: Callable[[Array], Array], counts: np.ndarray | None = None) -> Self:
        columns = {name: change(column) for name, column in self.columns().items()}
        return type(self)(self.counts if counts is None else counts, **columns)

    def counts_of(self, rows: Array) -> np.ndarray:
        """How many of `rows`, which come image after image, fall in each."""
        return lengths(to_numpy(search(rows, beside(rows, self.starts()))))

    def keep(self, rows: Array) -> Self:
        """Only the ascending `rows`, which may repeat."""
        return self.map(lambda column: take(column, rows), self.counts_of(rows))

    def of_images(self, images: np.ndarray | slice, starts: np.ndarray | None = None) -> Self:
        """Given the `starts`, the time follows only the number of rows that are taken."""
        starts, counts = self.starts() if starts is None else starts, self.counts[images]
        if isinstance(images, slice):
            return self.map(lambda c: c[starts[images.start] : starts[images.stop]], counts)
        _, rows = expand(*(beside(self.first_column, c) for c in (starts[images], counts)))
        return self.map(lambda column: take(column, rows), counts)

    def by_image(self) -> Iterator[Self]:
        for image, rows in enumerate(starmap(slice, pairwise(self.starts().tolist()))):
            yield self.map(itemgetter(rows), self.counts[image : image + 1])

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        counts, *columns = zip(*(vars(part).values() for part in parts))
        joined = {}
        for name, pieces in zip(list(vars(parts[0]))[1:], columns):
            given = [piece for piece in pieces if piece is not None]
            if 0 < len(given) < len(pieces):
                given = [
                    _absent(name, given[0], len(part)) if piece is None else piece
                    for part, piece in zip(parts, pieces)
                ]
            joined[name] = concat(given) if given else None
        return cls(np.concatenate(counts), **joined)


def _absent(name: str, like: Array, rows: int) -> Array:
    shape, value = (rows, *like.shape[1:]), ABSENT.get(name, 0)
    return namespace(like).full(shape, value, dtype=like.dtype, device=like.device)


@dataclass(frozen=True)
class Tables:
    """Several `Rows` about the same images."""

    def tables(self) -> dict[str, Rows]:
        return {name: value for name, value in vars(self).items() if value is not None}

    @property
    def first_table(self) -> Rows:
        return next(iter(vars(self).values()))

    def __len__(self) -> int:
        return len(self.first_table.counts)

    @property
    def device(self) -> Device:
        return device_of(self.first_table.first_column)

    def map(self, change: Callable[[Array], Array]) -> Self:
        return type(self)(**{name: rows.map(change) for name, rows in self.tables().items()})

    def for_engine(self, device: Device | None = None) -> Self:
        if device is not None and uses_numpy(device) and device != self.device:
            tables = self.tables().values()
            fetched = iter(to_host([c for rows in tables for c in rows.columns().values()]))
            return self.map(lambda _: next(fetched))
        return self.map(lambda column: to_engine(column, device))

    def as_tensors(self, device: Device | None = None) -> Self:
        return self.map(lambda column: moved(column, device) if device else to_tensor(column))

    def of_images(self, images: np.ndarray | slice) -> Self:
        return type(self)(**{name: rows.of_images(images) for name, rows in self.tables().items()})

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        tables = parts[0].tables().items()
        return cls(**{k: rows.concat([getattr(part, k) for part in parts]) for k, rows in tables})


@dataclass(frozen=True)
class Objects(Rows):
    """What detections and targets have in common."""

    labels: Array  # (N,)
    boxes: Array | None = None  # (N, 4, 5, 6 or 8): see `geometry.format_of`
    keypoints: Array | None = None  # (N, K, 3)
    mask_pixels: Array | None = None  # (N,)
    mask_range: Array | None = None  # (N, 2), the least and greatest value of masks of floats
    area: Array | None = None  # (N,), replaces the shape's own area where it is not NaN
    entry: Array | None = None  # (N,), its place among its image's rows in a file
    valid: Array | None = None  # (N,), false for the padding of a padded batch


@dataclass(frozen=True, kw_only=True)
class Detections(Objects):
    scores: Array


@dataclass(frozen=True)
class Targets(Objects):
    iscrowd: Array | None = None
    difficult: Array | None = None
    ignore: Array | None = None
    mask_checksum: Array | None = None  # tells a mask from another of the same area

    def flagged(self, flags: Sequence[str]) -> Array:
        """Whether each target has any of the named flags."""
        result = zeros(self.labels, len(self), "bool")
        for column in (getattr(self, name) for name in flags):
            if column is not None:
                result |= column
        return result


@dataclass(frozen=True)
class ClassList(Rows):
    """Classes that LVIS or Open Images lists for each image."""

    labels: Array


@dataclass(frozen=True)
class Pairs(Rows):
    """A value for some pairs of a detection and a target, each numbered within its image."""

    detection: Array
    target: Array
    value: Array
    band_iou: Array | None = None  # of two masks, if boundaries are scored

    def rows_in(self, detections: Rows, targets: Rows) -> tuple[Array, Array]:
        """The row of each pair's detection, and that of its target."""
        image = self.image_of_row()
        first_detection, first_target = detections.first_row_of(image), targets.first_row_of(image)
        return first_detection + self.detection, first_target + self.target

    def moved(self, detections: Rows, targets: Rows, detection: Array, target: Array) -> Pairs:
        """The same values, for pairs that now have these rows."""
        pairs = Pairs.between(detections, targets, detection, target, self.value)
        return replace(pairs, band_iou=self.band_iou)

    @classmethod
    def between(
        cls,
        detections: Rows,
        targets: Rows,
        detection: Array,
        target: Array,
        value: Array,
        counts: np.ndarray | None = None,
    ) -> Pairs:
        """The inverse of `rows_in`, for pairs that come image after image, `counts` in each."""
        counts = targets.counts_of(target) if counts is None else counts
        sizes, ends = beside(target, counts), []
        for rows, side in ((detection, detections), (target, targets)):
            first = repeat(beside(rows, side.starts()[:-1]), sizes, len(rows))
            ends.append(cast(rows - first, "int32"))
        return cls(counts, ends[0], ends[1], value)


@dataclass(frozen=True)
class Batch(Tables):
    """Any number of images, ready for the engine."""

    detections: Detections
    targets: Targets
    negative: ClassList | None = None
    not_exhaustive: ClassList | None = None
    mask_overlaps: Pairs | None = None  # the pixels that masks share, in ascending order of pair
    positive: ClassList | None = None


@dataclass(frozen=True)
class DetectionOutcomes(Rows):
    rank: Array  # its place by score among the detections that share its cap
    counted: Array  # a bit for each size range in which it is a false positive unless matched
    matched: Array  # whether it has a row in `Outcomes.matches`
    malformed: Array
    labels: Array = None  # these two are the inputs' own, added once all blocks are joined
    scores: Array = None


@dataclass(frozen=True)
class MatchOutcomes(Rows):
    """`(M, matchings, words)` bits, laid out by `Lanes`, for each matched detection in turn."""

    true_positive: Array  # it found a target that had to be found
    ignored: Array  # it would be a false positive, but it matched an ignored target


@dataclass(frozen=True)
class TargetOutcomes(Rows):
    labels: Array
    counted: Array  # a bit for each size range in which it has to be found


@dataclass(frozen=True)
class Outcomes(Tables):
    """All that curves need to know of matched images, and all that travels between ranks.

    `pairs` serves the analyses and stays behind: who matched whom, with the `(P, words)` lanes in
    which that is a true positive under the largest cap.
    """

    detections: DetectionOutcomes
    matches: MatchOutcomes
    targets: TargetOutcomes
    pairs: Pairs | None = None
