"""Read and score the files that the command was given."""

from __future__ import annotations

import os
from argparse import Namespace
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from torchmap.arrays.backend import device_named, to_engine
from torchmap.cli.progress import shown_progress
from torchmap.errors import InputError
from torchmap.functional import evaluate
from torchmap.io import Annotations, read_detections, read_ground_truth
from torchmap.io.discovery import files_behind
from torchmap.io.files import IMAGE_SUFFIXES, suffix_of
from torchmap.io.pictures import pictures_below
from torchmap.options import parse_options
from torchmap.results.evaluation import Evaluation
from torchmap.results.writing import is_same_file
from torchmap.stored.run import load


def refuse_input(output: str, args: Namespace) -> None:
    """Never write over an input, or over a file that one leads to."""
    given = args.gt, *args.det, args.names, args.gt_names, args.split, args.verified, args.hierarchy
    path, inputs = Path(output), [Path(name) for name in given if name]
    behind = [files_behind(each, path) for each in inputs] if os.path.isfile(path) else []
    if args.images and behind and suffix_of(path.resolve()) in IMAGE_SUFFIXES:
        inputs += pictures_below(Path(args.images))
    if any(is_same_file(path, file) for file in chain(inputs, *behind)):
        raise InputError(f"{output} is among the input files. Choose another name for the output.")


def evaluate_inputs(args: Namespace) -> list[Evaluation]:
    options = {
        "protocol": args.protocol,
        "iou_type": args.iou_type,
        "iou_thresholds": args.iou,
        "interpolation": args.interpolation,
        "matching": args.matching,
        "nms_iou_threshold": args.nms,
        "keypoint_sigmas": args.sigmas and _sigmas(args.sigmas),
        "band_width": args.band_width,
        "class_hierarchy": args.hierarchy,
        "box_format": {"upright": "xyxy", "rotated": "xyxyxyxy"}.get(args.boxes),
    }
    smaller_caps = parse_options(**options).rules.max_detections[:-1]
    if (caps := args.max_det) is not None:
        if len(caps) == 1:  # replace only the largest
            caps = [*(cap for cap in smaller_caps if cap < caps[0]), *filter(None, caps)]
        options["max_detection_thresholds"] = caps
    device = _device(args.device)

    with shown_progress() as track:
        shared = {"box_format": args.box_format, "split": args.split, "progress": track}
        shared |= {"images": args.images, "image_size": args.image_size}
        results = []
        targets = (
            None
            if args.gt is None
            else read_ground_truth(
                args.gt,
                args.gt_format,
                columns=args.gt_columns,
                verified=args.verified,
                names=args.gt_names or args.names,
                scale=args.gt_scale or args.scale,
                **shared,
            )
        )
        for path in args.det:
            if is_saved(path):
                results.append(_saved(path, targets, device, options))
                continue
            detections = read_detections(
                path,
                args.det_format,
                columns=args.det_columns,
                names=args.names,
                scale=args.det_scale or args.scale,
                first_id=args.first_id,
                image_ids=args.image_ids,
                **shared,
            )
            if (
                args.box_format not in (None, "xywh")
                and detections.has_own_ids
                and targets
                and targets.has_own_ids
            ):
                raise InputError(
                    "--box-format is for text files. For COCO JSON with corners, pass --det-format "
                    "coco-xyxy."
                )
            results.append(evaluate(detections, targets, device=device, **options))
    return results


def is_saved(path: str) -> bool:
    return path.lower().endswith(".npz")


def _saved(
    path: str, targets: Annotations | None, device: str, options: dict[str, Any]
) -> Evaluation:
    """Alone, a saved run keeps its rules, so flags that ask for others would be ignored."""
    result, asked = load(path), {k: v for k, v in options.items() if v is not None}
    result = replace(result, about={"run": Path(path).name, **result.about})
    if targets is not None:
        return evaluate(result, targets, device=device, **asked)
    if result.options.changed(**asked) != result.options:
        raise InputError(
            f"{path} was saved under other rules than the flags ask for. Leave them out, or give "
            "the ground truth with -g to score it again."
        )
    return result


def _sigmas(given: list[Any]) -> list[float] | dict[Any, Any]:
    by_class: dict[Any, Any] = dict(each for each in given if isinstance(each, tuple))
    if 0 < len(by_class) < len(given):
        raise InputError("--sigmas takes either numbers, or CLASS=S1,S2,... once for each class.")
    return by_class or given


def _device(name: str) -> str:
    try:
        device = device_named(name)
        to_engine(np.zeros(1), device).item()
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InputError(
            f"--device {name} cannot be used: {str(error).splitlines()[0]:.200}"
        ) from None
    return device
