"""Score one set of predictions in a single call."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from torchmap.align import runs
from torchmap.align.classes import CategoryIds
from torchmap.align.files import score_files
from torchmap.align.truth import GroundTruth
from torchmap.arrays.backend import CPU, device_named
from torchmap.errors import InputError
from torchmap.io.readers import as_annotations, is_annotations
from torchmap.options import Arguments, parse_options
from torchmap.results.evaluation import Evaluation

if TYPE_CHECKING:
    import torch


def evaluate(
    preds: Any,
    target: Any,
    *,
    device: torch.device | str | None = None,
    category_ids: CategoryIds | None = None,
    **options: Unpack[Arguments],
) -> Evaluation:
    """Score predictions against targets, in this process alone.

    Where only one side is a file, the other's `image_id`s say which images are scored.

    Args:
        preds: One dict for each image or a padded batch. Or else a file: a path, a list of COCO
            results, a `COCO` object, or what `read_detections` returned. Or an `Evaluation`, whose
            detections are scored again, by default with its options.
        target: The same for the ground truth, where a COCO data set may be a dict.
        device: Where to work. By default tensors stay where they are, and files go to the CPU.
        category_ids: The file's category id or name for each label of tensors or of a run.
        **options: See `Arguments` and `AddedArguments`.
    """
    parsed, place = parse_options(**options), None if device is None else device_named(device)
    layout = parsed.box_format if parsed.box_format in ("xywh", "cxcywh") else None
    is_run, has_truth = isinstance(preds, Evaluation), is_annotations(target)
    if not (
        is_run or is_annotations(preds) or (has_truth and isinstance(preds, list) and not preds)
    ):
        from torchmap.epoch.state import State  # files need no torch

        state = State.of(parsed, target if has_truth else None, category_ids)
        return state.score_once(preds, None if has_truth else target, place)

    if is_run and has_truth and not preds.has_ids:
        raise InputError(
            "The run has no image ids to find in a file. Give each target an 'image_id'."
        )
    if is_run:
        detections, parsed = runs.detections_of(preds), runs.options_of(preds, parsed, has_truth)
        detections = replace(detections, normalized=detections.normalized and has_truth)
    else:
        detections = as_annotations(preds, True, layout if has_truth else None)
    if not has_truth:
        from torchmap.epoch.targets import truth_of_tensors

        truth = truth_of_tensors(target, parsed, category_ids, is_run and not preds.has_ids)
        if truth.annotations.corners is not None and parsed.box_format == "xyxy":
            parsed = parsed.changed(box_format=None)  # these boxes brought their own
    elif category_ids is None or is_run:
        truth = GroundTruth.of(as_annotations(target, False, layout), parsed, category_ids)
    else:
        raise InputError("`category_ids` is for tensors. For two files, give the reader `names`.")
    if not is_run:
        return score_files(detections, truth, parsed, place or CPU)
    is_mapped = has_truth and category_ids is not None
    result = runs.score_again(detections, truth, parsed, place or CPU, is_mapped)
    return replace(result, about={**preds.about, "ground truth": result.about["ground truth"]})
