"""Join what two readers returned into one batch, and score it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from torchmap.arrays.backend import Device
from torchmap.engine.ancestors import with_ancestors
from torchmap.engine.cells import number_cells
from torchmap.engine.lanes import lanes_of
from torchmap.engine.selection import select
from torchmap.errors import InputError, Warner, warn
from torchmap.geometry import scored_fields
from torchmap.hierarchy import names_in
from torchmap.inputs.bands import with_bands
from torchmap.inputs.masks import ImageMasks, reduce_masks
from torchmap.io.annotations import Annotations, name_of
from torchmap.io.join.classes import Classes
from torchmap.io.join.evidence import note_surprises, refuse_misreadings, sample_overlaps
from torchmap.io.join.images import join_images
from torchmap.io.join.numbering import join_classes
from torchmap.io.join.sides import Side, image_sizes, with_sizes
from torchmap.options import BOX_WIDTHS, Options
from torchmap.protocols import FREQUENCIES
from torchmap.results.scored import Scored
from torchmap.scoring.identity import id_order
from torchmap.scoring.labels import LabelPairs
from torchmap.scoring.steps import Contents, score
from torchmap.structures import Batch, Detections, ImageId, Targets


def score_files(
    detections: Annotations, targets: Annotations, options: Options, device: Device
) -> Scored:
    if "scores" not in detections.columns or "scores" in targets.columns:
        raise InputError("evaluate() takes read_detections() first and read_ground_truth() second.")
    options = _with_file_facts(options, detections, targets)
    targets = targets.with_classes(names_in(options.class_hierarchy))
    images, readings = join_images(detections, targets)
    order = sorted(range(len(images)), key=lambda i: id_order(name_of(images[i])))
    images, new_place = [images[i] for i in order], np.append(np.argsort(order), -1).astype(int)
    fields = scored_fields(options)
    if detections.normalized or targets.normalized or "masks" in fields:
        images = with_sizes(images, (targets, detections))
    theirs = Side.of(targets, new_place[targets.image], images)

    def joined(places: np.ndarray) -> tuple[Side, np.ndarray | None, LabelPairs]:
        ours = Side.of(detections, new_place[places[detections.image]], images)
        sizes = image_sizes([ours, theirs], needed=fields != {"boxes"})
        return ours, sizes, sample_overlaps(ours, theirs, sizes)

    ours, sizes, overlaps = max(map(joined, readings), key=lambda join: len(join[2].predicted))
    batch = _batch(ours, theirs, sizes, options)
    refuse_misreadings(ours, theirs, sizes, overlaps)
    classes = join_classes(detections, targets, overlaps)
    batch = Batch(
        replace(batch.detections, labels=classes.detections[batch.detections.labels]),
        replace(batch.targets, labels=classes.targets[batch.targets.labels]),
        **theirs.class_lists(classes.targets, options.rules),
    )
    options = _with_class_facts(options, classes, targets)
    note_surprises(targets, overlaps, options.rules)

    within_classes = not (options.micro or options.class_hierarchy)
    ready = _with_masks(batch, ours, theirs, options, device, for_ap=within_classes)
    contents = Contents(select(ready, options), [name_of(image) for image in images])
    result = replace(
        score(lambda: contents, options, Warner()),
        image_sizes=[image.size for image in images],
        image_fields=targets.image_fields,
        load_masks=partial(_masks_of, ours, theirs) if "masks" in fields else None,
        about={"ground truth": _short(targets.source), "detections": _short(detections.source)},
        listed_classes=classes.targets.tolist(),
        image_files=[image.file or str(name_of(image)) for image in images],
    )
    if "masks" in scored_fields(options):  # only the analyses need overlaps between classes
        return replace(result, load_inputs=partial(_in_full, batch, ours, theirs, options, device))
    return result


def _with_class_facts(options: Options, classes: Classes, targets: Annotations) -> Options:
    """The options with the files' names and frequencies, where the user gave none."""
    frequencies = {
        label: FREQUENCIES[category.frequency]
        for label, category in zip(classes.targets.tolist(), targets.categories)
        if category.frequency in FREQUENCIES
    }
    return replace(
        options,
        class_names=classes.names | dict(options.class_names),
        class_frequencies=frequencies | dict(options.class_frequencies),
    )


