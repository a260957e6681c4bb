"""The `CocoEvaluator` of torchvision's and DETR's reference code, on torchmap's engine."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from torchmap.arrays.backend import CPU
from torchmap.epoch.state import State
from torchmap.errors import InputError, Warner
from torchmap.geometry import KINDS
from torchmap.inputs.batch import image_ids
from torchmap.integrations.coco import COCOeval, refuse_replaced_steps
from torchmap.io.readers import as_annotations
from torchmap.options import parse_options
from torchmap.scoring.ranks import is_distributed

_STEPS = "detection", "segmentation", "keypoint"


class CocoEvaluator:
    """Collects predictions as tensors on their device, and scores them against `coco_gt`.

    Args:
        coco_gt: A `COCO` object, a data set as a dict, or a path.
        iou_types: Some of "bbox", "segm" and "keypoints".

    Attributes:
        coco_eval: A `COCOeval` for each type, whose `params` apply and whose `stats` get filled in.
        img_ids: The images that this rank has seen.
    """

    def __init__(self, coco_gt: Any, iou_types: Sequence[str]) -> None:
        if isinstance(iou_types, str):
            raise InputError(f"iou_types is a list, such as [{iou_types!r}].")
        self.coco_gt, self.iou_types, self._warn_once = coco_gt, iou_types, Warner()
        # A file is read once. An object is read for each epoch, since it may have been edited.
        is_file = isinstance(coco_gt, str | PathLike)
        self._file = (coco_gt, as_annotations(coco_gt, scored=False)) if is_file else None
        source = self._file[1] if self._file else coco_gt
        self.coco_eval = {kind: COCOeval(source, None, kind) for kind in iou_types}
        self.reset()

    def reset(self) -> None:
        """Forget all predictions, as before each epoch. The `params` stay."""
        for kind, earlier in self.coco_eval.items():
            self.coco_eval[kind] = fresh = COCOeval(None, None, kind)
            fresh.cocoGt, fresh._file = self.coco_gt, self._file
            fresh.params = copy.copy(earlier.params)
        self.img_ids: list[Any] = []
        self._states: dict[str, State] = {}
        self._is_scored = False

    cleanup = reset  # as RT-DETR and D-FINE call it

    def update(self, predictions: Mapping[Any, Mapping[str, Any]]) -> None:
        """Add a dict from image id to that image's `scores`, `labels` and shapes."""
        ids = list(image_ids(list(predictions), "predictions"))
        for kind in self.iou_types:
            keys = "labels", "scores", KINDS[kind].field
            preds: Any = [
                {k: pred[k] if pred else [] for k in keys} for pred in predictions.values()
            ]
            self._state(kind).update(preds, [{"image_id": image_id} for image_id in ids])
        self.img_ids += ids
        self._is_scored = False

    def synchronize_between_processes(self) -> None:
        """Score the images of all ranks. All must call it."""
        self._score(is_distributed())

    def accumulate(self) -> None:
        if not self._is_scored:
            self._score(across_ranks=False)
        for evaluation in self.coco_eval.values():
            evaluation.accumulate()

    def summarize(self) -> None:
        for kind, evaluation in self.coco_eval.items():
            print(f"IoU metric: {kind}")
            evaluation.summarize()

    def _state(self, kind: str) -> State:
        if kind not in self._states:
            refuse_replaced_steps(self, "prepare", *(f"prepare_for_coco_{step}" for step in _STEPS))
            params, truth = self.coco_eval[kind].params, self.coco_eval[kind]._truth()
            options = parse_options(iou_type=params.iouType, keypoint_sigmas=params.kpt_oks_sigmas)
            self._states[kind] = State(truth.settle(options), truth, self._warn_once)
        return self._states[kind]

    def _score(self, across_ranks: bool) -> None:
        for kind, scorer in self.coco_eval.items():
            state, params = self._state(kind), scorer.params
            state.change_options(**scorer._settle_params())
            labels = {label for label in scorer._labels() if label is not None}
            is_all = params.useCats and len(labels) == len(scorer._label_of)
            state.chosen_labels = None if is_all else sorted(labels)
            result = (
                state.score_with_ranks(None, state.device or CPU) if across_ranks else state.score()
            )
            params.imgIds = list(
                result.image_ids if result.has_ids else dict.fromkeys(self.img_ids)
            )
            scorer.evaluation, scorer.eval = result, {}
        self._is_scored = True
