"""Align a file of detections with a ground truth, and score them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchmap.align.classes import label_detections, title_of
from torchmap.align.doubts import Doubts
from torchmap.align.images import other_places, place_images, unlisted_images, with_sizes
from torchmap.align.numbering import with_classes
from torchmap.align.rows import FileRows, in_pixels
from torchmap.align.truth import GroundTruth
from torchmap.arrays.backend import CPU, Device
from torchmap.engine.ancestors import with_ancestors
from torchmap.engine.cells import number_cells
from torchmap.engine.lanes import lanes_of
from torchmap.engine.selection import select
from torchmap.errors import InputError, Warner, warn
from torchmap.geometry import scored_fields
from torchmap.geometry.boxes import convert_boxes
from torchmap.inputs.masks import ImageMasks, runs_of
from torchmap.inputs.sides import Side, paired
from torchmap.io.annotations import Annotations, name_of, some
from torchmap.options import BOX_WIDTHS, Options
from torchmap.results.evaluation import Evaluation
from torchmap.scoring.identity import id_order
from torchmap.scoring.steps import Contents, score
from torchmap.structures import Batch, ImageId


class Choice(NamedTuple):
    """What to score of the ground truth: the places of some images, and some labels."""

    images: Collection[int]
    labels: Collection[int] | None = None


def score_files(
    detections: Annotations,
    truth: GroundTruth,
    options: Options,
    device: Device = CPU,
    choice: Choice | None = None,
) -> Evaluation:
    """All rows are aligned and looked at for mistakes, even if only a `choice` is scored."""
    if "scores" not in detections.columns:
        raise InputError("The detections have no scores. Are the two sides swapped?")
    if detections.settle is not None:
        detections = detections.settle(detections, truth.annotations)
    detections, numbering_note = with_classes(detections, truth.annotations)
    found, true, doubts, images_note = _aligned(detections, truth, options, choice)
    notes = [numbering_note, images_note, *doubts.about_reading(options)]
    if choice is None or choice.labels is None:
        notes += doubts.about_unknown_classes()
    if choice is None:
        notes += doubts.about_coverage()

    chooses_boxes = "box_format" in options.stated
    names = dict(zip(found.labels.tolist(), map(title_of, detections.categories)))
    options = truth.settle(options, detections.sigmas)
    options = options.changed(
        class_names=names | dict(options.class_names),
        box_format=_box_format(detections, truth.annotations, options),
    )
    batch = Batch(found.objects(options), true.objects(options), **true.class_lists(options.rules))  # type: ignore[arg-type]
    if not chooses_boxes:
        notes.append(truth.describe_lost_rotation(batch, options))
    for note in filter(None, notes):
        warn(note)

    for_ap = not (options.micro or options.class_hierarchy)
    selected = select(_with_masks(batch, found, true, options, for_ap).for_engine(device), options)
    contents = Contents(selected, [name_of(image) for image in true.images])
    labels = truth.labels.tolist() if choice is None or choice.labels is None else [*choice.labels]
    is_part = choice is not None and len(true.images) < len(truth.annotations.images)
    result = score(lambda: contents, options, Warner(), None, labels, is_part, judges_labels=False)
    if late_note := doubts.about_score(result):
        warn(late_note)

    sources = {"ground truth": truth.annotations.source, "detections": detections.source}
    result = replace(
        truth.described(result, true.images if len(true.images) == len(result.image_ids) else None),
        notes=(*filter(None, [*notes, late_note]), *result.notes),
        # Enough to tell runs apart. A report that is sent on should not show the rest of a path.
        about={side: "/".join(Path(path).parts[-2:]) for side, path in sources.items()},
    )
    if "masks" not in scored_fields(options):
        return result
    in_full = partial(_in_full, batch, found, true, options, device)
    return replace(result, load_inputs=in_full, load_masks=partial(_masks_of, found, true))


def _aligned(
    detections: Annotations, truth: GroundTruth, options: Options, choice: Choice | None
) -> tuple[FileRows, FileRows, Doubts, str | None]:
    """The chosen rows of each side, the doubts about all rows, and a note on added images."""
    targets, fields = truth.annotations, scored_fields(options)
    places = place_images(detections, truth.index, targets.source)
    images, added = list(targets.images), dict(unlisted_images(detections, targets, places))
    places[list(added)] = len(images) + np.arange(len(added))
    images += added.values()
    for place, image in zip(places.tolist(), detections.images):
        if image.size is not None and place >= 0 and images[place].size is None:
            images[place] = images[place]._replace(size=image.size)
    if detections.normalized or targets.normalized or "masks" in fields:
        images = with_sizes(images, (targets, detections))

    order = sorted(range(len(images)), key=lambda place: id_order(name_of(images[place])))
    images, new_place = [images[place] for place in order], np.append(np.argsort(order), -1)
    new_place = new_place.astype(np.int64)
    labels = label_detections(detections.categories, targets.categories, truth.labels)
    found = FileRows.of(detections, labels, images, new_place[places])
    true = FileRows.of(targets, truth.labels, images, new_place)
    found, true = in_pixels([found, true], needed=fields != {"boxes"})

    by_name = other_places(detections, truth.index)
    renamed = (
        None if by_name is None else FileRows.of(detections, labels, images, new_place[by_name])
    )
    doubts = Doubts(found, true, renamed and replace(renamed, sizes=found.sizes))
    if choice is not None:
        chosen = np.unique(new_place[list(choice.images)])
        found, true = (_of_classes(s.of_images(chosen), choice.labels) for s in (found, true))
    note = (
        f"{len(added):,} images have detections but no ground truth, and are scored as images "
        f"without objects: {some(image.stem for image in added.values())}."
    )
    return found, true, doubts, note if added else None


def _of_classes(side: FileRows, labels: Collection[int] | None) -> FileRows:
    if labels is None or set(labels) >= set(side.labels.tolist()):
        return side
    return side.keep(np.flatnonzero(np.isin(side.row_labels(), list(labels))))


def _box_format(detections: Annotations, targets: Annotations, options: Options) -> str:
    """Rotated if that is stated, or if both sides are. Else xywh, if a file gives exact sizes."""
    is_rotated = detections.corners is not None and targets.corners is not None
    if "box_format" in options.stated:
        is_rotated = BOX_WIDTHS[options.box_format] > 4
    if is_rotated and "boxes" in scored_fields(options):
        return "xyxyxyxy"
    return "xywh" if "xywh" in (detections.box_format, targets.box_format) else "xyxy"


def _with_masks(
    batch: Batch, found: FileRows, true: FileRows, options: Options, for_ap: bool
) -> Batch:
    """With `for_ap`, only the masks and the overlaps that AP depends on are worked out."""
    if "masks" not in scored_fields(options):
        return batch
    detections, targets, needed = batch.detections, batch.targets, np.arange(len(batch.detections))
    if for_ap and detections.area is not None:  # their size is known without their mask
        cell, target_cell = number_cells(
            [found.image, true.image], [detections.labels, targets.labels]
        )
        needed = np.flatnonzero(np.isin(cell, target_cell) | np.isnan(detections.area))
    part: Any = paired(
        Side(detections.keep(needed), {}, found.keep(needed).masks()),
        Side(targets, {}, true.masks()),
        options,
        lanes_of(options.rules).floor if for_ap else None,
    )
    pixels = np.zeros(len(detections), np.int64)
    pixels[needed] = part.detections.mask_pixels
    detection, target = part.mask_overlaps.rows_in(part.detections, part.targets)
    return replace(
        batch,
        detections=replace(detections, mask_pixels=pixels),
        targets=part.targets,
        mask_overlaps=part.mask_overlaps.moved(detections, targets, needed[detection], target),
    )


def _in_full(
    batch: Batch, found: FileRows, true: FileRows, options: Options, device: Device
) -> Batch:
    """Only the analyses need the overlaps between classes, and the place of every mask."""
    whole = _with_masks(batch, found, true, options, for_ap=False)
    if scored_fields(options) == {"masks"}:
        sides = _placed(whole.detections, found, options), _placed(whole.targets, true, options)
        whole = replace(whole, detections=sides[0], targets=sides[1])
    return with_ancestors(select(whole.for_engine(device), options), options)


def _placed(objects: Any, rows: FileRows, options: Options) -> Any:
    """With the bounds of its mask for each row that has no box."""
    boxes = np.full((len(objects), 4), np.nan) if objects.boxes is None else objects.boxes.copy()
    if not len(lacking := np.flatnonzero(np.isnan(boxes[:, 0]))):
        return objects
    bounds = [
        runs_of([image]).boxes(np.full(len(image.masks), image.size[0]))
        for image in rows.keep(lacking).masks()
        if image.size
    ]
    boxes[lacking] = convert_boxes(np.concatenate(bounds), "xywh", options.box_format)
    return replace(objects, boxes=boxes)


def _masks_of(found: FileRows, true: FileRows, image_id: ImageId) -> Sequence[ImageMasks]:
    place = [name_of(image) for image in true.images].index(image_id)  # type: ignore[arg-type]
    return [side.of_images(np.array([place])).masks()[0] for side in (found, true)]
