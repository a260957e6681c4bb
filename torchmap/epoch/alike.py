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
from torchmap.arrays.backend import concat, device_of, to_tensor, uses_numpy
from torchmap.inputs.batch import Ids, batch_of, detections_in, ids_in, image_ids, targets_in
from torchmap.inputs.fields import HALF_TYPES, FlatFields
from torchmap.inputs.sides import Side
from torchmap.options import Options
from torchmap.structures import Batch, Objects, Targets

_DICTS, _TENSORS, _LISTS = {dict}, {Tensor}, (list, tuple)
_numel = Tensor.numel


class _Column:
    """The copies of one field, and what its tensors have to look like."""

    def __init__(self, key: str, example: Tensor, shape: torch.Size) -> None:
        self.key, self.shape, self.width = key, tuple(shape), prod(shape)
        self.dtype, self.device = example.dtype, example.device
        # Small copies are several times cheaper in NumPy, to make and to join.
        self.in_numpy = uses_numpy(device_of(example)) and example.dtype is not torch.bfloat16


class _Copies:
    """The predictions or the targets."""

    def __init__(self, name: str, example: Mapping[str, Any], read: Objects) -> None:
        self.name, self.keys = name, set(example)
        self.columns = [_Column(k, example[k], v.shape[1:]) for k, v in read.columns().items()]
        self.values_of = itemgetter(*(column.key for column in self.columns))
        self.in_numpy = all(column.in_numpy for column in self.columns)
        self.counts: list[int] = []
        self.copies: list[list[Any]] = []  # by batch, then by column

    def copy(self, images: Sequence[Any]) -> tuple[list[int], list[Any]] | None:
        """Each image's number of objects and a copy of each column, if all is as expected."""
        if len(images) == 1:
            return self._copy_one(images[0])
        if set(map(type, images)) != _DICTS or set().union(*images) != self.keys:
            return None
        counts, copies = None, []
        for column, values in zip(self.columns, zip(*map(self.values_of, images))):
            if set(map(type, values)) != _TENSORS:
                return None
            joined, sizes = torch.cat(values), list(map(_numel, values))
            counts = counts or sizes  # the labels come first
            if sizes != (counts if column.width == 1 else [n * column.width for n in counts]):
                return None
            if joined.dtype is not column.dtype or joined.shape[1:] != column.shape:
                return None
            if joined.requires_grad or joined.device != column.device:
                return None
            copies.append(joined.numpy() if column.in_numpy else joined)
        return None if counts is None else (counts, copies)

    def _copy_one(self, image: Any) -> tuple[list[int], list[Any]] | None:
        if type(image) is not dict or image.keys() != self.keys:
            return None
        copies: list[Any] = []
        copy: Any
        count = None
        for column, value in zip(self.columns, self.values_of(image)):
            if type(value) is not Tensor or value.dtype is not column.dtype:
                return None
            if column.in_numpy:  # `numpy()` refuses other devices, and tensors that require grad
                copy = value.numpy().copy()
            elif value.device == column.device:
                copy = value.detach().clone()
            else:
                return None
            count = len(copy) if count is None else count
            if copy.shape != (count, *column.shape):
                return None
            copies.append(copy)
        return [count or 0], copies

    def keep(self, counts: list[int], copies: list[Any]) -> None:
        self.counts += counts
        self.copies.append(copies)

    def drain(self, first: Objects | None, device: torch.device) -> FlatFields:
        """The columns of all copies, after those of `first`."""
        if first is not None:
            self.counts[:0] = first.counts.tolist()
            self.copies.insert(0, [column.numpy() for column in first.columns().values()])
        joined = (to_tensor(concat(pieces)) for pieces in zip(*self.copies))
        columns = {column.key: values for column, values in zip(self.columns, joined)}
        fields = FlatFields(columns, self.counts, self.name, device)
        self.counts, self.copies = [], []
        return fields


class _GivenTargets:
    """Targets that come with each batch."""

    def __init__(self, preds: Any, target: Any, read: Objects) -> None:
        self.copies = _Copies("target", target[0], read)
        self.in_numpy, self.preds_have_ids = self.copies.in_numpy, "image_id" in preds[0]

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

    in_numpy = False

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
        if detections.in_numpy and targets.in_numpy and waiting and waiting[-1] is self._first:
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
