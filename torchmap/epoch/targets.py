"""Targets that are tensors, as the ground truth for a file of detections or a saved run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchmap.align.classes import CategoryIds
from torchmap.align.columns import annotations_of
from torchmap.align.truth import GroundTruth
from torchmap.arrays.backend import to_numpy
from torchmap.errors import InputError
from torchmap.inputs.batch import ids_in, read_fields, targets_in
from torchmap.inputs.fields import Images
from torchmap.inputs.sides import Side
from torchmap.io.annotations import Category
from torchmap.options import Options
from torchmap.scoring.identity import one_for_each_id


def truth_of_tensors(
    target: Images, options: Options, category_ids: CategoryIds | None, by_position: bool
) -> GroundTruth:
    """`category_ids` has the file's id or name for each label."""
    objects, lists, masks = targets_in(
        read_fields(target, "target", options, torch.device("cpu")), options
    )
    ids: list[Any] = list(range(len(objects.counts))) if by_position else ids_in(target)
    if None in ids:
        raise InputError("Beside a file of detections, each target needs its 'image_id'.")
    objects = objects.map(to_numpy)
    if objects.valid is not None:
        rows = np.split(objects.valid, objects.starts()[1:-1])
        masks = masks and [image.only(np.flatnonzero(valid)) for image, valid in zip(masks, rows)]
        objects = objects.keep(np.flatnonzero(objects.valid))
    if (objects.labels % 1).any():
        raise InputError("The targets' labels must be whole numbers.")
    objects = replace(objects, labels=objects.labels.astype(np.int64))

    images = one_for_each_id(objects, ids)
    side = Side(
        objects.of_images(images),
        {name: table.map(to_numpy).of_images(images) for name, table in lists.items()},
        masks and [masks[image] for image in images],
    )
    annotations = annotations_of("The targets", side, [ids[image] for image in images], options)
    classes = {category.id: category for category in annotations.categories}
    given = category_ids.tolist() if hasattr(category_ids, "tolist") else category_ids  # type: ignore[union-attr]
    for label, key in given.items() if isinstance(given, Mapping) else enumerate(given or ()):
        classes[label] = Category(None, key) if isinstance(key, str) else Category(key)
    annotations = replace(annotations, categories=list(classes.values()))
    return GroundTruth(annotations, np.array(list(classes), np.int64))