def _with_file_facts(options: Options, detections: Annotations, targets: Annotations) -> Options:
    """The options with the box format to score in, and the files' skeleton unless one is stated."""
    stated, sides = options.stated or {}, (detections, targets)
    is_rotated = all(side.corners is not None for side in sides)
    if "box_format" in stated:
        is_rotated = BOX_WIDTHS[options.box_format] > 4
    elif targets.corners is not None and not is_rotated and scored_fields(options) == {"boxes"}:
        edges = np.diff(targets.corners.reshape(-1, 4, 2), axis=1)
        if edges.all(2).any() and len(detections.image):
            warn(
                "The targets are rotated and the detections are not, so upright bounds are scored."
            )
    upright = "xywh" if "xywh" in (detections.box_format, targets.box_format) else "xyxy"
    is_rotated &= "boxes" in scored_fields(options)
    sigmas = options.keypoint_sigmas
    if "keypoint_sigmas" not in stated and "keypoints" in scored_fields(options):
        sigmas = tuple(targets.sigmas or detections.sigmas or sigmas)
        if len(set(sigmas)) == 1:
            warn(
                f"Each keypoint gets a sigma of {sigmas[0]:.3g}, unless you pass `keypoint_sigmas`."
            )
    return replace(
        options, box_format="xyxyxyxy" if is_rotated else upright, keypoint_sigmas=sigmas
    )


def _batch(detections: Side, targets: Side, sizes: np.ndarray | None, options: Options) -> Batch:
    """The rows of both sides, labelled with each one's own index into its categories."""
    bbox = "boxes" in scored_fields(options)
    ours = detections.columns(sizes, options, bbox or options.nms_iou_threshold is not None)
    return Batch(
        Detections(detections.counts, **ours),
        Targets(targets.counts, **targets.columns(sizes, options, bbox)),
    )


def _with_masks(
    batch: Batch,
    detections: Side,
    targets: Side,
    options: Options,
    device: Device,
    for_ap: bool,
) -> Batch:
    """With `for_ap`, only the masks and the overlaps that AP depends on are worked out."""
    if "masks" not in scored_fields(options):
        return batch.for_engine(device)
    sides, needed = [detections, targets], np.arange(len(batch.detections))
    floor = lanes_of(options.rules).floor if for_ap else None
    if for_ap and batch.detections.area is not None:  # their size is known without their mask
        tables = batch.detections, batch.targets
        cell, target_cell = number_cells(
            [t.image_of_row() for t in tables], [t.labels for t in tables]
        )
        needed = np.flatnonzero(np.isin(cell, target_cell) | np.isnan(batch.detections.area))
        sides[0] = replace(
            detections, rows=detections.rows[needed], counts=tables[0].counts_of(needed)
        )
    ours, theirs = (side.masks() for side in sides)
    part = reduce_masks(
        replace(batch, detections=batch.detections.keep(needed)), ours, theirs, floor
    )
    part = with_bands(part, ours, theirs, options)
    pixels, pairs = np.zeros(len(batch.detections), np.int64), part.mask_overlaps
    assert pairs is not None and part.detections.mask_pixels is not None
    pixels[needed] = part.detections.mask_pixels
    detection, target = pairs.rows_in(part.detections, part.targets)
    pairs = pairs.moved(batch.detections, batch.targets, needed[detection], target)
    whole = replace(batch.detections, mask_pixels=pixels)
    return replace(part, detections=whole, mask_overlaps=pairs).for_engine(device)


def _in_full(
    batch: Batch, detections: Side, targets: Side, options: Options, device: Device
) -> Batch:
    whole = _with_masks(batch, detections, targets, options, device, for_ap=False)
    return with_ancestors(select(whole, options), options)


def _masks_of(detections: Side, targets: Side, image_id: ImageId) -> list[ImageMasks]:
    place = list(map(name_of, targets.images)).index(image_id)  # type: ignore[arg-type]
    return [side.of_image(place).masks()[0] for side in (detections, targets)]


def _short(path: str) -> str:
    """Enough to tell runs apart. A report that is sent on should not show the rest."""
    return "/".join(Path(path).parts[-2:])
