"""Reduce masks, dense or run-length encoded, to their areas and the pixels that pairs share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from torchmap.arrays.backend import (
    CPU,
    Array,
    Device,
    arange,
    argsort,
    block_size,
    concat,
    device_of,
    in_parallel,
    moved,
    namespace,
    to_engine,
    to_numpy,
    to_tensor,
    zeros,
)
from torchmap.arrays.pixels import count_pixels, foreground, is_float
from torchmap.arrays.primitives import expand, locate
from torchmap.engine.cells import number_cells
from torchmap.errors import InputError, LimitError
from torchmap.geometry import rle
from torchmap.structures import Batch, Pairs

_EXACT_LINE = 1 << 53  # pixels, of all the encoded masks that are decoded together
_SAMPLED = 64  # rows and columns of a dense mask that go into its checksum


class ImageMasks(NamedTuple):
    """The masks of one side of one image."""

    name: str  # for errors
    size: tuple[int, int] | None  # (height, width); `None` without masks
    masks: Array | list[rle.Counts]  # (N, H, W), or the counts of each RLE

    @property
    def is_dense(self) -> bool:
        return not isinstance(self.masks, list)

    @property
    def pixels(self) -> int:
        return 0 if self.size is None else self.size[0] * self.size[1]

    def only(self, places: np.ndarray) -> ImageMasks:
        masks = self.masks[places] if self.is_dense else [self.masks[place] for place in places]
        return self._replace(masks=masks)


class _Reduced(NamedTuple):
    """Columns for the detections, the targets and the pairs of some images."""

    areas: Array
    target_areas: Array
    checksums: Array
    pair_counts: np.ndarray
    detection: np.ndarray  # within its image
    target: np.ndarray
    shared: Array


def one_size(sizes: set[tuple[int, int]], name: str) -> tuple[int, int] | None:
    """The size that all masks of an image must have."""
    if len(sizes) > 1:
        raise InputError(
            f"{name}: the masks of one image have different sizes, {sorted(sizes)}. "
            "Resize the predicted masks to the targets' (height, width)."
        )
    size = next(iter(sizes), None)
    if size and (min(size) < 0 or max(*size, size[0] * size[1]) >> rle.PIXEL_BITS):
        raise LimitError(f"{name}: a mask of size {size} is outside the limit of 2^36 pixels.")
    return size


def reduce_masks(
    batch: Batch,
    predicted: Sequence[ImageMasks],
    actual: Sequence[ImageMasks],
    floor: float | None = None,
) -> Batch:
    """`batch` with the areas and overlaps of its masks.

    With a `floor`, encoded masks are compared only within a class, and only if they could overlap
    by that much. That is enough for AP, but not for the analyses.
    """
    device = batch.device

    def reduce(images: slice) -> _Reduced:
        if any(image.is_dense for image in (*predicted[images][:1], *actual[images][:1])):
            return _dense(predicted[images.start], actual[images.start], device)
        return _encoded(batch.of_images(images), predicted[images], actual[images], floor)

    parts = in_parallel(reduce, list(_groups(predicted, actual, 2 * block_size(CPU))), device)
    whole = _Reduced(*(column[0] if len(parts) == 1 else concat(column) for column in zip(*parts)))
    ends = to_engine(np.array([whole.detection, whole.target], np.int32), device)
    detections, targets = batch.detections, batch.targets
    return replace(
        batch,
        detections=replace(
            detections, mask_pixels=whole.areas, mask_range=_ranges(predicted, whole.areas)
        ),
        targets=replace(
            targets,
            mask_pixels=whole.target_areas,
            mask_range=_ranges(actual, whole.areas),
            mask_checksum=whole.checksums,
        ),
        mask_overlaps=Pairs(whole.pair_counts, ends[0], ends[1], whole.shared),
    )


def _groups(
    predicted: Sequence[ImageMasks], actual: Sequence[ImageMasks], size: int
) -> Iterator[slice]:
    """Encoded images are decoded many at a time. One with dense masks stands alone."""
    start, weight = 0, 0
    for index, sides in enumerate(zip(predicted, actual)):
        one_size({side.size for side in sides if side.size}, sides[0].name)
        added = size + 1
        if not any(side.is_dense for side in sides):
            added = sum(sum(map(len, side.masks)) for side in sides)
            added += sum(side.pixels * len(side.masks) for side in sides) * size // _EXACT_LINE
        if index > start and weight + added > size:
            yield slice(start, index)
            start, weight = index, 0
        weight += added
    yield slice(start, len(predicted))


def _ranges(images: Sequence[ImageMasks], like: Array) -> Array | None:
    """`(N, 2)`: the least and greatest value in each row's image, where masks are floats."""
    if not any(image.is_dense and is_float(image.masks) for image in images):
        return None
    ranges = []
    for image in images:
        if image.is_dense and is_float(image.masks):
            masks = to_tensor(image.masks)
            ends = namespace(masks).stack(masks.aminmax()).float().expand(len(masks), 2)
            ranges.append(to_engine(ends, device_of(like)))
        else:
            ranges.append(zeros(like, (len(image.masks), 2), "float32"))
    return concat(ranges)


