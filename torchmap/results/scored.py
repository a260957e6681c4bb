"""The outcomes of matching, and all that is worked out from them on first use."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from torchmap.arrays.backend import Array, to_numpy
from torchmap.engine.matching import match_all
from torchmap.engine.ranking import Ranking, rank
from torchmap.engine.roles import View
from torchmap.errors import InputError
from torchmap.inputs.masks import ImageMasks
from torchmap.options import Options
from torchmap.protocols import Protocol
from torchmap.results import summary
from torchmap.results.summary import UNDEFINED, Averages
from torchmap.results.tables import Table
from torchmap.structures import Batch, ImageId, Outcomes


class ClassResults(NamedTuple):
    """All that the summary needs."""

    classes: np.ndarray
    averages: Averages


@dataclass(frozen=True, eq=False, repr=False)
class Scored:
    """What an `Evaluation` shows, and what the analyses read.

    Attributes:
        has_ids: Whether `image_ids` are the user's own, and not positions.
        load_inputs: Gives the scored rows; `None` if they stayed on other ranks.
        sizes_known: Whether the size ranges mean anything on this scale.
        listed_classes: Labels that belong on the class axis even if no row has them.
        normalized: Whether coordinates are fractions of the image.
        image_sizes: Each image's `(width, height)`, where a file tells it.
        image_fields: Gives each field of a COCO file's images, by image id.
        load_masks: Gives the masks of an image's detections and targets, if they came from files.
        about: What was scored, such as the files' names.
        class_results: In place of `outcomes`, where the ranks have shared the classes out.
    """

    options: Options
    outcomes: Mapping[View, Outcomes]
    image_ids: Sequence[ImageId]
    has_ids: bool
    load_inputs: Callable[[], Batch] | None
    sizes_known: bool = True
    listed_classes: Sequence[int] = ()
    image_files: Sequence[str] | None = None
    normalized: bool = False
    notes: Sequence[str] = ()
    image_sizes: Sequence[tuple[float, float] | None] | None = None
    image_fields: Callable[[], Mapping[str, Mapping[Any, Any]]] | None = None
    load_masks: Callable[[ImageId], Sequence[ImageMasks]] | None = None
    about: Mapping[str, str] = field(default_factory=dict)
    class_results: Mapping[View, ClassResults] | None = None

    def scalars(self) -> dict[str, float]:
        """The summary in full precision, under torchmetrics' keys. -1 means no ground truth."""
        return {
            prefix + k: v for prefix, part in self.parts.items() for k, v in part._scalars.items()
        }

    def per_class(self) -> Table:
        """Each class's label, name, number of targets, AP and recall. NaN means undefined."""
        part = self.by_class
        facts = {"label": part.classes, "name": part.class_names, "targets": part.target_counts}
        return Table(facts | self.class_means())

    def class_means(self) -> dict[str, np.ndarray]:
        rules = self.rules
        precision, recall = (values[:, 0] for values in self.by_class.averages)
        means = {"ap": precision.sum(0) / len(precision)}
        for iou in rules.reported_ious:
            index = rules.threshold_index(iou)
            missing = np.full(precision.shape[1], math.nan)
            means[f"ap_{100 * iou:g}"] = missing if index is None else precision[index].copy()
        return means | {"ar": recall[..., -1].sum(0) / len(recall)}

    @cached_property
    def classes(self) -> np.ndarray:
        """The labels along the class axis of every array, ascending."""
        return to_numpy(self.classes_on_device)

    @property
    def classes_on_device(self) -> Array:
        return self.class_results[self.view].classes if self.class_results else self.ranking.classes

    @cached_property
    def class_names(self) -> list[str]:
        if self.options.micro:
            return ["all"] * len(self.classes)
        return [self.options.class_names.get(k, str(k)) for k in self.classes.tolist()]

    @property
    def rules(self) -> Protocol:
        return self.options.rules

    @property
    def view(self) -> View:
        if len(iou_types := self.options.iou_types) > 1:
            raise InputError(
                f"This holds several IoU types. Pick one, as in result[{iou_types[-1]!r}]."
            )
        return View(iou_types[0], self.options.micro)

    @property
    def parts(self) -> dict[str, Scored]:
        """The evaluation of each IoU type, by the prefix of its keys."""
        return self._several_parts if len(self.options.iou_types) > 1 else {"": self}

    @cached_property
    def _several_parts(self) -> dict[str, Scored]:
        options = self.options
        return {f"{k}_": replace(self, options=options.only(k)) for k in options.iou_types}

    @property
    def by_class(self) -> Scored:
        """This evaluation, or with `average="micro"` one that tells the classes apart."""
        return self._macro if self.options.micro else self

    @cached_property
    def _macro(self) -> Scored:
        return replace(self, options=replace(self.options, micro=False))

    @cached_property
    def inputs(self) -> Batch:
        """The scored rows, in the order of `image_ids`."""
        if self.load_inputs is None:
            raise InputError(
                "This needs the predictions and targets themselves, which stayed on their ranks. "
                "Use metric.evaluate(gather_inputs=True), or give the callback gather_inputs=True."
            )
        return self.load_inputs()

    @cached_property
    def ranking(self) -> Ranking:
        view = self.view
        outcomes = self.outcomes.get(view)
        if outcomes is None:
            outcomes = match_all(self.inputs, view, self.options)
        return rank(outcomes, () if view.pooled else self.listed_classes)

    @property
    def known_ranges(self) -> int:
        return len(self.rules.range_names) if self.sizes_known else 1

    @cached_property
    def averages(self) -> Averages:
        if self.class_results:
            return self.class_results[self.view].averages
        return summary.averages(self.ranking, self.rules, self.known_ranges)

    @cached_property
    def target_counts(self) -> np.ndarray:
        """The number of targets that have to be found, in each class."""
        return to_numpy(self.ranking.required_targets(range(1))[0])

    def summarize(self, averages: Averages) -> dict[str, float]:
        labels = self.classes.tolist() if self.rules.reports_frequencies else []
        known = {} if self.options.micro else self.options.class_frequencies
        frequencies = [known.get(label) for label in labels]
        return summary.summarize(averages, self.rules, self.view.iou_type, frequencies)

    @cached_property
    def _scalars(self) -> dict[str, float]:
        return self.summarize(self.averages)

    def describe_rules(self) -> str:
        options = self.options
        extras = {"NMS at": options.nms_iou_threshold, "scores from": options.score_threshold}
        pooled = {"average": "micro"} if options.micro else {}
        return summary.describe_rules(self.rules, self.view.iou_type, extras | pooled)

    def summary_table(self) -> Table:
        """The summary, with what each number averages over."""
        rules = self.rules
        figures = [
            figure
            for figure in summary.figures(rules, self.view.iou_type)
            if figure.iou is None or rules.threshold_index(figure.iou) is not None
        ]
        values = np.array([self._scalars[figure.key] for figure in figures])
        return Table(
            metric=[figure.key for figure in figures],
            iou=[
                summary.describe_ious(rules.iou_thresholds if f.iou is None else [f.iou])
                for f in figures
            ],
            objects=[f.frequency or rules.range_names[f.size_range] for f in figures],
            cap=[str(rules.caps[figure.cap] or "none") for figure in figures],
            value=np.where(values == UNDEFINED, math.nan, values),
        )

    def describe_data(self) -> str:
        outcomes = self.ranking.outcomes
        sizes = len(outcomes), len(outcomes.targets), len(outcomes.detections)
        return "{:,} images, {:,} targets, {:,} detections".format(*sizes)

    def as_text(self) -> str:
        text = f"{self.describe_rules()}\n{self.describe_data()}\n\n{self.summary_table()}"
        return f"{text}\n\n{self.per_class()}" if self.options.class_metrics else text
