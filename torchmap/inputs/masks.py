"""Reduce masks, dense or run-length encoded, to their areas and overlaps."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchmap.backend import block_size, in_parallel
from torchmap.engine.cells import number_cells
from torchmap.errors import InputError, LimitError
from torchmap.geometry import rle
from torchmap.geometry.runs import PIXEL_BITS, Runs, dense_runs, shared_pixels
from torchmap.inputs.fields import Fields, as_tensor
from torchmap.structures import Batch, Pairs


class ImageMasks(NamedTuple):
    """The masks of one side of one image."""

    name: str  # for errors
    size: tuple[int, int] | None  # (height, width); `None` without masks
    masks: Tensor | Sequence[rle.Counts]  # (N, H, W), or the counts of each RLE


def read_masks(fields: Fields) -> list[ImageMasks]:
    images = []
    for index, (value, count) in enumerate(zip(fields.per_image("masks"), fields.counts)):
        name = f"{fields.side}[{index}]['masks']"
        if isinstance(value, list | tuple) and all(isinstance(item, Mapping) for item in value):
            image = _encoded(value, name)
        else:
            _refuse_polygons(value, name)
            image = _dense(as_tensor(value, name), name)
        if len(image.masks) != count:
            raise InputError(
                f"{name} holds {len(image.masks)} masks, but there are {count} labels."
            )
        images.append(image)
    return images


def _refuse_polygons(value: Any, name: str) -> None:
    """COCO's `[[x, y, x, y, ...]]` has the shape of a mask with one row."""
    match value:
        case [[[*row], *_], *_] if (
            len({v for v in row if isinstance(v, int | float) and v > 1}) > 1
        ):
            raise InputError(
                f"{name} holds polygons. Pass (N, H, W) pixels or RLE, such as from "
                "`COCO.annToRLE`."
            )


def _dense(masks: Tensor, name: str) -> ImageMasks:
    if not masks.numel():
        return ImageMasks(name, None, [])
    if masks.ndim == 4 and masks.shape[1] == 1:
        masks = masks[:, 0]
    if masks.ndim != 3:
        raise InputError(f"{name} must be (N, H, W) or (N, 1, H, W); got {tuple(masks.shape)}.")
    if masks.is_floating_point():
        low, high = (float(end) for end in masks.aminmax())
        if low < -0.01 or high > 1.01:
            raise InputError(
                f"{name} holds floats from {low:.3g} to {high:.3g}, which are not probabilities. "
                "Pass booleans, such as `logits > 0`."
            )
    return ImageMasks(name, (masks.shape[1], masks.shape[2]), masks)


def _encoded(encodings: Sequence[Mapping[str, Any]], name: str) -> ImageMasks:
    try:
        sizes = {(int(height), int(width)) for height, width in (e["size"] for e in encodings)}
        counts = [encoding["counts"] for encoding in encodings]
        counts = [c.decode("latin-1") if isinstance(c, bytes) else c[:] for c in counts]
    except (KeyError, TypeError, ValueError, IndexError, OverflowError):
        raise InputError(
            f"{name}: each RLE needs 'size' as (height, width), and 'counts'."
        ) from None
    return ImageMasks(name, one_size(sizes, name), counts)


def one_size(sizes: set[tuple[int, int]], name: str) -> tuple[int, int] | None:
    """The size that all masks of an image must have."""
    if len(sizes) > 1:
        raise InputError(
            f"{name}: the masks of one image have different sizes, {sorted(sizes)}. "
            "Resize the predicted masks to the targets' (height, width)."
        )
    size = next(iter(sizes), None)
    if size and (min(size) < 0 or max(*size, size[0] * size[1]) >> PIXEL_BITS):
        raise LimitError(f"{name}: a mask of size {size} is outside the limit of 2^36 pixels.")
    return size


def reduce_masks(
    batch: Batch, found: Sequence[ImageMasks], truth: Sequence[ImageMasks], across_classes: bool
) -> Batch:
    """`batch` with the areas and overlaps of its masks, within each class or across them."""

    def reduce(images: slice) -> Batch:
        return _reduce(batch.of_images(images), found[images], truth[images], across_classes)

    groups = list(_groups(found, truth, 8 * block_size(batch.device)))
    return Batch.concat(in_parallel(reduce, groups, batch.device))


def _groups(found: Sequence[ImageMasks], truth: Sequence[ImageMasks], size: int) -> Iterator[slice]:
    """Encoded images are decoded many at a time. One with dense masks stands alone."""
    start, weight = 0, 0
    for index, sides in enumerate(zip(found, truth)):
        one_size({side.size for side in sides if side.size}, sides[0].name)
        dense = any(isinstance(side.masks, Tensor) for side in sides)
        own = size + 1 if dense else sum(sum(map(len, side.masks)) for side in sides)
        if index > start and weight + own > size:
            yield slice(start, index)
            start, weight = index, 0
        weight += own
    yield slice(start, len(found))


def _reduce(
    batch: Batch, found: Sequence[ImageMasks], truth: Sequence[ImageMasks], across_classes: bool
) -> Batch:
    sides = detections, targets = batch.detections, batch.targets
    cells = [side.image_of_row() for side in sides]
    if not across_classes:
        cells = number_cells(cells, [side.labels for side in sides])
    by_column = any(
        len(image.masks) and not isinstance(image.masks, Tensor) for image in (*found, *truth)
    )
    ours, theirs = (_runs(images, by_column, batch.device) for images in (found, truth))
    return replace(
        batch,
        detections=replace(detections, mask_pixels=ours.areas(len(detections))),
        targets=replace(
            targets,
            mask_pixels=theirs.areas(len(targets)),
            mask_checksum=theirs.checksums(len(targets)),
        ),
        mask_overlaps=Pairs.between(*sides, *shared_pixels(ours, cells[0], theirs, cells[1])),
    )


def _runs(images: Sequence[ImageMasks], by_column: bool, device: torch.device) -> Runs:
    """RLE numbers its pixels column by column, so dense masks beside it have to do the same."""
    if images and isinstance(dense := images[0].masks, Tensor):
        return dense_runs((dense.mT if by_column else dense).to(device))
    pixels = [0 if image.size is None else image.size[0] * image.size[1] for image in images]
    encodings: list[Any] = list(chain.from_iterable(image.masks for image in images))
    try:
        counts = [len(image.masks) for image in images]
        return rle.decode(encodings, np.array(pixels, np.int64).repeat(counts), device)
    except rle.BadEncoding:
        if len(images) > 1:
            for image in images:  # to find which
                _runs([image], by_column, device)
        raise InputError(
            f"{images[0].name}: the 'counts' of an RLE are damaged, or do not add up to its size "
            f"{images[0].size}. Encode the mask again."
        ) from None
