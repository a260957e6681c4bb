"""Look at two aligned files for signs that they are not read as was meant. This changes no row."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from torchmap.align.classes import are_joined_by_id, describe_twins, title_of
from torchmap.align.rows import FileRows
from torchmap.arrays.backend import take
from torchmap.errors import InputError
from torchmap.io.annotations import some
from torchmap.options import Options, parse_options
from torchmap.results.evaluation import Evaluation
from torchmap.scoring.diagnosis import CONVINCING
from torchmap.scoring.labels import (
    LabelPairs,
    Numbering,
    judge_labels,
    labels_on_targets,
    sampled_images,
)
from torchmap.scoring.signs import Range
from torchmap.structures import Batch, Detections, Targets

_ONE_IN = 20  # targets, at least, has a detection on it under any model that has learned something
_OUTSIDE = 1.05  # of the image's width or height
_BOXES = parse_options()


class Doubts:
    """`renamed` has the detections as they would lie if their image ids were file names."""

    def __init__(self, found: FileRows, true: FileRows, renamed: FileRows | None) -> None:
        self.detections, self.targets = found.annotations, true.annotations
        is_used = np.bincount(self.detections.category, minlength=len(found.labels)) > 0
        self.predicted, self.known = set(found.labels[is_used].tolist()), set(true.labels.tolist())
        self.titles = {
            label: title_of(category)
            for side in (found, true)
            for label, category in zip(side.labels.tolist(), side.annotations.categories)
        }
        images = sampled_images(found.counts)
        self.found, self.true = found.of_images(images), true.of_images(images)
        self.renamed = renamed and renamed.of_images(images)
        self.pairs = _overlaps(self.found, self.true)

    def about_reading(self, options: Options) -> Iterator[str | None]:
        """Raises where the form leaves another reading open, and the boxes are decisive for it."""
        self._refuse_other_readings()
        yield self._about_size()
        yield self._about_classes()
        yield describe_twins(self.targets) or describe_twins(self.detections)
        listed = next((image for image in self.targets.images if image.negative), None)
        if listed and listed.not_exhaustive is not None and not options.rules.federated:
            yield f"{self.targets.source} is an LVIS file. For its numbers, pass `protocol='lvis'`."
        elif listed and not options.rules.class_lists:
            name = options.rules.name
            yield f"{name} rules ignore verified labels. `protocol='openimages'` uses them."

    def about_unknown_classes(self) -> Iterator[str]:
        detections, targets = self.detections, self.targets
        unknown = [self.titles[label] for label in sorted(self.predicted - self.known)]
        if self.known and self.predicted and not self.predicted & self.known:
            are_named = all(any(c.name for c in s.categories) for s in (detections, targets))
            known = map(self.titles.get, sorted(self.known))
            raise InputError(
                f"{detections.source} and {targets.source} have no class in common: one has "
                f"{some(unknown, 3)}, the other {some(known, 3)}."
                + " Pass `names` with the classes in the order of their numbers."
                * (not are_named)
            )
        if unknown:
            yield (
                f"The ground truth lacks {len(unknown):,} of the detected classes, which no mean "
                f"includes: {some(unknown, 10)}."
            )

    def about_coverage(self) -> Iterator[str]:
        detections, targets = self.detections, self.targets
        with_objects = int(np.count_nonzero(np.bincount(targets.image)))
        if 0 < 2 * len(detections.images) < min(len(targets.images), 2 * with_objects):
            remedy = " If the ground truth holds several splits, choose one with `split`."
            yield (
                f"{detections.source} covers only {len(detections.images):,} of "
                f"{len(targets.images):,} images, and the objects of the others count as missed."
                + remedy
                * (not targets.is_split)
            )

    def about_score(self, result: Evaluation) -> str | None:
        on_targets, possible = len(self.pairs.actual), self.pairs.possible
        is_nothing = (
            possible and not on_targets and not any(v > 0 for v in result.scalars().values())
        )
        if on_targets < possible // _ONE_IN or is_nothing:
            return (
                "Hardly any detection lies on a target. Unless the model is untrained, check the "
                "box format and the image ids. The boxes of COCO files are [x, y, width, height]."
            )
        return None

    @property
    def _is_poor(self) -> bool:
        return 2 * len(self.pairs.actual) < self.pairs.possible

    def _why_better(self, found: FileRows, true: FileRows) -> str | None:
        now, then = (
            len(self.pairs.actual),
            len(_overlaps(found, true).actual) if self._is_poor else 0,
        )
        is_decisive = then >= max(3 * now + 3, self.pairs.possible / 4)
        return f"{then:,} detections lie on targets, against {now:,}" if is_decisive else None

    def _refuse_other_readings(self) -> None:
        for side in (self.found, self.true):
            for reading in side.annotations.other_readings:
                other = replace(side, annotations=side.annotations.read_as(reading))
                why = self._why_better(
                    *(other if s is side else s for s in (self.found, self.true))
                )
                if not why and (share := _share_outside(side)) > 0.25 and not _share_outside(other):
                    why = f"all boxes lie inside their images, which {share:.0%} now leave"
                if why:
                    moved = {0: "", 1: " after the score", -1: " before the score"}[reading.shift]
                    raise InputError(
                        f"{side.annotations.source} is read as {side.annotations.box_format}, but "
                        f"as {reading.box_format}{moved} {why}. If that is its format, pass "
                        f"{reading.remedy}."
                    )
        if self.renamed and (why := self._why_better(self.renamed, self.true)):
            raise InputError(
                f"The image ids of {self.detections.source} are both ids and file names of "
                f"{self.targets.source}. As names, {why}. Pass `image_ids='names'`, and else ids."
            )

    def _about_size(self) -> str | None:
        """One side was scaled by a stated size. The other's pixels should reach about as far.

        Raises if they go beyond it. If they stop short, a weak model may only keep to one corner.
        """
        sides = sorted((self.found, self.true), key=lambda side: side.annotations.normalized)
        size = self.detections.stated_size or self.targets.stated_size
        if size is None or sides[0].annotations.normalized or not sides[1].annotations.normalized:
            return None
        if not self._is_poor or min(len(side.rows) for side in sides) < 3:
            return None
        pixels, scaled = (np.nan_to_num(side.upright()[:, 2:], posinf=0) for side in sides)
        right, bottom = pixels.max(0)
        doubt = (
            f"The image size is given as {size[0]:g} wide and {size[1]:g} high, but the boxes "
            f"of {sides[0].annotations.source} reach {right:.0f} and {bottom:.0f}, and few lie "
            "on the other side's. Correct the size, or pass `images` if the pictures differ."
        )
        beyond = (pixels > _OUTSIDE * np.array(size)).any(1)
        if beyond.sum() > max(1, len(beyond) / 20):
            raise InputError(doubt)
        reach, expected = (np.quantile(ends, 0.95, axis=0) for ends in (pixels, scaled))
        is_short = min(len(pixels), len(scaled)) >= CONVINCING and (reach < 0.75 * expected).any()
        return doubt if is_short else None

    def _about_classes(self) -> str | None:
        detections, known, pairs = self.detections, sorted(self.known), self.pairs
        if known and are_joined_by_id(detections.categories, self.targets.categories):
            predicted = sorted(self.predicted) if detections.first_id is None else []
            remedy = (
                "State the id of the model's first class with `first_id`, or pass `names`. A saved "
                "run takes category_ids, in Python."
            )
            numbering = Numbering(Range(known[0], known[-1]), known, predicted, remedy)
            if note := judge_labels(pairs, numbering):
                return note
        mistaken, enough = [], np.clip(len(pairs.actual) / CONVINCING, 2, CONVINCING)
        for label in sorted(set(pairs.predicted.tolist()) & self.known):
            actual, counts = np.unique(pairs.actual[pairs.predicted == label], return_counts=True)
            usual = actual[counts.argmax()]
            if usual != label and counts.max() >= max(enough, 0.8 * counts.sum()):
                mistaken.append(f"{self.titles[label]!r:.40} on {self.titles[usual]!r:.40}")
        if len(mistaken) > 1 or (mistaken and not (pairs.predicted == pairs.actual).any()):
            return (
                f"Some classes nearly always lie on targets of another: {', '.join(mistaken[:4])}. "
                "Check the order of the model's class names, and `first_id`."
            )
        return None


def _overlaps(found: FileRows, true: FileRows) -> LabelPairs:
    scores = found.annotations.columns["scores"][found.rows]
    detections = Detections(found.counts, found.row_labels(), found.upright(), scores=scores)
    targets = Targets(true.counts, true.row_labels(), true.upright())
    return labels_on_targets(Batch(detections, targets), _BOXES)


def _share_outside(side: FileRows) -> float:
    """Of some boxes in pixels, the share that is inverted or leaves its image. It takes two."""
    if side.annotations.normalized:
        return 0
    sizes = np.array([image.size or (np.inf, np.inf) for image in side.images]).reshape(-1, 2)
    corner, far_corner = np.hsplit(side.upright(), 2)
    on_axis = (far_corner > take(_OUTSIDE * sizes, side.image)) | (far_corner < corner)
    outside = on_axis[:, 0] | on_axis[:, 1]
    return float(outside.mean()) if outside.sum() > 1 else 0
