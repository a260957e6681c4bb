"""One file's rows as the columns that are scored, image after image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from torchmap.arrays.backend import argsort, offsets, rank_within, take
from torchmap.errors import InputError
from torchmap.geometry import scored_fields
from torchmap.geometry.boxes import convert_boxes
from torchmap.geometry.skeletons import lengths_of
from torchmap.inputs.masks import ImageMasks
from torchmap.inputs.sides import Side
from torchmap.io.annotations import Annotations, Image, LazyShapes, id_key, name_of, some
from torchmap.options import Options
from torchmap.protocols import FLAGS, Protocol
from torchmap.structures import ClassList, Detections, Objects, Targets


@dataclass(frozen=True)
class FileRows:
    """Some rows of a file, in the order of the images that are scored.

    Attributes:
        labels: That of each of the file's categories.
        image: Each row's place among `images`, ascending.
        sizes: `(images, 2)` widths and heights, if normalized coordinates are to become pixels.
    """

    annotations: Annotations
    labels: np.ndarray
    images: Sequence[Image]
    rows: np.ndarray
    image: np.ndarray
    sizes: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        annotations: Annotations,
        labels: np.ndarray,
        images: Sequence[Image],
        places: np.ndarray,
    ) -> FileRows:
        """`places` has that of each of the file's images among `images`, or -1 to leave it out."""
        image = take(places, annotations.image)
        rows = np.arange(len(image))
        if (image[1:] < image[:-1]).any() or (image[:1] < 0).any():
            rows = argsort(image)[np.count_nonzero(image < 0) :]
            image = take(image, rows)
        return cls(annotations, labels, images, rows, image)

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.image, minlength=len(self.images))

    def keep(self, places: np.ndarray) -> FileRows:
        return replace(self, rows=take(self.rows, places), image=take(self.image, places))

    def of_images(self, images: np.ndarray) -> FileRows:
        """Only these, which are ascending."""
        if len(images) == len(self.images):
            return self
        place = np.full(len(self.images), -1)
        place[images] = np.arange(len(images))
        kept = self.keep(np.flatnonzero(take(place, self.image) >= 0))
        return replace(
            kept,
            images=[self.images[image] for image in images.tolist()],
            image=take(place, kept.image),
            sizes=None if self.sizes is None else self.sizes[images],
        )

    def row_labels(self) -> np.ndarray:
        return take(self.labels, take(self.annotations.category, self.rows))

    def upright(self, box_format: str = "xyxy") -> np.ndarray:
        boxes = self._in_pixels(take(self.annotations.boxes, self.rows))
        return convert_boxes(boxes, self.annotations.box_format, box_format)

    def _in_pixels(self, values: np.ndarray) -> np.ndarray:
        """`(N, 2 K)` pairs of x and y."""
        if not self.annotations.normalized or self.sizes is None:
            return values
        return values * take(np.tile(self.sizes, values.shape[1] // 2), self.image)

    def side(self, options: Options) -> Side:
        masks = self.masks() if "masks" in scored_fields(options) else None
        return Side(self.objects(options), self.class_lists(options.rules), masks)

    def objects(self, options: Options) -> Objects:
        """Boxes are in the options' format, which is "xyxyxyxy" for any rotated ones."""
        file, fields = self.annotations, scored_fields(options)
        is_found = "scores" in file.columns
        columns = {name: take(column, self.rows) for name, column in file.columns.items()}
        for name in columns.keys() & {"area", *FLAGS}:
            if not (columns[name] if name in FLAGS else ~np.isnan(columns[name])).any():
                del columns[name]  # it says nothing

        absent = take(np.isnan(file.boxes[:, 0]), self.rows)
        needs_boxes = "boxes" in fields or (is_found and options.nms_iou_threshold is not None)
        if needs_boxes and absent.any():
            where = file.describe(int(self.rows[absent.argmax()]))
            if "boxes" not in fields:
                raise InputError(f"{where} has no 'bbox', which NMS needs.")
            raise InputError(f"{where} has no 'bbox'. For masks or keypoints, pass `iou_type`.")
        if options.box_format == "xyxyxyxy" and file.corners is not None:
            columns["boxes"] = self._in_pixels(take(file.corners, self.rows))
        elif needs_boxes or not absent.all():
            columns["boxes"] = self.upright(options.box_format)
            if is_found and "area" not in columns and "masks" in fields:
                columns["area"] = self.upright("xywh")[:, 2:].prod(1)  # as in pycocotools

        if "masks" in fields:
            columns["entry"] = rank_within(self.image)
        if "keypoints" in fields:
            columns["keypoints"] = self.keypoints(options)
        return (Detections if is_found else Targets)(self.counts, self.row_labels(), **columns)

    def keypoints(self, options: Options) -> np.ndarray:
        count, lengths = options.keypoint_count, lengths_of(self.row_labels(), options)
        if not len(self.rows):
            return np.zeros((0, count, 3))
        points = self._shapes().keypoints(self.annotations, self.rows, count, lengths)
        flat = self._in_pixels(points[..., :2].reshape(len(points), 2 * count))
        points[..., :2] = flat.reshape(len(points), count, 2)
        return points

    def masks(self) -> list[ImageMasks]:
        if not len(self.rows):
            return [ImageMasks(self.annotations.source, None, [])] * len(self.images)
        return self._shapes().masks(self.annotations, self.rows, offsets(self.counts), self.images)

    def _shapes(self) -> LazyShapes:
        if self.annotations.shapes is None:
            raise InputError(f"{self.annotations.source} holds only boxes. Check `iou_type`.")
        return self.annotations.shapes

    def class_lists(self, rules: Protocol) -> dict[str, ClassList]:
        """The lists of classes that the rules need of the ground truth."""
        if not rules.class_lists:
            return {}
        pairs = list(zip(self.annotations.categories, self.labels.tolist()))
        label_of = {id_key(c.name): label for c, label in pairs if c.name}
        label_of |= {id_key(c.id): label for c, label in pairs if c.id is not None}
        self._require_lists(rules)
        lists = {}
        for name in rules.class_lists:
            keys = (map(id_key, getattr(image, name) or ()) for image in self.images)
            by_image = [[label_of[key] for key in listed if key in label_of] for listed in keys]
            flat = np.array([label for image in by_image for label in image], np.int64)
            lists[name] = ClassList(np.array(list(map(len, by_image)), np.int64), flat)
        return lists

    def _require_lists(self, rules: Protocol) -> None:
        need = f"{self.annotations.source}: these rules need to know which classes each image was"
        if rules.federated:
            for image in self.images:
                if image.negative is None or image.not_exhaustive is None:
                    raise InputError(
                        f"{need} checked for, and {name_of(image)!r} lacks 'neg_category_ids' or "
                        "'not_exhaustive_category_ids'. Is this an LVIS file?"
                    )
        elif self.images and all(image.negative is None for image in self.images):
            raise InputError(f"{need} checked for. Pass the CSV of image labels as `verified`.")


def in_pixels(sides: Sequence[FileRows], needed: bool) -> list[FileRows]:
    """The sides with their images' sizes, if normalized coordinates have to become pixels and can.

    Unless they are `needed`, sides that are all normalized can do without.
    """
    normalized, images = [side for side in sides if side.annotations.normalized], sides[0].images
    if not normalized:
        return list(sides)
    in_use = np.flatnonzero(sum(side.counts for side in normalized)).tolist()
    if not (lacking := [name_of(images[place]) for place in in_use if images[place].size is None]):
        sizes = np.array([image.size or (1, 1) for image in images], np.float64).reshape(-1, 2)
        return [replace(side, sizes=sizes) for side in sides]
    has_pictures = any(side.annotations.size_of for side in sides)
    are_alike = all(side.annotations.normalized or not len(side.rows) for side in sides)
    if are_alike and not (needed or has_pictures):
        return list(sides)  # IoU is the same at any scale
    remedy = (
        "There is no picture of that name." if has_pictures else "Pass `images` or `image_size`."
    )
    raise InputError(
        f"{normalized[0].annotations.source} holds normalized boxes, but the size of "
        f"{some(lacking, 3)} is unknown. {remedy}"
    )
