"""Find the ground truth's image for each image of the detections."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from torchmap.errors import InputError, warn
from torchmap.io.annotations import Annotations, Id, Image, id_key, some
from torchmap.io.files import bare, stem_of


class ImageIndex:
    """Looks images up. Each method gives a place for each key, or -1."""

    def __init__(self, images: Sequence[Image]) -> None:
        self.images = images

    @cached_property
    def _ids(self) -> dict[Id, int]:
        return _lookup_of([image.id for image in self.images])

    @cached_property
    def _names(self) -> list[dict[Id, int]]:
        """By whole path, since each video has a 0001.jpg; by stem; and by that without a suffix."""
        files = [i.file or (i.id if isinstance(i.id, str) else None) for i in self.images]
        stems = [image.stem or (file and stem_of(file)) for image, file in zip(self.images, files)]
        return list(map(_lookup_of, (files, stems, [stem and bare(stem) for stem in stems])))

    @cached_property
    def names_clash(self) -> bool:
        """Whether some image is named after another's id, as when 0.jpg has the id 1."""
        as_ids = self.by_id([image.stem for image in self.images])
        return bool(((as_ids >= 0) & (as_ids != np.arange(len(as_ids)))).any())

    def by_id(self, keys: Sequence[Id | None]) -> np.ndarray:
        return _places(keys, self._ids)

    def by_name(self, keys: Sequence[Id | None]) -> np.ndarray:
        """If one side has kept a suffix that we do not know, images left over may still pair up."""
        files, stems, bare_stems = self._names
        names = [stem_of(key) if isinstance(key, str) else key for key in keys]
        places = _places(keys, files)
        places = np.where(places >= 0, places, _places(names, stems))
        if (places < 0).any():
            shorter = [bare(name) if isinstance(name, str) else name for name in names]
            for second in (_places(names, bare_stems), _places(shorter, stems)):
                places = np.where((places >= 0) | np.isin(second, places), places, second)
        return places

    def by_key(self, keys: Sequence[Id | None]) -> np.ndarray:
        """An `image_id` is an id. One that is none may be a name, unless numbers could be both."""
        places = self.by_id(keys)
        if (places >= 0).all():
            return places
        if self.names_clash:
            keys = [key if isinstance(id_key(key or 0), str) else None for key in keys]
        return np.where(places >= 0, places, self.by_name(keys))


def _lookup_of(keys: Sequence[Id | None]) -> dict[Id, int]:
    """The place of each key that is unique, as it is written or as a number."""
    lookup: dict[Id, int] = {}
    for forms in ([None if key is None else id_key(key) for key in keys], keys):
        uses = Counter(forms)
        lookup |= {
            key: place for place, key in enumerate(forms) if key is not None and uses[key] == 1
        }
    return lookup


def _places(keys: Sequence[Id | None], lookup: dict[Id, int]) -> np.ndarray:
    places = [-1 if key is None else lookup.get(key, lookup.get(id_key(key), -1)) for key in keys]
    return np.array(places, np.int64)


def place_images(detections: Annotations, index: ImageIndex, source: str) -> np.ndarray:
    """The place of each of a file's images in the ground truth, which was read from `source`."""
    ids = [image.id for image in detections.images]
    if _are_named(detections.images) and (_are_named(index.images) or (index.by_id(ids) < 0).all()):
        return _by_file(detections, index, source)
    if detections.image_ids == "ids":
        return index.by_id(ids)
    places = index.by_key(ids)
    if detections.image_ids == "names" or (places < 0).any():
        as_names = index.by_name(ids)
        gain = int((as_names >= 0).sum() - (places >= 0).sum())
        return as_names if gain > 0 or (gain == 0 and detections.image_ids) else places
    return places


def other_places(detections: Annotations, index: ImageIndex) -> np.ndarray | None:
    """Where the images would be if their ids were file names, if that is open too."""
    if detections.image_ids or _are_named(detections.images) or not index.names_clash:
        return None
    as_names = index.by_name([image.id for image in detections.images])
    return as_names if (as_names >= 0).all() else None


def _are_named(images: Sequence[Image]) -> bool:
    return any(image.stem for image in images)


def _by_file(detections: Annotations, index: ImageIndex, source: str) -> np.ndarray:
    """File names decide wherever they can, since two files may number their images differently."""
    stems = [image.stem for image in detections.images]
    places = index.by_name([image.file or image.stem for image in detections.images])
    listed = {image.stem for image in index.images} - {None}
    if unclear := [stem for stem, place in zip(stems, places) if place < 0 and stem in listed]:
        raise InputError(
            f"{source} has several images named {some(unclear, 3)}, and {detections.source} does "
            "not tell which it means. Give the detections as COCO results, with image ids."
        )
    claims = Counter(places[places >= 0].tolist())
    if twice := [i.file for i, place in zip(detections.images, places) if claims[place] > 1]:
        raise InputError(
            f"{detections.source} has several images that {source} does not tell apart: "
            f"{some(twice, 3)}."
        )
    if (places < 0).all() and not detections.lists_images:  # the files may be named after the ids
        return index.by_id(stems)
    return places


def unlisted_images(
    detections: Annotations, targets: Annotations, places: np.ndarray
) -> Iterator[tuple[int, Image]]:
    """The images that have detections but no label file, which tools omit if there is no object."""
    by_file, is_used = (
        _are_named(detections.images),
        np.bincount(detections.image, None, len(places)),
    )
    unknown = np.flatnonzero((places < 0) & (is_used > 0)).tolist()

    def name(image: Image) -> Id | None:
        return image.stem if image.id is None or (by_file and image.stem) else image.id

    if len(places) and (places < 0).all() and (unknown or not detections.lists_images):
        raise InputError(
            f"{detections.source} and {targets.source} have no image in common: one has "
            f"{some(map(name, detections.images), 2)}, the other "
            f"{some(map(name, targets.images), 2) or 'none'}. Images are joined by file name "
            "without its suffix, or else by id."
        )
    if detections.is_split and targets.is_split:
        return
    if unknown and targets.lists_images:
        raise InputError(
            f"{detections.source} has detections on images that {targets.source} does not list: "
            f"{some(name(detections.images[i]) for i in unknown)}. Check that both are of the same "
            "split."
        )
    for place in unknown:
        image = detections.images[place]
        yield place, image._replace(id=None, stem=str(name(image)))


def with_sizes(images: Sequence[Image], sides: Sequence[Annotations]) -> list[Image]:
    """The size that is stated for normalized boxes, else the file's, else the picture's."""
    stated = next(filter(None, (side.stated_size for side in sides)), None)
    if stated and any(side.normalized for side in sides):
        if stale := [i.size for i in images if i.size and tuple(i.size) != tuple(stated)]:
            sizes = ", ".join(f"{w:g}x{h:g}" for w, h in list(dict.fromkeys(stale))[:3])
            warn(
                f"`image_size` replaces the size given for {len(stale):,} images, such as {sizes}."
            )
        return [image._replace(size=stated) for image in images]
    size_of = next(filter(None, (side.size_of for side in sides)), None)
    if size_of is None:
        return list(images)
    return [i if i.size else i._replace(size=size_of(i.stem or str(i.id))) for i in images]
