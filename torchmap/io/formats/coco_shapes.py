"""Decode the masks and keypoints of a COCO file, when they are what is scored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, pairwise, starmap
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Raw, Struct, defstruct

from torchmap.errors import InputError
from torchmap.geometry.skeletons import NO_POINT
from torchmap.inputs.masks import ImageMasks, one_size
from torchmap.io.annotations import Annotations, Image
from torchmap.io.formats.coco_json import decode_whole
from torchmap.io.polygons import drawn


class _Rle(Struct, gc=False):
    size: tuple[int, int]  # height and width
    counts: Any  # text or a list of numbers; bytes, in loaded objects


class JsonShapes(NamedTuple):
    """A file's bytes, or the list or dict that they load as; and each mask's JSON, if known."""

    data: Any
    raw_masks: Sequence[Raw] | None = None

    def holds(self, key: str) -> bool:
        """Whether the rows have this key, as far as the first tells."""
        if isinstance(self.data, bytes):
            return f'"{key}"'.encode() in self.data
        rows = self.data["annotations"] if isinstance(self.data, Mapping) else self.data
        return all(key in row for row in rows[:1])

    def keypoints(
        self, side: Annotations, rows: np.ndarray, count: int, lengths: Sequence[int]
    ) -> np.ndarray:
        values = self._decode(side, rows, "keypoints", list[float])
        for row, value, length in zip(rows.tolist(), values, lengths):
            is_bare = len(value) in (2 * length, 2 * count) and len(value) != 3 * length
            if is_bare and "scores" in side.columns:  # a model without visibility
                value[:] = [
                    number for point in zip(value[::2], value[1::2]) for number in (*point, 1)
                ]
            if len(value) not in (3 * length, 3 * count):
                raise InputError(
                    f"{side.describe(row)} has {len(value)} numbers in 'keypoints', not "
                    f"3 x {length}. Other skeletons need `keypoint_sigmas`."
                )
            value += NO_POINT * (count - len(value) // 3)
        return np.array(values, np.float64).reshape(len(values), count, 3)

    def masks(
        self, side: Annotations, rows: np.ndarray, starts: np.ndarray, images: Sequence[Image]
    ) -> list[ImageMasks]:
        values = self._decode(
            side, rows, "segmentation", _Rle | list[float | list[float | list[float]]]
        )
        if values and not any(values):
            raise InputError(f"{side.source} holds only boxes: every 'segmentation' is empty.")
        names = [f"{side.source}, image_id {image.id!r}" for image in images]
        by_image = list(starmap(slice, pairwise(starts.tolist())))
        if set(map(type, values)) - {_Rle}:
            for image, name, part in zip(images, names, by_image):
                values[part] = [_as_rle(value, image, name) for value in values[part]]
        sizes, counts = [mask.size for mask in values], [mask.counts for mask in values]
        are_text, result = not set(map(type, counts)) - {str}, []
        for name, part in zip(names, by_image):
            encoded = counts[part] if are_text else [_counts(each, name) for each in counts[part]]
            result.append(ImageMasks(name, one_size(set(sizes[part]), name), encoded))
        return result

    def _decode(self, side: Annotations, rows: np.ndarray, key: str, kind: Any) -> list[Any]:
        wanted = side.entry_of(rows).tolist()
        if key == "segmentation" and self.raw_masks:
            with suppress(ValueError):  # the whole file will place the fault
                decode = msgspec.json.Decoder(kind, strict=False).decode
                return list(map(decode, map(self.raw_masks.__getitem__, wanted)))
        entry: Any = defstruct("Entry", [(key, kind | None, None)], gc=False)
        dataset: Any = defstruct("Dataset", [("annotations", list[entry])])
        content = decode_whole(side.source, self.data, list[entry] | dataset)
        entries = content if isinstance(content, list) else content.annotations
        values = list(map(attrgetter(key), map(entries.__getitem__, wanted)))
        if type(None) in set(map(type, values)):
            where = side.describe(int(rows[values.index(None)]))
            raise InputError(f"{where} has no {key!r}. Check `iou_type`.")
        return values


def _as_rle(given: _Rle | list[Any], image: Image, name: str) -> _Rle:
    """COCO has `[[x, y, x, y, ...], ...]`. People also write one flat list, or pairs of x and y."""
    if isinstance(given, _Rle):
        return given
    polygons = given
    if given and (
        type(given[0]) is not list or all(type(p) is list and len(p) == 2 for p in given)
    ):
        polygons = [given]
    try:
        polygons = [list(chain(*p)) if p and type(p[0]) is list else p for p in polygons]
        size, counts = drawn(polygons, image, name)
    except TypeError:
        raise InputError(f"{name}: a polygon mixes numbers and lists.") from None
    return _Rle(size, counts)


def _counts(value: Any, name: str) -> Any:
    if not isinstance(value, bytes | str | list):
        raise InputError(f"{name}: the 'counts' of an RLE must be text or a list of numbers.")
    return value.decode("latin-1") if isinstance(value, bytes) else value
