"""What every reader returns."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from torchmap.inputs.masks import ImageMasks
from torchmap.io.columns import UPRIGHT, Columns

Id = int | str
Progress = Callable[[Sequence[Path]], Iterable[Path]]  # wraps the files, as `tqdm` does


class Image(NamedTuple):
    id: Id | None = None
    file: str | None = None  # the picture's, or else the annotation file's name
    stem: str | None = None
    size: tuple[float, float] | None = None  # (width, height)
    negative: Sequence[Id] | None = None  # category ids or names; see `CLASS_LISTS`
    not_exhaustive: Sequence[Id] | None = None
    positive: Sequence[Id] | None = None


class Category(NamedTuple):
    id: Id | None = None
    name: str | None = None
    frequency: str | None = None


class Source(NamedTuple):
    """What a format is asked to read, and what the user has said about it."""

    path: Path
    files: Iterable[Path]
    scored: bool  # whether these are detections
    format: str | None
    box_format: str | None  # the layout, if the boxes turn out to be in pixels
    scale: str | None  # "pixels" or "normalized"
    names: Collection[str]
    split: str | None  # its name, for a format that knows its splits
    progress: Progress
    columns: Columns = ()
    sigmas: Sequence[float] | None = None  # one for each keypoint; empty if there are none

    @property
    def layout(self) -> str | None:
        """That of the boxes, if it is stated for this side."""
        return self.format if self.format in UPRIGHT else None

    @property
    def reader(self) -> str:
        return "read_detections" if self.scored else "read_ground_truth"

    @property
    def offer(self) -> str:
        """The end of every message about an unclear layout."""
        return "" if self.columns else f", or state the `{self.reader}(columns)`"


class Reading(NamedTuple):
    """Another way to read a file's numbers, and how to state it.

    `shift` is 1 if the score would come before the box and not after it, and -1 for the reverse.
    """

    box_format: str
    remedy: str
    shift: int = 0


class LazyShapes(Protocol):
    """The masks and keypoints of a file's rows, which are decoded only if they are scored."""

    def keypoints(
        self, side: Annotations, rows: np.ndarray, count: int, lengths: Sequence[int]
    ) -> np.ndarray:
        """The `(rows, count, 3)` keypoints. A row may have only its skeleton's `lengths`."""

    def masks(
        self, side: Annotations, rows: np.ndarray, starts: np.ndarray, images: Sequence[Image]
    ) -> list[ImageMasks]:
        """The masks of each image, whose rows begin at `starts`."""


@dataclass(frozen=True, repr=False)
class Annotations:
    """The ground truth or the detections of some images, as NumPy columns in file order.

    Attributes:
        image: Each row's index into `images`.
        category: Each row's index into `categories`.
        boxes: `(N, 4)` in `box_format`, NaN where a row has none and infinite for a given NaN.
        columns: Those that the format has of `scores`, `area`, `iscrowd`, `difficult`, `ignore`.
        names: Class names by index. Those of detections apply once the ground truth is known.
        lists_images: Whether the list of images is complete, with those that have no rows.
        has_own_ids: Whether class ids are a COCO file's, and not necessarily indices from 0.
        first_id: The id that the user has stated for the model's first class.
        image_ids: "ids" or "names", if the user or the tool that wrote them says which they are.
        counts_from_1: Whether the tool that wrote the file is known to give its first class 1.
        has_classes: False for a table without a class column, whose one class is made up.
        other_readings: What the numbers might also mean.
        settle: Lets the form of the ground truth decide what that of these detections leaves open.
        corners: `(N, 8)`, if the boxes are rotated. `boxes` then holds their upright bounds.
        sigmas: Those that the format implies for its keypoints.
        is_split: Whether the user has chosen a split.
        stated_size: The one `(width, height)` that the user has given for all images.
        shapes: The masks and keypoints, if the format can hold any.
        image_fields: Gives each field of the file's images, by image id.
        entries: Each row's place in the file, if rows have been left out or moved.
        size_of: Gives an image's `(width, height)` from its stem, where the files do not.
    """

    source: str
    images: Sequence[Image]
    categories: Sequence[Category]
    image: np.ndarray
    category: np.ndarray
    boxes: np.ndarray
    box_format: str
    columns: Mapping[str, np.ndarray]
    normalized: bool = False
    names: Mapping[int, str] = field(default_factory=dict)
    lists_images: bool = False
    has_own_ids: bool = False
    first_id: int | None = None
    image_ids: str | None = None
    counts_from_1: bool = False
    has_classes: bool = True
    other_readings: Sequence[Reading] = ()
    settle: Callable[[Annotations, Annotations], Annotations] | None = None
    corners: np.ndarray | None = None
    sigmas: Sequence[float] | None = None
    is_split: bool = False
    stated_size: tuple[float, float] | None = None
    shapes: LazyShapes | None = None
    image_fields: Callable[[], Mapping[str, Mapping[Any, Any]]] | None = None
    entries: np.ndarray | None = None
    size_of: Callable[[str], tuple[float, float] | None] | None = field(default=None, compare=False)

    def only(self, rows: np.ndarray) -> Annotations:
        return replace(
            self,
            image=self.image[rows],
            category=self.category[rows],
            boxes=self.boxes[rows],
            corners=None if self.corners is None else self.corners[rows],
            columns={name: column[rows] for name, column in self.columns.items()},
            entries=self.entry_of(rows),
        )

    def read_as(self, reading: Reading) -> Annotations:
        if not reading.shift:
            return replace(self, box_format=reading.box_format)
        numbers = np.roll(np.column_stack([self.boxes, self.columns["scores"]]), -reading.shift, 1)
        boxes, scores = numbers[:, :4].copy(), numbers[:, 4].copy()
        return replace(self, boxes=boxes, box_format=reading.box_format, columns={"scores": scores})

    def with_classes(self, names: Iterable[str]) -> Annotations:
        """With some more classes that have no box, unless the file numbers its classes."""
        if any(category.id is not None for category in self.categories):
            return self
        known = {category.name for category in self.categories}
        added = [Category(None, name) for name in dict.fromkeys(names) if name not in known]
        return replace(self, categories=[*self.categories, *added])

    def entry_of(self, rows: Any) -> Any:
        return rows if self.entries is None else self.entries[rows]

    def describe(self, row: int) -> str:
        """Where a row of a COCO file stands, for a message."""
        image_id = self.images[self.image[row]].id
        return f"{self.source}: entry {self.entry_of(row)} (image_id {image_id!r:.60})"

    def __repr__(self) -> str:
        kind = "detections" if "scores" in self.columns else "targets"
        return (
            f"Annotations({self.source!r}: {len(self.image):,} {kind}, {len(self.images):,} images)"
        )


def factorize[Key: Hashable](values: Sequence[Key]) -> tuple[list[Key], np.ndarray]:
    """The distinct values in order of appearance, and each value's index among them."""
    index = {value: place for place, value in enumerate(dict.fromkeys(values))}
    return list(index), np.fromiter(map(index.__getitem__, values), np.int64, len(values))


def name_of(image: Image) -> Id:
    return str(image.stem) if image.id is None else image.id


def id_key(value: Id) -> Id:
    """The form in which ids are compared, so that 42, "42" and "000042" are one."""
    is_number = isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 40
    return int(value) if is_number else value


def some(values: Iterable[object], most: int = 5) -> str:
    """A few values, for a message."""
    listed = list(values)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(f"{value!r:.60}" for value in listed[:most]) + more
