"""Find the ground truth's image for each image of the detections."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from torchmap.errors import InputError, warn
from torchmap.io.annotations import Annotations, Id, Image, id_key, some


def join_images(found: Annotations, truth: Annotations) -> tuple[list[Image], np.ndarray]:
    """All images to score, the ground truth's first, and the place of each detections' image.

    File stems decide where both sides have them, since two files may number images differently.
    """
    images = list(truth.images)
    used = np.bincount(found.image, minlength=len(found.images)) > 0
    by_stem, by_id = _lookup([i.stem for i in images]), _lookup([i.id for i in images])
    stems: Sequence[Id | None] = [image.stem for image in found.images]
    ids: Sequence[Id | None] = [image.id for image in found.images]
    ways = (stems, by_stem), (ids, by_id), (ids, by_stem), (stems, by_id)
    attempts = [_places(keys, lookup) for keys, lookup in ways]
    places = min(attempts, key=lambda tried: ((tried[used] < 0).sum(), (tried < 0).all()))

    names = [_name(image) for image in found.images]
    unknown = np.flatnonzero((places < 0) & used).tolist()
    if len(places) and (places < 0).all() and (unknown or not found.from_coco):
        raise InputError(
            f"{found.source} and {truth.source} have no image in common: one has "
            f"{some(names, 2)}, the other {some(map(_name, images), 2)}. Images are joined by id, "
            "or by file name without its suffix."
        )
    if unknown and truth.from_coco:
        raise InputError(
            f"{found.source} has detections on images that {truth.source} does not list: "
            f"{some(names[i] for i in unknown)}. Check that both are of the same split."
        )
    if unknown:  # tools write no label file for an image without objects
        warn(
            f"{len(unknown):,} images have detections but no ground-truth file, and are scored as "
            f"images without objects: {some(names[i] for i in unknown)}."
        )
        places[unknown] = len(images) + np.arange(len(unknown))
        images += [found.images[i]._replace(id=None, stem=str(names[i])) for i in unknown]
    for place, image in zip(places.tolist(), found.images):
        if place >= 0 and images[place].size is None:
            images[place] = images[place]._replace(size=image.size)
    return images, places


def _name(image: Image) -> Id | None:
    return image.stem if image.id is None else image.id


def _lookup(keys: Sequence[Id | None]) -> dict[Id, int]:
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
