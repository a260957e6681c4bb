"""Read ground truth and detections, in whatever format they are."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from torchmap.errors import InputError, one_of, warn
from torchmap.geometry.rotated import RotatedBoxes
from torchmap.io.annotations import Annotations, Image, Progress, Source, some
from torchmap.io.columns import UPRIGHT, parse_columns
from torchmap.io.discovery import find
from torchmap.io.files import clean, stem_of
from torchmap.io.formats import FORMATS, coco, ultralytics
from torchmap.io.formats.open_images import with_verified
from torchmap.io.names import named, read_names
from torchmap.io.pictures import Pictures, Size, pictures_beside
from torchmap.io.splits import Split
from torchmap.options import by_label

Location = str | PathLike[str]
Names = Location | Sequence[str] | Mapping[int, str]


class ReadingArguments(TypedDict, total=False):
    """What can be said about a file. Each is needed only where the file leaves it open.

    Attributes:
        columns: What each column of a table or a text file holds, as in "class,x1,y1,x2,y2,score".
            The names are image, class, score, x1 y1 x2 y2, x y w h, cx cy, iscrowd, difficult and
            valid. `_` skips one, and `...` the rest.
        box_format: The layout of text files, if they turn out to be in pixels.
        scale: Whether coordinates are pixels or fractions of the image.
        names: Class names by index: a `.names` or `data.yaml` file, a list or a dict. They serve
            files that bring none of their own.
        images: The folder of pictures, whose sizes turn normalized boxes into pixels. That of a
            `labels` folder is found without it.
        image_size: Instead, one `(width, height)` for all, whatever the files say.
        split: A file that lists the images to score, one on each line. For a `data.yaml`, "train",
            "val" or "test".
        progress: Wraps the list of files as it is read, as `tqdm` does.
    """

    columns: str | Sequence[str] | None
    box_format: Literal["xyxy", "xywh", "cxcywh"] | None
    scale: Literal["pixels", "normalized"] | None
    names: Names | None
    images: Location | None
    image_size: tuple[float, float] | None
    split: Location | None
    progress: Progress


def read_ground_truth(
    path: Location,
    format: str | None = None,
    *,
    verified: Location | None = None,
    **arguments: Unpack[ReadingArguments],
) -> Annotations:
    """Read ground truth, to pass to `evaluate()` as `target`.

    Args:
        path: A file, or a folder with a file for each image.
        format: One of those that the command's manual lists. By default the suffix and the content
            decide, and an unclear case is an error.
        verified: Open Images' CSV of the labels that were verified for each image.
        **arguments: See `ReadingArguments`.
    """
    annotations = _read(Path(path), False, format, arguments)
    annotations = _untangled(replace(named(annotations, annotations.names), names={}))
    return annotations if verified is None else with_verified(annotations, Path(verified))


def read_detections(
    path: Location,
    format: str | None = None,
    *,
    first_id: int | None = None,
    image_ids: Literal["ids", "names"] | None = None,
    **arguments: Unpack[ReadingArguments],
) -> Annotations:
    """Read detections, to pass to `evaluate()` as `preds`. See `read_ground_truth`.

    With `names`, the category ids of a list of COCO results are taken as indices into them.

    Args:
        first_id: The id that the file gives the model's first class, such as 0 or 1.
        image_ids: Whether its image ids are the ground truth's ids or file names, if they fit both.
    """
    one_of("image_ids", image_ids, (None, "ids", "names"))
    found = _read(Path(path), True, format, arguments)
    return replace(found, first_id=first_id, image_ids=image_ids or found.image_ids)


def is_annotations(value: Any) -> bool:
    """Whether `as_annotations` takes this, which otherwise would be tensors."""
    if isinstance(value, list | tuple):
        return bool(value) and isinstance(value[0], Mapping) and "category_id" in value[0]
    if isinstance(value, Mapping):
        return "annotations" in value
    return isinstance(value, Annotations | str | PathLike) or isinstance(
        getattr(value, "dataset", None), Mapping
    )


def as_annotations(value: Any, scored: bool, box_format: Any = None) -> Annotations:
    """From a reader's result, a path, a `COCO` object, or COCO's dict, list or array.

    `box_format` is the layout of text files in pixels.
    """
    if isinstance(value, Annotations):
        return value
    if isinstance(value, str | PathLike):
        return (read_detections if scored else read_ground_truth)(value, box_format=box_format)
    if isinstance(value, np.ndarray) and scored:
        return coco.from_array(value)
    content = getattr(value, "dataset", value)
    if isinstance(content, Mapping):
        content = {"annotations": [], **content}  # a test set has none
    source = "The results" if scored else "The ground truth"
    return coco.from_content(source, content, scored, is_loaded=hasattr(value, "dataset"))


def _read(path: Path, scored: bool, format: str | None, given: ReadingArguments) -> Annotations:
    if unknown := given.keys() - ReadingArguments.__annotations__.keys():
        raise InputError(f"The readers have no argument {min(unknown)!r}.")
    box_format = one_of("box_format", given.get("box_format"), (None, *UPRIGHT))
    scale = one_of("scale", given.get("scale"), (None, "pixels", "normalized"))
    names, split, progress = given.get("names"), given.get("split"), given.get("progress", iter)
    columns = () if (stated := given.get("columns")) is None else parse_columns(stated, scored)
    others = [Path(value) for value in (names, split) if isinstance(value, str | PathLike)]
    found = find(path, format, scored, bool(columns), others)
    by_index = _names(found.names) or _names(names)

    is_named = split in ultralytics.SPLITS and not Path(str(split)).is_file()
    if is_named and not scored and found.format is not FORMATS["ultralytics"]:
        raise InputError(
            f"{path} is not a data.yaml, so `split` has to be a file that lists images."
        )
    chosen, files = None if split is None or is_named else Split(Path(split)), found.files
    if chosen is not None and not found.format.one_file and found.format.only != "detections":
        files = [file for file in files if chosen.has(stem_of(file.name))] or files
    source = Source(
        path,
        progress(files),
        scored,
        format,
        box_format,
        scale,
        set(by_index.values()),
        str(split) if is_named else None,
        progress,
        columns,
        ultralytics.sigmas_of(Path(names)) if isinstance(names, str | PathLike) else None,
    )
    annotations = found.format.read(source)
    annotations = replace(annotations, names=annotations.names or by_index)
    if scale is not None:
        annotations = replace(annotations, normalized=scale == "normalized")

    if not scored and path.is_dir() and ".txt" in found.format.suffixes:
        annotations = _with_pictures(annotations, path, pictures_beside(path))
    if (size := given.get("image_size")) is not None:
        annotations = replace(annotations, size_of=partial(_one_size, size), stated_size=size)
    elif (images := given.get("images")) is not None:
        annotations = replace(annotations, size_of=Pictures(Path(images)).size_of)
    return annotations if chosen is None else chosen.of(annotations)


def _with_pictures(labels: Annotations, folder: Path, pictures: list[Path]) -> Annotations:
    """A picture without a label file has no objects."""
    files, stems = {stem_of(file.name): file for file in pictures}, {i.stem for i in labels.images}
    if not stems or not stems <= files.keys():
        return labels  # these are not its pictures, or not all of them
    backgrounds = [
        Image(None, file.name, stem) for stem, file in files.items() if stem not in stems
    ]
    return replace(
        labels, images=[*labels.images, *backgrounds], size_of=Pictures(folder, pictures).size_of
    )


def _untangled(targets: Annotations) -> Annotations:
    """Corners whose outline crosses itself have only one order in which it does not."""
    if targets.corners is None:
        return targets
    crossed = np.flatnonzero(RotatedBoxes(targets.corners, "xyxyxyxy").malformed)
    if not len(crossed):
        return targets
    files = dict.fromkeys(targets.images[image].file for image in targets.image[crossed])
    warn(
        f"{targets.source}: the corners of {len(crossed):,} boxes cross over, and are put in "
        f"order. See {some(files, 3)}."
    )
    points = targets.corners.reshape(-1, 4, 2).copy()
    x, y = (points[crossed] - points[crossed].mean(1, keepdims=True)).transpose(2, 0, 1)
    points[crossed] = points[crossed[:, None], np.arctan2(y, x).argsort(1)]
    return replace(targets, corners=points.reshape(-1, 8))


def _one_size(size: Size, stem: str) -> Size:
    return size


def _names(names: Names | None) -> dict[int, str]:
    if isinstance(names, str | PathLike):
        return read_names(names)
    return {index: clean(name) for index, name in by_label("names", names).items()}
