"""The stateful metric, with torchmetrics' interface."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Unpack

import torch
from torch import Tensor

from torchmap.align.classes import CategoryIds
from torchmap.arrays.backend import CPU
from torchmap.base_metric import StateMetric
from torchmap.epoch.state import State
from torchmap.errors import InputError, warn
from torchmap.inputs.fields import Images
from torchmap.live import live
from torchmap.options import (
    OPTION_NAMES,
    AddedArguments,
    Average,
    Backend,
    BoxFormat,
    IouType,
    parse_options,
)
from torchmap.results.computed import as_computed
from torchmap.results.evaluation import Evaluation
from torchmap.scoring.ranks import is_distributed, refuse_other_ranks


class MetricArguments(AddedArguments, total=False):
    """The metric's keywords: torchmap's options, and those of `torchmetrics.Metric`."""

    compute_on_cpu: bool
    compute_with_cache: bool
    dist_sync_on_step: bool
    distributed_available_fn: Callable[[], bool] | None
    process_group: Any
    sync_on_compute: bool


class MeanAveragePrecision(StateMetric):
    """Mean average precision and recall for detection, equal to the reference tools'.

    The options are described in `torchmap.options.Arguments`, and by keyword alone in
    `AddedArguments`: `protocol`, `nms_iou_threshold`, `score_threshold`, `area_ranges`,
    `class_names`, `class_frequencies`, `matching`, `interpolation`, `keypoint_sigmas`,
    `band_width`, `class_hierarchy` and `warn_on_many_detections`. Each is also an attribute that
    can be read and assigned. The keywords of `torchmetrics.Metric`, such as
    `process_group` and `sync_on_compute`, work too.

    Args:
        ground_truth: Take the targets from an annotation file: a path, a `COCO` object, a dict or
            what `read_ground_truth` returned. `update(preds)` then needs each image's `image_id`.
        category_ids: The file's category id or name for each label, where they differ: a list
            indexed by label, or a dict.

    Example:
        >>> box, label = torch.tensor([[10.0, 10, 50, 50]]), torch.tensor([0])
        >>> metric = MeanAveragePrecision()
        >>> metric.update(
        ...     [{"boxes": box + 2, "scores": torch.tensor([0.9]), "labels": label}],
        ...     [{"boxes": box, "labels": label}],
        ... )
        >>> metric.compute()["map"]
        tensor(0.7000)
    """

    is_differentiable = False
    higher_is_better = True
    full_state_update = False
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0

    def __init__(
        self,
        box_format: BoxFormat = "xyxy",
        iou_type: IouType | Sequence[IouType] = "bbox",
        iou_thresholds: Iterable[float] | None = None,
        rec_thresholds: Iterable[float] | None = None,
        max_detection_thresholds: Iterable[int] | None = None,
        class_metrics: bool = False,
        extended_summary: bool = False,
        average: Average = "macro",
        backend: Backend = "pycocotools",
        *,
        ground_truth: Any = None,
        category_ids: CategoryIds | None = None,
        **kwargs: Unpack[MetricArguments],
    ) -> None:
        given: dict[str, Any] = {k: v for k, v in kwargs.items() if v is not None}
        if "dist_sync_fn" in given:
            raise InputError("dist_sync_fn is not used: ranks sync through `process_group`.")
        of_base = MetricArguments.__annotations__.keys() - OPTION_NAMES
        super().__init__(**{name: given.pop(name) for name in of_base & given.keys()})
        # A subclass may set options as class attributes, as with warn_on_many_detections.
        in_class = {name: getattr(type(self), name) for name in AddedArguments.__annotations__}
        given = {k: v for k, v in in_class.items() if not isinstance(v, property)} | given
        options = parse_options(
            box_format=box_format,
            iou_type=iou_type,
            iou_thresholds=iou_thresholds,
            rec_thresholds=rec_thresholds,
            max_detection_thresholds=max_detection_thresholds,
            class_metrics=class_metrics,
            extended_summary=extended_summary,
            average=average,
            backend=backend,
            **given,
        )
        self.state = State.of(options, ground_truth, category_ids)

    def update(self, preds: Images, target: Images | None = None) -> None:
        """Add a batch: one dict for each image, or one dict of padded `(B, N, ...)` tensors.

        `preds` have `boxes`, `scores` and `labels`. `target` has `boxes` and `labels`, and may
        have `iscrowd`, `area` and `image_id`. If this raises, the state is as it was.
        """
        if self.compute_on_cpu:
            batch, ids = self.state.read(preds, target)
            self.state.add(batch.as_tensors(CPU), ids)
        else:
            self.state.update(preds, target)

    @torch.compiler.disable
    def evaluate(self, gather_inputs: bool = False) -> Evaluation:
        """The whole result for everything since the last `reset()`. All ranks must call it.

        Args:
            gather_inputs: Under several ranks, also gather the predictions and targets, which
                the confusion matrix, the error breakdown and the report need.
        """
        return self._score(gather_inputs=gather_inputs)

    def _score(self, gather_inputs: bool = False, summary_only: bool = False) -> Evaluation:
        announced = self.sync_on_compute and self.distributed_available_fn()
        if self.sync_on_compute:
            refuse_other_ranks(announced)
        with self._lock:
            if not (announced and is_distributed(self.process_group)):
                return self.state.score()
            return self.state.score_with_ranks(
                self.process_group,
                self.device,
                gather_inputs=gather_inputs or self.state.options.extended_summary,
                summary_only=summary_only,
            )

    def compute(self) -> dict[str, Any]:
        """The summary as float32 tensors, with -1 where there is no ground truth.

        It lists only scalars unless `class_metrics` or `extended_summary` asks for more, but
        always answers for `classes` and the `*_per_class` vectors.
        """
        if self.update_count > self.state.updates:
            raise InputError(
                "A MetricCollection or a wrapper counted updates that never reached this metric. "
                "Its state cannot be shared: pass compute_groups=False, or use it unwrapped."
            )
        result, device = self._score(summary_only=True), str(self.device)
        if not result.image_ids:
            warn("compute() has no images to score. Call update() first.")
        if not device.startswith("cuda"):  # NCCL logs only from the GPU, wherever the inputs were
            device = self.state.device or device
        return as_computed(result, device)

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Plot one result of `compute()` or a list of them, as torchmetrics does."""
        results = self.compute() if val is None else val

        def scalars(result: dict[str, Any]) -> dict[str, Tensor]:
            return {k: v for k, v in result.items() if isinstance(v, Tensor) and v.ndim == 0}

        return self._plot_scalars(
            scalars(results) if isinstance(results, dict) else [*map(scalars, results)], ax
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in OPTION_NAMES:
            self.state.change_options(**{name: value})
        else:
            super().__setattr__(name, value)


def _read_option(name: str, metric: MeanAveragePrecision) -> Any:
    return live(metric.state.options.arguments()[name], partial(setattr, metric, name))


for _name in OPTION_NAMES:
    setattr(MeanAveragePrecision, _name, property(partial(_read_option, _name)))
