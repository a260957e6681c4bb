"""The result of scoring: what users print, and what the analyses read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from torchmap.arrays.backend import to_numpy, to_tensor
from torchmap.engine.averages import Averages, Measured, measure
from torchmap.engine.matching import match_all
from torchmap.engine.ranking import Ranking
from torchmap.engine.roles import View
from torchmap.errors import InputError, one_of
from torchmap.inputs.masks import ImageMasks
from torchmap.options import Options
from torchmap.protocols import Protocol
from torchmap.results import summary
from torchmap.results.arrays import curve_arrays
from torchmap.results.defaults import SAMPLES, SEED
from torchmap.results.summary import UNDEFINED
from torchmap.results.tables import Table
from torchmap.structures import Batch, ImageId, Outcomes

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What `evaluate()`, `metric.evaluate()` and the callback return. Print it for a table.

    `torchmap.analysis` and `torchmap.plots` explain it further. With several IoU types,
    `result["segm"]` is the evaluation of one. What the manual does not name serves the analyses,
    and may change.

    Attributes:
        image_ids: Each image's id or, unless every image has its own, its position.
        image_files: Each image's file name, if it was read from files.
        notes: The likely mistakes that were found in the inputs.
    """

    options: Options
    measured: Mapping[View, Measured]
    image_ids: Sequence[ImageId]
    has_ids: bool  # whether those are the user's own, and not positions
    load_inputs: Callable[[], Batch] | None  # None if they stayed on other ranks
    normalized: bool = False  # whether coordinates are fractions of the image
    listed_classes: Sequence[int] = ()  # they belong on the class axis even if no row has them
    notes: Sequence[str] = ()
    about: Mapping[str, str] = field(default_factory=dict)  # what was scored, such as the files
    image_files: Sequence[str] | None = None
    image_sizes: Sequence[tuple[float, float] | None] | None = None  # (width, height)
    image_fields: Callable[[], Mapping[str, Mapping[Any, Any]]] | None = None  # by field and id
    load_masks: Callable[[ImageId], Sequence[ImageMasks]] | None = None  # if they came from files

    def scalars(self) -> dict[str, float]:
        """The summary in full precision, under torchmetrics' keys. -1 means no ground truth."""
        return {
            prefix + k: v for prefix, part in self.parts.items() for k, v in part._scalars.items()
        }

    def per_class(self) -> Table:
        """Each class's label, name, number of targets, AP and recall. NaN means undefined."""
        part = self.by_class
        facts = {"label": part.labels, "name": part.class_names, "targets": part.target_counts}
        return Table(facts | summary.class_means(part.averages, self.rules))

    @property
    def classes(self) -> Tensor:
        """The labels along the class axis of every array, ascending."""
        return to_tensor(self.labels)

    @cached_property
    def class_names(self) -> list[str]:
        """The name of each of `classes`."""
        if self.options.micro:
            return ["all"] * len(self.labels)
        return [self.options.class_names.get(k, str(k)) for k in self.labels.tolist()]

    @property
    def by_class(self) -> Evaluation:
        """The same images with the classes told apart, as `average="macro"` would score them."""
        return self._macro if self.options.micro else self

    @cached_property
    def precision(self) -> Tensor:
        """Float64 `(thresholds, recalls, classes, size ranges, caps)`; -1 without targets."""
        return to_tensor(curve_arrays(self.ranking, self.rules, self.known_ranges, False)[0])

    @cached_property
    def scores(self) -> Tensor:
        """The score at which each entry of `precision` is reached."""
        precision, scores = curve_arrays(self.ranking, self.rules, self.known_ranges, True)
        vars(self).setdefault("precision", to_tensor(precision))  # it came at no cost
        return to_tensor(scores)

    @cached_property
    def recall(self) -> Tensor:
        """Float64 `(thresholds, classes, size ranges, caps)`; -1 without targets."""
        return to_tensor(np.nan_to_num(self.averages.recall, nan=UNDEFINED).swapaxes(1, 2))

    def save(self, path: str | PathLike[str]) -> None:
        """Write one `.npz` file, without pickle, that `torchmap.load` and the command open."""
        from torchmap.stored.run import save

        save(self, path)

    def report(
        self,
        path: str | PathLike[str],
        images: str | PathLike[str] | None = None,
        *,
        title: str | None = None,
        baseline: Evaluation | None = None,
        baseline_title: str | None = None,
        slices: Mapping[Any, Any] | str | None = None,
        image_size: tuple[float, float] | None = None,
        samples: int = SAMPLES,
        seed: int = SEED,
    ) -> None:
        """Write an interactive HTML page.

        Args:
            images: The folder of pictures, to show the worst and the suspect annotations.
            title: Such as the model's name.
            baseline: Another run on the same images, to compare with.
            baseline_title: Its name. By default, the file that it came from.
            slices: Groups of images, as `analysis.slices` takes them.
            image_size: The `(width, height)` that the coordinates refer to, if the pictures were
                resized for the model. Files that state their sizes need none.
            samples: With `seed`, for every interval, as in `analysis.bootstrap`.
        """
        from torchmap.report import Settings, write_report

        settings = Settings(title, baseline, baseline_title, slices, image_size, samples, seed)
        write_report(self, path, images, settings)

    def __getitem__(self, iou_type: str) -> Evaluation:
        one_of("The IoU type", iou_type, self.options.iou_types)
        return self.parts.get(f"{iou_type}_", self)

    def __repr__(self) -> str:
        return "\n\n".join(part._as_text() for part in self.parts.values())

    # For the analyses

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
    def parts(self) -> dict[str, Evaluation]:
        """The evaluation of each IoU type, by the prefix of its keys."""
        return self._several_parts if len(self.options.iou_types) > 1 else {"": self}

    @cached_property
    def _several_parts(self) -> dict[str, Evaluation]:
        options = self.options
        return {f"{k}_": replace(self, options=options.only(k)) for k in options.iou_types}

    @cached_property
    def _macro(self) -> Evaluation:
        macro = replace(self, options=self.options.changed(average="macro"))
        return macro if View(self.options.iou_types[0]) in self.measured else macro.matched_again()

    @cached_property
    def inputs(self) -> Batch:
        """The scored rows, in the order of `image_ids`."""
        if self.load_inputs is None:
            raise InputError(
                "This needs the predictions and targets themselves, which stayed on their ranks. "
                "Use metric.evaluate(gather_inputs=True), or give the callback gather_inputs=True. "
                "CocoEvaluator does not gather them; the metric with ground_truth= does."
            )
        return self.load_inputs()

    def matched_again(
        self, options: Options | None = None, inputs: Batch | None = None
    ) -> Evaluation:
        """The same images, under other options or with other rows."""
        options, batch = options or self.options, self.inputs if inputs is None else inputs
        views = (View(iou_type, options.micro) for iou_type in options.iou_types)
        outcomes = {view: match_all(batch, view, options.only(view.iou_type)) for view in views}
        load_inputs = partial(replace, batch)  # unlike a lambda, this can be pickled
        return replace(self, options=options, load_inputs=load_inputs).measured_from(outcomes)

    def measured_from(self, outcomes: Mapping[View, Outcomes]) -> Evaluation:
        """With the ranking, the curves and the averages of these outcomes."""
        measured = {}
        for view, each in outcomes.items():
            options = self.options.only(view.iou_type)
            ranges, listed = options.known_ranges(self.normalized), self.listed_classes
            measured[view] = measure(each, options.rules, ranges, () if view.pooled else listed)
        return replace(self, measured=measured)

    @property
    def labels(self) -> np.ndarray:
        return self.measured[self.view].labels

    @property
    def averages(self) -> Averages:
        return self.measured[self.view].averages

    @property
    def ranking(self) -> Ranking:
        ranking = self.measured[self.view].ranking
        assert ranking is not None  # only `compute()` leaves it behind
        return ranking

    @property
    def known_ranges(self) -> int:
        return self.options.known_ranges(self.normalized)

    @cached_property
    def target_counts(self) -> np.ndarray:
        """The number of targets that have to be found, in each class."""
        return to_numpy(self.ranking.required_targets(slice(0, 1))[0])

    def summarize(self, averages: Averages) -> dict[str, float]:
        labels = self.labels.tolist() if self.rules.reports_frequencies else []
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
        return summary.as_table(self._scalars, self.rules, self.view.iou_type)

    def describe_data(self) -> str:
        outcomes = self.ranking.outcomes
        sizes = len(outcomes), len(outcomes.targets), len(outcomes.detections)
        return "{:,} images, {:,} targets, {:,} detections".format(*sizes)

    def _as_text(self) -> str:
        text = f"{self.describe_rules()}\n{self.describe_data()}\n\n{self.summary_table()}"
        return f"{text}\n\n{self.per_class()}" if self.options.class_metrics else text
