"""Keep only the images that a list names."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from torchmap.errors import InputError, warn
from torchmap.io.annotations import Annotations, Image, id_key, name_of, some
from torchmap.io.files import bare, read_text, stem_of

_WITH_FLAG = re.compile(r"(.*\S)\s+(-1|0|1)")  # as in Pascal VOC's list for each class


class Split:
    """A file with an image's name or path on each line."""

    def __init__(self, path: Path) -> None:
        lines = [text for line in read_text(path).splitlines() if (text := line.strip().strip('"'))]
        if all(flagged := list(map(_WITH_FLAG.fullmatch, lines))):
            lines = [match[1] for match in flagged if match]
        self.path, self.stems = path, list(dict.fromkeys(map(stem_of, lines)))
        self._keys = {id_key(form) for stem in self.stems for form in (stem, bare(stem))}

    def has(self, stem: str) -> bool:
        return id_key(stem) in self._keys or bare(stem) in self._keys

    def of(self, side: Annotations) -> Annotations:
        """Results that name no files are left to the join, which drops the other images."""
        if "scores" in side.columns:
            return replace(side, is_split=True)
        stems = [image.stem or str(name_of(image)) for image in side.images]
        chosen = np.array(list(map(self.has, stems)), bool)
        if not chosen.any():
            raise InputError(
                f"{self.path} lists none of the images of {side.source}, one on each line."
            )
        found = {id_key(form) for stem in stems for form in (stem, bare(stem))}
        absent = [stem for stem in self.stems if not {id_key(stem), id_key(bare(stem))} & found]
        if absent:
            warn(
                f"{len(absent):,} images of {self.path} are not in {side.source}, and are scored "
                f"as images without objects: {some(absent)}."
            )
        images = [image for image, keep in zip(side.images, chosen) if keep]
        images += [Image(None, stem, stem) for stem in absent]
        renumbered = replace(side, images=images, image=(chosen.cumsum() - 1)[side.image])
        return replace(renumbered.only(np.flatnonzero(chosen[side.image])), is_split=True)
