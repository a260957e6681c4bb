"""Compare the bands of those masks that overlap enough to match, for boundary IoU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torchmap.arrays.backend import nonzero, take, to_engine, to_numpy
from torchmap.arrays.pixels import foreground
from torchmap.errors import LimitError
from torchmap.geometry.boundary import Band
from torchmap.inputs.masks import ImageMasks, drawn_masks
from torchmap.options import Options
from torchmap.structures import Batch

_MOST_PIXELS = 1 << 30  # of a mask that has to be drawn


def with_bands(
    batch: Batch, predicted: Sequence[ImageMasks], actual: Sequence[ImageMasks], options: Options
) -> Batch:
    """`batch`, whose masks are reduced, with `band_iou`. That is 1 for pairs that cannot match."""
    if "boundary" not in options.iou_types:
        return batch
    overlaps, detections, targets = batch.mask_overlaps, batch.detections, batch.targets
    assert overlaps is not None
    detection, target = overlaps.rows_in(detections, targets)
    areas = take(detections.mask_pixels, detection) + take(targets.mask_pixels, target)
    least = 0.999 * options.band_floor * (areas - overlaps.value)
    pairs = nonzero(overlaps.value > least)
    close = overlaps.keep(pairs).map(to_numpy)

    band_iou, values, starts = np.ones(len(overlaps)), [], close.starts()
    for image in np.flatnonzero(close.counts).tolist():
        rows = slice(starts[image], starts[image + 1])
        ends = close.detection[rows].tolist(), close.target[rows].tolist()
        bands, target_bands = (
            _bands(side[image], sorted(set(wanted)), options.band_width)
            for side, wanted in zip((predicted, actual), ends)
        )
        values += [bands[first].iou(target_bands[second]) for first, second in zip(*ends)]
    band_iou[to_numpy(pairs)] = values
    overlaps = replace(overlaps, band_iou=to_engine(band_iou, batch.device))
    return replace(batch, mask_overlaps=overlaps)


def _bands(image: ImageMasks, wanted: list[int], width: float) -> dict[int, Band]:
    if image.is_dense:
        masks = (to_numpy(foreground(image.masks[index])) for index in wanted)
        return {index: Band.of(mask, width) for index, mask in zip(wanted, masks)}
    if image.pixels > _MOST_PIXELS:
        raise LimitError(f"{image.name}: boundary IoU is limited to masks of 2^30 pixels.")
    return {index: Band.of(mask, width) for index, mask in zip(wanted, drawn_masks(image, wanted))}
