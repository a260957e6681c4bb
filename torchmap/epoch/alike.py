"""Collect batches that look like the one before, at the least cost for each.

Most epochs are thousands of small lists of dicts with the same keys, types and devices. Once one
has passed the full checks, the next need only be compared with it and copied.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmap.align.truth import GroundTruth
from torchmap.arrays.backend import device_of, uses_numpy
from torchmap.inputs.batch import Ids, batch_of, detections_in, ids_in, image_ids, targets_in
from torchmap.inputs.fields import HALF_TYPES, FlatFields
from torchmap.inputs.sides import Side
from torchmap.options import Options
from torchmap.structures import Batch, Objects, Targets

_DICTS, _TENSORS, _LISTS = {dict}, {Tensor}, (list, tuple)
_numel = Tensor.numel


class _Column:
    """What the tensors of one field have to look like."""

    def __init__(self, key: str, example: Tensor, read: Tensor) -> None:
        self.key, self.shape, self.width = key, tuple(read.shape[1:]), prod(read.shape[1:])
        self.dtype, self.device = example.dtype, example.device
        # Small copies are several times cheaper as bytes, to make, to hold and to join.
        # `numpy()` refuses other devices, and tensors that require grad.
        self.as_bytes = uses_numpy(device_of(example)) and example.dtype is not torch.bfloat16

    def joined(self, copies: Sequence[Any]) -> Tensor:
        if not self.as_bytes:
            return torch.cat(copies)  # type: ignore[arg-type]
        values = np.frombuffer(bytearray().join(copies), str(self.dtype).removeprefix("torch."))
        return torch.from_numpy(values.reshape(-1, *self.shape))


class _Copies:
    """The predictions or the targets."""

    def __init__(self, name: str, example: Mapping[str, Any], read: Objects) -> None:
        self.name, self.keys = name, list(read.columns())
        self.columns = [_Column(k, example[k], v) for k, v in read.columns().items()]
        # Other keys are fetched too, so that with their number they prove that none is new.
        self.keys += [key for key in example if key not in self.keys]
        self.values_of = itemgetter(*self.keys)
        self.can_hold_first = all(
            column.as_bytes and first.dtype in (column.dtype, torch.bool)
            for column, first in zip(self.columns, read.columns().values())
        )
        self.counts: list[int] = []
        self.copies: list[Any] = []  # batch after batch, one for each column

    def copy(self, images: Sequence[Any]) -> tuple[list[int], list[Any]] | None:
        """Each image's number of objects and a copy of each column, if all is as expected."""
        if len(images) == 1:
            return self._copy_one(images[0])
        if set(map(type, images)) != _DICTS or set(map(len, images)) != {len(self.keys)}:
            return None
        counts: list[int] | None = None
        copies: list[bytes | Tensor] = []
        for column, values in zip(self.columns, zip(*map(self.values_of, images))):
            if set(map(type, values)) != _TENSORS:
                return None
            joined, sizes = torch.cat(values), list(map(_numel, values))
            counts = counts or sizes  # the labels come first
            if sizes != (counts if column.width == 1 else [n * column.width for n in counts]):
                return None
            if joined.dtype is not column.dtype or joined.shape[1:] != column.shape:
                return None
            if column.as_bytes:
                copies.append(joined.numpy().tobytes())
            elif joined.device == column.device:
                copies.append(joined.detach())
            else:
                return None
        return None if counts is None else (counts, copies)

    def _copy_one(self, image: Any) -> tuple[list[int], list[Any]] | None:
        if type(image) is not dict or len(image) != len(self.keys):
            return None
        count: int | None = None
        copies: list[bytes | Tensor] = []
        value: Any
        for column, value in zip(self.columns, self.values_of(image)):
            if type(value) is not Tensor or value.dtype is not column.dtype:
                return None
            if column.as_bytes:
                value = value.numpy()
                copies.append(value.tobytes())
            elif value.device == column.device:
                copies.append(value.detach().clone())
            else:
                return None
            count = len(value) if count is None else count
            if value.shape != (count, *column.shape):
                return None
        return [count or 0], copies

    def keep(self, counts: list[int], copies: list[Any]) -> None:
        self.counts += counts
        self.copies += copies

    def drain(self, first: Objects | None, device: torch.device) -> FlatFields:
        """The columns of all copies, after those of `first`."""
        if first is not None:
            given = zip(first.columns().values(), self.columns)
            self.copies[:0] = [values.to(c.dtype).numpy().tobytes() for values, c in given]
            self.counts[:0] = first.counts.tolist()
        step = len(self.columns)
        columns = {c.key: c.joined(self.copies[n::step]) for n, c in enumerate(self.columns)}
        fields = FlatFields(columns, self.counts, self.name, device)
        self.counts, self.copies = [], []
        return fields