def _dense(predicted: ImageMasks, actual: ImageMasks, device: Device) -> _Reduced:
    """One image. Every pair is kept, since to find those that overlap would wait."""
    height, width = size = predicted.size or actual.size or (0, 0)
    masks, target_masks = (
        moved(image.masks if image.is_dense else runs_of([image]).drawn(*size), device)
        for image in (predicted, actual)
    )
    areas, target_areas, shared = count_pixels(masks, target_masks)
    sample = foreground(target_masks[:, :: height // _SAMPLED + 1, :: width // _SAMPLED + 1])
    sample = sample.reshape(len(sample), sample.shape[1] * sample.shape[2])
    checksums = (sample * arange(sample, sample.shape[1])).sum(1)
    detection, target = np.indices(shared.shape).reshape(2, -1)
    pair_counts = np.array([len(target)])
    return _Reduced(areas, target_areas, checksums, pair_counts, detection, target, shared.ravel())


def _encoded(
    batch: Batch, predicted: Sequence[ImageMasks], actual: Sequence[ImageMasks], floor: float | None
) -> _Reduced:
    runs, target_runs = runs_of(predicted), runs_of(actual)
    images = np.arange(len(batch))
    cell, target_cell = images.repeat(batch.detections.counts), images.repeat(batch.targets.counts)
    if floor is not None:
        labels = [to_numpy(side.labels) for side in (batch.detections, batch.targets)]
        cell, target_cell = number_cells([cell, target_cell], labels)
    by_cell = argsort(target_cell)
    first, stop = locate(target_cell[by_cell], cell, cell)
    detection, place = expand(first, stop - first)
    target = by_cell[place]

    # Two masks share nothing unless their spans meet, and no more than each has in the other's.
    (start, end), (target_start, target_end) = runs.spans(), target_runs.spans()
    meet = (start[detection] < target_end[target]) & (target_start[target] < end[detection])
    detection, target = detection[meet], target[meet]
    if floor is not None:
        is_crowd = to_numpy(batch.targets.flagged(["iscrowd"]))

        def could_match(most_shared: np.ndarray) -> np.ndarray:
            outside = ~is_crowd[target] * (target_runs.areas[target] - most_shared).clip(0)
            return np.flatnonzero(most_shared >= floor * (runs.areas[detection] + outside) * 0.999)

        kept = could_match(np.minimum(runs.areas[detection], target_runs.areas[target]))
        detection, target = detection[kept], target[kept]
        kept = could_match(target_runs.most_between(target, start[detection], end[detection]))
        detection, target = detection[kept], target[kept]

    shared = rle.shared_pixels(runs, detection, target_runs, target)
    pairs = Pairs.between(batch.detections, batch.targets, detection, target, shared)
    columns = runs.areas, target_runs.areas, target_runs.checksums(), shared
    areas, target_areas, checksums, shared = (to_engine(c, batch.device) for c in columns)
    ends = pairs.counts, pairs.detection, pairs.target
    return _Reduced(areas, target_areas, checksums, *ends, shared)


def runs_of(images: Sequence[ImageMasks]) -> rle.Runs:
    encodings: list[Any] = list(chain.from_iterable(image.masks for image in images))
    counts = [len(image.masks) for image in images]
    pixels = np.array([image.pixels for image in images], np.int64).repeat(counts)
    if pixels.sum(dtype=np.float64) > _EXACT_LINE:
        raise LimitError(f"{images[0].name}: the masks of one image hold more than 2^53 pixels.")
    try:
        return rle.decode(encodings, pixels)
    except rle.BadEncoding:
        if len(images) > 1:
            for image in images:  # to find which
                runs_of([image])
        raise InputError(
            f"{images[0].name}: the 'counts' of an RLE are damaged, or do not add up to its size "
            f"{images[0].size}. Encode the mask again."
        ) from None


def drawn_masks(image: ImageMasks, wanted: Sequence[int]) -> Iterator[np.ndarray]:
    """Some of the encoded masks, one at a time, as `(height, width)` booleans."""
    assert image.size is not None
    runs = runs_of([image._replace(masks=[image.masks[index] for index in wanted])])
    for place in range(len(wanted)):
        yield runs.drawn(*image.size, slice(place, place + 1))[0]
