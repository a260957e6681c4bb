"""Turn one field of what users pass into one flat column, without waiting for the device."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmap.arrays.backend import device_named, moved
from torchmap.errors import InputError
from torchmap.structures import ABSENT, CLASS_LISTS

Images = Sequence[Mapping[str, Any]] | Mapping[str, Any]
Shape = tuple[int, ...]
Widen = Callable[[Tensor], Tensor]
Prepare = Callable[[Any, str], Any]  # takes a value and its name, for errors

_WIDE = (torch.int64, torch.float64, torch.float32)
HALF_TYPES = (torch.float16, torch.bfloat16)
_DICTS, _LISTS, _TENSORS, _ARRAYS = {dict}, {list}, {Tensor}, {np.ndarray}
_OF_THE_IMAGE = {"image_id", *CLASS_LISTS.values()}
_ADVICE = {"boxes": " Check box_format.", "keypoints": " Other skeletons need keypoint_sigmas."}
_LEFT_OVER = (
    " A transform such as torchvision's SanitizeBoundingBoxes has dropped objects from the boxes "
    "and labels alone. Have its labels_getter return this field too, or leave the field out."
)


def as_real(values: Tensor) -> Tensor:
    """The narrower of float32 and float64 that holds the values exactly."""
    if values.dtype is torch.float32:
        return values
    return values.float() if values.element_size() <= 2 else values.double()


def describe_rounded(dtype: torch.dtype) -> str:
    step = 512 * torch.finfo(dtype).eps
    return (
        f"The targets' coordinates are {dtype}, which has rounded them (near 1,000 pixels, to "
        f"steps of {step:g}) and so changes the mAP. Keep the targets in float32, or as NumPy "
        "arrays, which no precision setting casts."
    )


def as_label(values: Tensor) -> Tensor:
    """Floats stay floats until the checks have seen that they are whole."""
    if values.dtype is torch.int64:
        return values
    return values.double() if values.is_floating_point() else values.long()


def as_tensor(value: Any, name: str) -> Tensor:
    """A plain, detached tensor, which may share memory with `value`."""
    if isinstance(value, Tensor):
        tensor = None if value.is_nested else value.as_subclass(Tensor).detach()
    else:
        try:
            tensor = torch.from_numpy(np.array(value))
        except (TypeError, ValueError, RuntimeError):
            tensor = None
    if tensor is None or tensor.is_complex():
        raise InputError(f"{name} must be a tensor or an array of numbers; got {value!r:.80}.")
    return tensor


class Fields(ABC):
    """The predictions or the targets of one batch.

    Attributes:
        side: "preds" or "target".
        keys: Every key that some image has.
        counts: The number of objects in each image.
        device: Where the columns go: the device that was asked for, else that of the labels.
        rounded: The half-precision type in which coordinates came, if any did.
    """

    side: str
    keys: set[str]
    counts: list[int]
    labels: Tensor
    device: torch.device
    rounded: torch.dtype | None = None

    def as_coordinates(self, values: Tensor) -> Tensor:
        if values.dtype in HALF_TYPES and values.numel():
            self.rounded = values.dtype
        return as_real(values)

    @abstractmethod
    def per_image(self, key: str, required: bool = True) -> Sequence[Any]:
        """The field as it was given for each image, with `None` where it is absent."""

    @abstractmethod
    def raw(self, key: str) -> Sequence[Any]:
        """The objects that were given for the field."""

    @abstractmethod
    def column(
        self,
        key: str,
        widen: Widen,
        shape: Shape = (),
        prepare: Prepare | None = None,
        required: bool = True,
    ) -> Tensor:
        """A new `(objects, *shape)` tensor. `prepare` sees each value, unless all are plain."""

    def plain(self, key: str, widen: Widen, shape: Shape) -> Tensor | None:
        """The column, if the quick way can make it from plain tensors of the right shape."""
        return None

    def optional(self, key: str, widen: Widen) -> Tensor | None:
        return self.column(key, widen, required=False) if key in self.keys else None

    def ragged(
        self, key: str, device: torch.device | None, required: bool = True
    ) -> tuple[list[int], Tensor]:
        """A field of labels with any number for each image: those numbers, and the column."""
        values = self.per_image(key, required)
        if not required:
            values = [[] if value is None else value for value in values]
        sizes, joined = _join(values, (), _WIDE[:2])
        if joined is None:
            tensors = [as_tensor(value, self._name(i, key)) for i, value in enumerate(values)]
            sizes = [tensor.numel() for tensor in tensors]
            places = (t.device for t in sorted(tensors, key=lambda t: not t.numel()))
            device = _home(device or next(places, torch.device("cpu")))
            return sizes, self._join_each(tensors, key, sizes, as_label, (), device)
        if device is None and joined.is_cpu:
            return sizes, as_label(joined)
        return sizes, as_label(_moved(joined, _home(device or joined.device)))

    def _join_each(
        self,
        tensors: list[Tensor],
        key: str,
        counts: list[int],
        widen: Widen,
        shape: Shape,
        device: torch.device,
    ) -> Tensor:
        """The slow way, which allows mixed types and devices and names what is wrong."""
        parts = []
        for index, (tensor, count) in enumerate(zip(tensors, counts)):
            wanted = (count, *shape)
            if not tensor.numel() and not count:
                continue
            if [n for n in tensor.shape if n != 1] != [n for n in wanted if n != 1]:
                is_left_over = self.side == "target" and tensor.shape[:1] > (count,)
                advice = _LEFT_OVER if is_left_over and not shape else _ADVICE.get(key, "")
                raise InputError(
                    f"{self._name(index, key)} has shape {tuple(tensor.shape)}, but the image has "
                    f"{count} labels, so it should be {wanted}.{advice}"
                )
            parts.append(widen(_moved(tensor, device)).reshape(wanted))
        if not parts:
            return widen(torch.empty((0, *shape), dtype=torch.uint8, device=device))
        return torch.cat(parts)

    def _name(self, index: int, key: str) -> str:
        return f"{self.side}[{index}][{key!r}]"

    def _missing(self, name: str, key: str, present: Mapping[str, Any]) -> InputError:
        return InputError(f"{name} has no {key!r}. Add it; its keys are {list(present)}.")


class ListFields(Fields):
    """One dict for each image."""

    def __init__(
        self, images: Sequence[Mapping[str, Any]], side: str, device: torch.device | None
    ) -> None:
        self.images, self.side = images, side
        self.keys = set().union(*images)
        self.counts, labels = self.ragged("labels", device)
        self.labels, self.device = labels, labels.device

    def per_image(self, key: str, required: bool = True) -> Sequence[Any]:
        try:
            return list(map(itemgetter(key), self.images))
        except KeyError:
            if not required:
                return [image.get(key) for image in self.images]
        for index, image in enumerate(self.images):
            # torchvision gives an image without objects a target that holds only its id.
            if key not in image and not (self.side == "target" and image.keys() <= _OF_THE_IMAGE):
                raise self._missing(f"{self.side}[{index}]", key, image)
        return [image.get(key, []) for image in self.images]

    def raw(self, key: str) -> Sequence[Any]:
        return self.per_image(key, required=False)

    def plain(self, key: str, widen: Widen, shape: Shape) -> Tensor | None:
        sizes, joined = _join(self.per_image(key, False), shape, _WIDE)
        wanted = list(map(math.prod(shape).__mul__, self.counts)) if shape else self.counts
        return None if joined is None or sizes != wanted else widen(_moved(joined, self.device))

    def column(
        self,
        key: str,
        widen: Widen,
        shape: Shape = (),
        prepare: Prepare | None = None,
        required: bool = True,
    ) -> Tensor:
        if (column := self.plain(key, widen, shape)) is not None:
            return column
        tensors = []
        for index, (value, count) in enumerate(zip(self.per_image(key, required), self.counts)):
            name = self._name(index, key)
            if value is None and not required:
                value = np.full((count, *shape), ABSENT.get(key, 0), np.float32)
            tensors.append(as_tensor(prepare(value, name) if prepare else value, name))
        return self._join_each(tensors, key, self.counts, widen, shape, self.device)


class PaddedFields(Fields):
    """One dict of `(B, N, ...)` tensors."""

    def __init__(self, batch: Mapping[str, Any], side: str, device: torch.device | None) -> None:
        self.batch, self.side = batch, side
        self.keys = {key for key, value in batch.items() if value is not None}
        labels = as_tensor(self._get("labels"), f"{side}['labels']")
        if labels.ndim != 2:
            raise InputError(
                f"{side} is one dict, so it is read as a padded batch, whose 'labels' are (B, N); "
                f"got {tuple(labels.shape)}. For one image, put the dict in a list."
            )
        self.size, self.device = tuple(labels.shape), _home(device or labels.device)
        self.counts = [labels.shape[1]] * labels.shape[0]
        self.labels = self.column("labels", as_label)

    def per_image(self, key: str, required: bool = True) -> Sequence[Any]:
        values = self._get(key)
        is_sequence = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
        if not is_sequence or len(values) != self.size[0]:
            raise InputError(
                f"{self.side}[{key!r}] needs an entry for each of {self.size[0]} images."
            )
        return values

    def raw(self, key: str) -> Sequence[Any]:
        return [self.batch.get(key)]

    def column(
        self,
        key: str,
        widen: Widen,
        shape: Shape = (),
        prepare: Prepare | None = None,
        required: bool = True,
    ) -> Tensor:
        name, value = f"{self.side}[{key!r}]", self._get(key)
        tensor = as_tensor(prepare(value, name) if prepare else value, name)
        if tensor.shape != (*self.size, *shape):
            raise InputError(
                f"{name} has shape {tuple(tensor.shape)}, but 'labels' is {self.size}, so it "
                f"should be {(*self.size, *shape)}.{_ADVICE.get(key, '')}"
            )
        copy = _moved(tensor, self.device).clone(memory_format=torch.contiguous_format)
        return widen(copy).flatten(0, 1)

    def _get(self, key: str) -> Any:
        if key not in self.keys:
            raise self._missing(self.side, key, self.batch)
        return self.batch[key]


class FlatFields(Fields):
    """Columns that are copied, joined and checked already."""

    def __init__(
        self, columns: Mapping[str, Tensor], counts: list[int], side: str, device: torch.device
    ) -> None:
        self.columns, self.counts, self.side, self.device = columns, counts, side, device
        self.keys, self.labels = set(columns), self.column("labels", as_label)

    def per_image(self, key: str, required: bool = True) -> Sequence[Any]:
        return self.columns[key].split(self.counts)

    def raw(self, key: str) -> Sequence[Any]:
        return [self.columns[key]]

    def column(self, key: str, widen: Widen, *details: Any, **more: Any) -> Tensor:
        return widen(_moved(self.columns[key], self.device))


def fields_of(images: Images, side: str, device: torch.device | None = None) -> Fields:
    if type(images) in (list, tuple) and set(map(type, images)) == _DICTS:  # quicker than below
        return ListFields(images, side, device)  # type: ignore[arg-type]
    if isinstance(images, Mapping):
        return PaddedFields(images, side, device)
    culprit = f"{side} is a {type(images).__name__}"
    if isinstance(images, Sequence) and not isinstance(images, str):
        odd = [image for image in images if not isinstance(image, Mapping)]
        if not odd:
            return ListFields(images, side, device)
        culprit = f"{side} holds a {type(odd[0]).__name__}"
    raise InputError(
        f"{culprit}. Pass a list with one dict for each image, or one dict of padded tensors; "
        "torchmap.adapters converts other layouts."
    )


def _home(device: torch.device) -> torch.device:
    return torch.device(device_named(device))


def _moved(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor if tensor.device == device else moved(tensor, device)


def _join(
    values: Sequence[Any], shape: Shape, exact: tuple[torch.dtype, ...]
) -> tuple[list[int], Tensor | None]:
    """The fast way: each value's size and one concatenation, or `None` if any is unusual."""
    kinds = set(map(type, values))
    try:
        if kinds == _TENSORS:
            joined = torch.cat(values)  # type: ignore[arg-type]
            sizes = list(map(Tensor.numel, values))  # second, when the tensors are in the cache
        elif kinds == _ARRAYS:
            sizes, joined = [v.size for v in values], torch.from_numpy(np.concatenate(values))
        elif kinds == _LISTS and set(map(type, chain(*values))) <= {int}:  # such as LVIS's
            joined = torch.from_numpy(np.fromiter(chain(*values), np.int64))
            sizes = list(map(len, values))
        else:
            return [], None
    except (OverflowError, RuntimeError, TypeError, ValueError):
        return [], None
    # Concatenation promotes mixed types, which can round: int64 labels beside an empty float32.
    if joined.dtype not in exact and (joined.is_complex() or len({v.dtype for v in values}) > 1):
        return [], None
    if joined.shape[1:] != shape if shape else joined.ndim != 1:
        return [], None
    return sizes, joined.detach() if joined.requires_grad else joined
