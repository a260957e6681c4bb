"""The stateful metric, with torchmetrics' interface."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from torchmap.backend import CPU, with_float64
from torchmap.distributed import is_distributed
from torchmap.errors import InputError, warn
from torchmap.evaluation import Evaluation
from torchmap.extended import iou_matrices
from torchmap.inputs import Images, read_batch
from torchmap.options import parse_options
from torchmap.pipeline import Ranks, score
from torchmap.protocols import Protocol
from torchmap.state import State
from torchmap.summary import UNDEFINED, recall_key


class MeanAveragePrecision(Metric):
    """Mean average precision and recall for detection, equal to the reference tools'.

    Args:
        box_format: "xyxy", "xywh" or "cxcywh"; for rotated boxes "xywhr", "cxcywhr" or
            "xyxyxyxy". `tv_tensors.BoundingBoxes` bring their own.
        iou_type: "bbox", "segm" or "keypoints", or a tuple of them for prefixed keys.
        iou_thresholds: Any number of thresholds. COCO's are 0.50, 0.55, ..., 0.95.
        rec_thresholds: The recalls at which precision is averaged. COCO's are 0, 0.01, ..., 1.
        max_detection_thresholds: Any number of caps, or `[]` for none. AP uses the largest.
        class_metrics: Add `classes`, `map_per_class`, `map_50_per_class`, `mar_100_per_class`.
        extended_summary: Add `classes`, `precision`, `recall`, `scores` and `ious`.
        average: "macro" averages over classes; "micro" treats all labels as one class.
        backend: Accepted as in torchmetrics. Its back ends agree, so it changes nothing.
        protocol: "coco", "voc", "voc07", "lvis" or a `Protocol`: the defaults for the rules.
        nms_iou_threshold: Apply NMS within each image and class, before the cap.
        score_threshold: Drop detections that score below this.
        area_ranges: Size ranges by name, as inclusive `(low, high)` areas.
        class_names: A list indexed by label, or a dict keyed by it.
        class_frequencies: In the same form, LVIS's "r", "c" or "f" for each class.
        matching: "coco", "voc" or "best-overlap".
        interpolation: "101-point", "11-point", "continuous" or "uninterpolated".
        keypoint_sigmas: One for each keypoint. The default is COCO's person skeleton.
        kwargs: Those of `torchmetrics.Metric`, such as `process_group` and `sync_on_compute`.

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
        box_format: str = "xyxy",
        iou_type: str | Sequence[str] = "bbox",
        iou_thresholds: Iterable[float] | None = None,
        rec_thresholds: Iterable[float] | None = None,
        max_detection_thresholds: Iterable[int] | None = None,
        class_metrics: bool = False,
        extended_summary: bool = False,
        average: str = "macro",
        backend: str = "pycocotools",
        *,
        protocol: str | Protocol = "coco",
        nms_iou_threshold: float | None = None,
        score_threshold: float | None = None,
        area_ranges: Mapping[str, tuple[float, float]] | None = None,
        class_names: Sequence[str] | Mapping[int, str] | None = None,
        class_frequencies: Sequence[str] | Mapping[int, str] | None = None,
        matching: str | None = None,
        interpolation: str | None = None,
        keypoint_sigmas: Iterable[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if self.dist_sync_fn is not None:
            raise InputError("dist_sync_fn is not used: ranks sync through `process_group`.")
        options = parse_options(
            *(box_format, iou_type, iou_thresholds, rec_thresholds, max_detection_thresholds),
            *(class_metrics, extended_summary, average, backend),
            protocol=protocol,
            nms_iou_threshold=nms_iou_threshold,
            score_threshold=score_threshold,
            area_ranges=area_ranges,
            class_names=class_names,
            class_frequencies=class_frequencies,
            matching=matching,
            interpolation=interpolation,
            keypoint_sigmas=keypoint_sigmas,
        )
        # No state is registered with the base class, which would cast it with the model, sync it
        # tensor by tensor, and let a MetricCollection share it between unlike metrics.
        self.state = State(options)
        self._saves_state = False

    def update(self, preds: Images, target: Images) -> None:
        """Add a batch: one dict for each image, or one dict of padded `(B, N, ...)` tensors.

        `preds` have `boxes`, `scores` and `labels`. `target` has `boxes` and `labels`, and may
        have `iscrowd`, `area` and `image_id`. If this raises, the state is as it was.
        """
        batch, ids = read_batch(preds, target, self.state.options)
        self.state.add(batch.as_tensors(CPU) if self.compute_on_cpu else batch, ids)
        self._set(_update_count=self.state.updates)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Add a batch as `update()` does, and return the result for that batch alone."""
        total, syncs = self.state, self.sync_on_compute
        self._set(
            state=State(total.options), sync_on_compute=self.dist_sync_on_step, _update_count=0
        )
        try:
            self.update(*args, **kwargs)
            self._set(_forward_cache=self.compute())
            total.extend(self.state)
        finally:
            self._set(state=total, sync_on_compute=syncs, _update_count=total.updates)
        return self._forward_cache

    def _set(self, **attributes: Any) -> None:
        vars(self).update(attributes)  # Module.__setattr__ would be a tenth of an update

    def evaluate(self, gather_inputs: bool = False) -> Evaluation:
        """The whole result for everything since the last `reset()`. All ranks must call it.

        Args:
            gather_inputs: Under several ranks, also gather the predictions and targets, which
                the confusion matrix, the error breakdown and the report need.
        """
        syncs = self.sync_on_compute and self.distributed_available_fn()
        if not (syncs and is_distributed(self.process_group)):
            return score(self.state)
        gather_inputs |= self.state.options.extended_summary
        return score(
            self.state, Ranks(self.process_group, with_float64(self.device), gather_inputs)
        )

    def compute(self) -> dict[str, Any]:
        """The summary as float32 tensors, with -1 where there is no ground truth."""
        if self.update_count > self.state.updates:
            raise InputError(
                "A MetricCollection or a wrapper counted updates that never reached this metric. "
                "Its state cannot be shared: pass compute_groups=False, or use it unwrapped."
            )
        result = self.evaluate()
        if not result.image_ids:
            warn("compute() has no images to score. Call update() first.")
        return self._as_dict(result)

    def _as_dict(self, result: Evaluation) -> dict[str, Any]:
        options, device = result.options, self.device
        if device.type != "cuda":  # NCCL can log only from the GPU, wherever the inputs were
            device = self.state.device or device

        def tensor(values: Any) -> Tensor:
            return torch.from_numpy(np.fmax(np.array(values, np.float32), UNDEFINED)).to(device)

        scalars = result.scalars()
        output: dict[str, Any] = dict(zip(scalars, tensor(list(scalars.values())).unbind()))
        for prefix, part in result.parts.items():
            if options.extended_summary:
                output[f"{prefix}ious"] = iou_matrices(part.inputs, part.view, part.options)
                for name in ("precision", "recall", "scores"):
                    output[prefix + name] = getattr(part, name).contiguous().to(device)
            if options.class_metrics:
                table, recall = part.per_class(), recall_key(part.rules.caps[-1])
                columns = {"map": "ap", "map_50": "ap_50", recall: "ar"}
                output |= {f"{prefix}{k}_per_class": tensor(table[v]) for k, v in columns.items()}
            if options.class_metrics or options.extended_summary:
                output["classes"] = part.by_class.classes.to(device)
        return output

    def reset(self) -> None:
        super().reset()
        self.state = State(self.state.options)

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the images of another metric, or of its `metric_state`, after this one's."""
        incoming = (
            incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        )
        self.state.load(incoming)  # type: ignore[arg-type]
        self._update_count += 1

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Plot one result of `compute()` or a list of them, as torchmetrics does."""
        results = self.compute() if val is None else val

        def scalars(result: dict[str, Any]) -> dict[str, Tensor]:
            return {k: v for k, v in result.items() if isinstance(v, Tensor) and v.ndim == 0}

        return self._plot(
            scalars(results) if isinstance(results, dict) else [*map(scalars, results)], ax
        )

    # The options that torchmetrics' users read back.

    box_format = property(lambda self: self.state.options.box_format)
    iou_type = property(lambda self: self.state.options.iou_types)
    iou_thresholds = property(lambda self: list(self.state.options.rules.iou_thresholds))
    rec_thresholds = property(lambda self: list(self.state.options.rules.recall_thresholds))
    max_detection_thresholds = property(lambda self: list(self.state.options.rules.max_detections))
    class_metrics = property(lambda self: self.state.options.class_metrics)
    extended_summary = property(lambda self: self.state.options.extended_summary)

    # What the base classes would do with registered state.

    @property
    def metric_state(self) -> dict[str, Any]:
        return self.state.dump()

    def persistent(self, mode: bool = False) -> None:
        """Choose whether `state_dict()` holds the state. As in torchmetrics, it starts off."""
        self._saves_state = mode

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._saves_state:
            destination.update(
                {f"{prefix}state.{k}": v.clone() for k, v in self.state.dump().items()}
            )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        keys = [key for key in state_dict if key.startswith(f"{prefix}state.")]
        if keys:
            state = State(self.state.options)
            state.load({key.removeprefix(f"{prefix}state."): state_dict.pop(key) for key in keys})
            self.state, self._update_count = state, state.updates
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _apply(self, fn: Callable[[Tensor], Tensor], exclude_state: Sequence[str] = "") -> Self:
        super()._apply(fn)
        if (device := self.state.device) is not None:  # follow a move, but never a cast
            self.state.move_to(fn(torch.empty(0, dtype=torch.int64, device=device)).device)
        return self

    def _wrap_update(self, update: Callable[..., Any]) -> Callable[..., Any]:
        return update

    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        return compute  # a cached result would hang the ranks that lack it
