"""Score the detections of a run against another ground truth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from torchmap.align.classes import number_of
from torchmap.align.columns import annotations_of
from torchmap.align.files import Choice, score_files
from torchmap.align.images import place_images
from torchmap.align.truth import GroundTruth
from torchmap.arrays.backend import CPU, Device
from torchmap.inputs.sides import Side
from torchmap.io.annotations import Annotations, Category
from torchmap.io.names import spelling
from torchmap.options import Options
from torchmap.results.evaluation import Evaluation


def options_of(run: Evaluation, given: Options, is_file: bool) -> Options:
    """The run's, where no others are given. A file brings its own classes and boxes."""
    left_out = ["class_names", "class_frequencies"] if is_file else []
    if is_file or "ground truth" in run.about:  # a run of files tells nothing about tensors
        left_out.append("box_format")
    return run.options.changed(**dict.fromkeys(left_out) | dict(given.stated))


def detections_of(run: Evaluation) -> Annotations:
    """A run's file names count only where they are more than its ids."""
    detections, ids, files = run.inputs.for_engine(CPU).detections, run.image_ids, run.image_files
    files = None if files == list(map(str, ids)) else files
    found = annotations_of("The run", Side(detections, {}), ids, run.options, files, run.normalized)
    return replace(found, has_own_ids=False)


def score_again(
    detections: Annotations, truth: GroundTruth, options: Options, device: Device, is_mapped: bool
) -> Evaluation:
    """On the run's images. If `is_mapped`, the user has stated the category of each label."""
    categories = detections.categories
    if is_mapped:
        of_label = dict(zip(truth.labels.tolist(), truth.annotations.categories))
        categories = [of_label.get(c.id, Category(None, f"label {c.id}")) for c in categories]
    elif _are_numbered_alike(categories, truth.annotations.categories):
        categories = [Category(category.id) for category in categories]  # it may have a new name
    images = place_images(detections, truth.index, truth.annotations.source)
    detections = replace(detections, categories=categories)
    return score_files(detections, truth, options, device, Choice(images[images >= 0]))


def _are_numbered_alike(categories: Sequence[Category], known: Sequence[Category]) -> bool:
    """Whether every name that both sides have stands for the same number."""
    numbers = {spelling(c.name): number_of(c) for c in known if c.name}
    return None not in map(number_of, known) and all(
        numbers.get(spelling(c.name), c.id) == c.id for c in categories if c.name
    )
