"""The checks that have to look at values, and so wait until the numbers are asked for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from torchmap.arrays.backend import Array, cast, fetch, namespace, nonzero, quietly
from torchmap.engine.selection import keep_rows
from torchmap.errors import InputError
from torchmap.geometry import KINDS
from torchmap.geometry.skeletons import misfits
from torchmap.options import Options
from torchmap.structures import Batch, Detections, ImageId, Rows


def describe_image(index: int, ids: Sequence[ImageId]) -> str:
    return f"image {index}" + ("" if ids[index] is None else f" (image_id {ids[index]!r})")


@dataclass(frozen=True)
class Tally:
    """How many rows have some flaw, and in which image the first is."""

    rows: int = 0
    first: str = ""

    @classmethod
    def of(cls, flags: Array, table: Rows, ids: Sequence[ImageId]) -> Tally:
        if not len(rows := nonzero(flags)):
            return cls()
        image = int(np.searchsorted(table.starts(), int(rows[0]), side="right")) - 1
        return cls(len(rows), describe_image(image, ids))

    def __add__(self, other: Tally) -> Tally:
        return Tally(self.rows + other.rows, self.first or other.first)


@quietly
def checked(batch: Batch, ids: Sequence[ImageId], options: Options) -> tuple[Batch, Tally]:
    """`batch` with integer labels and without NaN scores, and the tally of those.

    Raises if one of its other values cannot be scored.
    """
    detections, faults = batch.detections, list(_faults(batch, options))
    unranked = namespace(detections.scores).isnan(detections.scores)
    has_nan, *present = fetch([flags.any() for flags in (unranked, *(f.flags for f in faults))])
    if has_nan:  # the rest of such a row does not matter
        rest, _ = checked(keep_rows(batch, ~unranked), ids, options)
        return rest, Tally.of(unranked, detections, ids)
    if True in present:
        raise faults[present.index(True)].error(ids)
    for name in ("detections", "targets"):
        side = getattr(batch, name)
        if (labels := cast(side.labels, "int64")) is not side.labels:
            batch = replace(batch, **{name: replace(side, labels=labels)})
    return batch, Tally()


@dataclass(frozen=True)
class _Fault:
    rows: Rows
    field: str
    flags: Array
    why: str

    def error(self, ids: Sequence[ImageId]) -> InputError:
        value = getattr(self.rows, self.field)[int(nonzero(self.flags)[0])].tolist()
        side = "preds" if isinstance(self.rows, Detections) else "target"
        where, key = Tally.of(self.flags, self.rows, ids).first, self.field
        key = key.replace("mask_range", "masks")
        return InputError(f"In {where}, {side} {key!r} holds {value!r:.200}. {self.why}")


def _faults(batch: Batch, options: Options) -> Iterator[_Fault]:
    detections, targets = batch.detections, batch.targets
    xp = namespace(detections.scores)
    for side in (detections, targets):
        if side.labels.dtype == xp.float64:
            why = "Labels must be whole numbers. Check that scores and labels are not swapped."
            yield _Fault(side, "labels", side.labels != cast(side.labels, "int64"), why)
        if side.mask_range is not None:
            why = "These least and greatest values are not probabilities. Pass `logits > 0`."
            improbable = (side.mask_range[:, 0] < -0.01) | (side.mask_range[:, 1] > 1.01)
            yield _Fault(side, "mask_range", improbable, why)
        yield from (_Fault(side, "keypoints", *misfit) for misfit in misfits(side, options))
    if targets.area is not None:
        why = "An area must be finite and not negative. Leave it out to use the shape's own."
        yield _Fault(targets, "area", (targets.area < 0) | xp.isinf(targets.area), why)
    for iou_type in options.iou_types:
        if (kind := KINDS[iou_type]).malformed_target:
            why = kind.malformed_target.format(box_format=options.box_format)
            yield _Fault(targets, kind.field, kind.shapes(targets, batch, options).malformed, why)