class _GivenTargets:
    """Targets that come with each batch."""

    def __init__(self, preds: Any, target: Any, read: Objects) -> None:
        self.copies = _Copies("target", target[0], read)
        self.can_hold_first = self.copies.can_hold_first
        self.preds_have_ids = "image_id" in preds[0]

    def take(self, preds: Any, target: Any) -> Ids | None:
        if type(target) not in _LISTS or len(preds) != len(target):
            return None
        if (copied := self.copies.copy(target)) is None:
            return None
        ids: Ids = [None] * len(preds)
        if "image_id" in self.copies.keys or self.preds_have_ids:
            side, images = (
                ("target", target) if "image_id" in self.copies.keys else ("preds", preds)
            )
            ids = image_ids([image.get("image_id") for image in images], side)
        self.copies.keep(*copied)
        return ids

    def drain(self, first: Objects | None, device: torch.device, options: Options) -> Side:
        return targets_in(self.copies.drain(first, device), options)


class _FileTargets:
    """Targets of an annotation file, which are fetched for all the batches at once."""

    can_hold_first = False

    def __init__(self, truth: GroundTruth) -> None:
        self.truth = truth
        self.places: list[np.ndarray] = []

    def take(self, preds: Any, target: Any) -> Ids | None:
        if len(ids := ids_in(preds, target)) != len(preds):
            return None
        places, names = self.truth.find(ids)
        self.places.append(places)
        return names

    def drain(self, first: Objects | None, device: torch.device, options: Options) -> Side:
        places, self.places = np.concatenate(self.places), []
        return self.truth.targets_at(places, options, device)


class AlikeBatches:
    """Takes the batches that are like a first one."""

    def __init__(self, preds: Any, targets: _GivenTargets | _FileTargets, first: Batch) -> None:
        self._detections, self._targets = _Copies("preds", preds[0], first.detections), targets
        self._first, self._device, self.rows = first, torch.device(first.device), 0

    @classmethod
    def after(
        cls, preds: Any, target: Any, batch: Batch, truth: GroundTruth | None
    ) -> AlikeBatches | None:
        """`None` unless each column of `batch` was given as it is, in a plain tensor."""
        if batch.mask_overlaps is not None or not _is_as_given(batch.detections, preds):
            return None
        if truth is not None:
            return cls(preds, _FileTargets(truth), batch)
        if len(batch.tables()) > 2 or not _is_as_given(batch.targets, target):
            return None
        return cls(preds, _GivenTargets(preds, target, batch.targets), batch)

    def take(self, preds: Any, target: Any) -> Ids | None:
        """Keep a copy of the batch and return its ids, or do nothing and return `None`."""
        try:
            found = self._detections.copy(preds) if type(preds) in _LISTS else None
            if found is None or (ids := self._targets.take(preds, target)) is None:
                return None
        except (KeyError, RuntimeError, TypeError):  # the full checks will name the cause
            return None
        self._detections.keep(*found)
        self.rows += sum(found[0])
        return ids

    def drain(self, waiting: list[Batch], options: Options) -> None:
        """Move all that has been taken to the end of `waiting`, as one batch."""
        detections, targets = self._detections, self._targets
        if not detections.copies:
            return
        first: tuple[Objects | None, Objects | None] = None, None
        is_last = bool(waiting) and waiting[-1] is self._first
        if is_last and detections.can_hold_first and targets.can_hold_first:
            first = self._first.detections, waiting.pop().targets  # spares a second copy of it all
        found = detections_in(detections.drain(first[0], self._device), options)
        waiting.append(batch_of(found, targets.drain(first[1], self._device, options), options))
        self.rows = 0


def _is_as_given(read: Objects, images: Any) -> bool:
    if type(images) not in _LISTS or not images:
        return False
    for key, column in read.columns().items():
        given = images[0].get(key)
        if type(given) is not Tensor or given.shape[1:] != column.shape[1:]:
            return False
        # Joining other types could round them unnoticed.
        if key == "labels" and given.dtype is not torch.int64:
            return False
        if given.dtype in HALF_TYPES and isinstance(read, Targets):
            return False
    return True
