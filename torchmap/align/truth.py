"""A ground truth, with its labels, its skeleton and its images settled once for every caller."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from torchmap.align.classes import CategoryIds, label_targets, number_of, title_of
from torchmap.align.images import ImageIndex, with_sizes
from torchmap.align.rows import FileRows, in_pixels
from torchmap.arrays.backend import moved
from torchmap.errors import InputError, warn
from torchmap.geometry import scored_fields
from torchmap.hierarchy import names_in
from torchmap.inputs.sides import Side
from torchmap.io.annotations import Annotations, Image, name_of
from torchmap.io.readers import as_annotations
from torchmap.options import BOX_WIDTHS, Options, is_3d
from torchmap.protocols import FREQUENCIES
from torchmap.results.evaluation import Evaluation
from torchmap.structures import Batch, ImageId


class GroundTruth:
    """A file's annotations, and the label of each of its categories."""

    def __init__(self, annotations: Annotations, labels: np.ndarray) -> None:
        self.annotations, self.labels = annotations, labels
        self.index = ImageIndex(annotations.images)
        self._columns: tuple[Options, Side, list[np.ndarray]] | None = None

    @classmethod
    def of(
        cls, annotations: Annotations, options: Options, category_ids: CategoryIds | None = None
    ) -> GroundTruth:
        if is_3d(options.box_format):
            raise InputError(
                f"{options.box_format!r} boxes are 3D, but {annotations.source} is read as 2D. "
                "Pass the targets as tensors."
            )
        if "scores" in annotations.columns:
            raise InputError("The ground truth has scores. Are the two sides swapped?")
        annotations = annotations.with_classes(names_in(options.class_hierarchy))
        return cls(annotations, label_targets(annotations, category_ids, options.class_names))

    @classmethod
    def for_tensors(
        cls, source: Any, options: Options, category_ids: CategoryIds | None
    ) -> GroundTruth:
        """Here `box_format` describes the tensors, and a text file only if it cannot be corners."""
        try:
            annotations = as_annotations(source, scored=False)
        except InputError:
            if options.box_format not in ("xywh", "cxcywh"):
                raise
            annotations = as_annotations(source, False, options.box_format)
        has_numbers = None not in map(number_of, annotations.categories)
        if category_ids is None and not (has_numbers or options.class_names):
            raise InputError(
                f"The classes of {annotations.source} have no numbers. Pass `category_ids` or "
                "`class_names` with the class of each label, such as ['cat', 'dog']."
            )
        return cls.of(annotations, options, category_ids)

    def settle(self, options: Options, sigmas: Sequence[float] | None = None) -> Options:
        """The options with the file's names, frequencies and skeleton, where none are stated."""
        classes = list(zip(self.labels.tolist(), self.annotations.categories))
        known = {label: c.frequency for label, c in classes if c.frequency in FREQUENCIES}
        facts: dict[str, Any] = {
            "class_names": {label: title_of(c) for label, c in classes} | dict(options.class_names),
            "class_frequencies": known | dict(options.class_frequencies) or None,
        }
        sigmas = self.annotations.sigmas or sigmas
        if sigmas and "keypoints" in options.iou_types and "keypoint_sigmas" not in options.stated:
            facts["keypoint_sigmas"] = sigmas
            if len(set(sigmas)) == 1:
                warn(f"Each sigma is {sigmas[0]:.3g}, unless you pass `keypoint_sigmas`.")
        return options.changed(**facts)

    @cached_property
    def sized_images(self) -> list[Image]:
        return with_sizes(self.annotations.images, [self.annotations])

    def find(self, ids: Sequence[ImageId]) -> tuple[np.ndarray, list[ImageId]]:
        """The places of some images, and the ids that the file has for those."""
        places = self.index.by_key(ids)
        if (places < 0).any():
            unknown = ids[int(places.argmin())]
            raise InputError(
                "With an annotation file, each prediction needs the 'image_id' of its image."
                if unknown is None
                else f"{self.annotations.source} has no image with the id or name {unknown!r}."
            )
        return places, [name_of(self.annotations.images[place]) for place in places.tolist()]

    def targets_at(self, places: np.ndarray, options: Options, device: object) -> Side:
        """The targets of some images, as flat tensors."""
        if self._columns is None or self._columns[0] is not options:
            whole = self._whole(options)
            self._columns = options, whole, [t.starts() for t in (whole[0], *whole[1].values())]
        _, (objects, lists, masks), starts = self._columns
        objects, *listed = (
            table.of_images(places, first).map(partial(moved, device=device))
            for table, first in zip((objects, *lists.values()), starts)
        )
        masks = None if masks is None else [masks[place] for place in places]
        return Side(objects, dict(zip(lists, listed)), masks)

    def _whole(self, options: Options) -> Side:
        """Rotated boxes stay so, until the detections show that they are upright."""
        file, fields = self.annotations, scored_fields(options)
        images = self.sized_images if file.normalized or "masks" in fields else file.images
        rows = FileRows.of(file, self.labels, images, np.arange(len(images)))
        if BOX_WIDTHS[options.box_format] > 4 or (file.corners is not None and "boxes" in fields):
            options = replace(options, box_format="xyxyxyxy")
        return in_pixels([rows], needed=fields != {"boxes"})[0].side(options)

    @cached_property
    def _is_turned(self) -> bool:
        corners = self.annotations.corners
        return corners is not None and bool(np.diff(corners.reshape(-1, 4, 2), axis=1).all(2).any())

    def describe_lost_rotation(self, batch: Batch, options: Options) -> str | None:
        boxes = batch.detections.boxes
        is_upright = boxes is not None and boxes.shape[1] == 4 and len(boxes) > 0
        if is_upright and scored_fields(options) == {"boxes"} and self._is_turned:
            return "Only the targets are rotated, so their upright bounds are scored."
        return None

    def described(self, result: Evaluation, images: Sequence[Image] | None = None) -> Evaluation:
        """The result with what the file says of its images, which by default its ids name."""
        if images is None and result.has_ids:
            listed = vars(self).get("sized_images", self.annotations.images)
            images = [listed[place] for place in self.index.by_key(result.image_ids)]
        if images is None:
            return result
        return replace(
            result,
            image_files=[image.file or str(name_of(image)) for image in images],
            image_sizes=[image.size for image in images],
            image_fields=self.annotations.image_fields,
        )
