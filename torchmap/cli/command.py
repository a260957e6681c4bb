"""What the `torchmap` command does with its arguments: read, score, print and write."""

from __future__ import annotations

import io
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from torchmap import analysis
from torchmap.arrays.backend import device_named, to_engine
from torchmap.cli.progress import shown_progress
from torchmap.errors import InputError
from torchmap.functional import evaluate
from torchmap.io import Annotations, read_detections, read_ground_truth
from torchmap.io.formats import FORMATS
from torchmap.options import parse_options
from torchmap.results.evaluation import Evaluation
from torchmap.results.summary import describe_ious
from torchmap.results.tables import Table, printable
from torchmap.results.writing import check_outputs, is_same_file, write_whole
from torchmap.stored.run import load

_COMPARISON_SAMPLES = 200
_HEADINGS = {"name": "class", "iou": "IoU", "ap": "AP", "ap_50": "AP50", "ap_75": "AP75"}
_HEADINGS |= {"tp": "TP", "fp": "FP", "fn": "FN"}


def run(args: Namespace) -> None:
    outputs = [
        output for output in (args.json, args.report, args.save) if output not in (None, "-")
    ]
    check_outputs(outputs)
    for output in outputs:
        _refuse_input(output, args)
    results = _evaluate(args)
    result = results[0]
    points = analysis.operating_point(result, args.confidence)
    classes = Table(result.per_class() | points.per_class)
    classes = classes.where((classes["targets"] > 0) | (classes["fp"] > 0))
    document: dict[str, Any] = result.scalars() | {
        "rules": result.describe_rules(),
        "confidence": args.confidence,
        "per_class": classes.records(),
    }
    sections = [(f"{result.describe_rules()}\n{result.describe_data()}", result.summary_table())]
    if len(results) == 2:
        samples = args.bootstrap or _COMPARISON_SAMPLES
        comparison = analysis.compare(result, results[1], samples=samples, seed=args.seed)
        document["comparison"] = comparison.records()
        legend = "\n".join(f"{key}: {printable(path)}" for key, path in zip("ab", args.det))
        title = f"b - a, with 95% intervals from {samples:,} paired bootstrap samples of the images"
        sections = [(f"{result.describe_rules()}\n{legend}\n{title}", comparison)]
        by_class = analysis.compare(result, results[1], samples, seed=args.seed, by_class=True)
        document["comparison_by_class"] = by_class.records()
        sections.append(("The same for each class's AP", by_class))
    else:
        if args.bootstrap:
            intervals = analysis.bootstrap(result, samples=args.bootstrap, seed=args.seed)
            document["intervals"] = intervals.records()
            sections.append((f"95% intervals from {args.bootstrap:,} bootstrap samples", intervals))
        iou = describe_ious([points.iou])
        title = f"Counts are at IoU {iou} and confidence {args.confidence:g} or more"
        total = f"{points.tp:,} TP, {points.fp:,} FP, {points.fn:,} FN"
        sections.append((f"{title}: {total}", _class_columns(classes, result)))

    if args.slices:
        groups = analysis.slices(results[-1], args.slices, seed=args.seed)
        document["slices"] = groups.records()
        sections.append((f"By {printable(args.slices)}. Compare the slices by their gap", groups))
    if args.reconcile:
        steps = analysis.reconcile(result, args.reconcile)
        document["reconcile"] = steps.records()
        sections.append((f"From these rules to those of {args.reconcile}", steps))
    if args.json != "-":
        _print(sections)
    if args.json is not None:
        encoded = msgspec.json.format(msgspec.json.encode(document)) + b"\n"
        if args.json == "-":
            sys.stdout.write(encoded.decode())
        else:
            write_whole((args.json, encoded))
    if args.report is not None:
        baseline = result if len(results) == 2 else None
        results[-1].report(args.report, args.images, baseline=baseline, slices=args.slices)
    if args.save is not None:
        results[-1].save(args.save)
    sys.stdout.flush()


def _refuse_input(output: str, args: Namespace) -> None:
    """Never write over an input."""
    path = Path(output).resolve()
    given = args.gt, *args.det, args.names, args.gt_names, args.split, args.verified, args.hierarchy
    inputs = [Path(name).resolve() for name in given if name]
    is_annotation = path.exists() and path.suffix.lower() in {
        suffix for format in FORMATS.values() for suffix in format.suffixes
    }
    if any(is_same_file(path, given) for given in inputs) or (
        is_annotation and path.parent in inputs
    ):
        raise InputError(f"{output} is among the input files. Choose another name for the output.")


def _evaluate(args: Namespace) -> list[Evaluation]:
    options = {
        "protocol": args.protocol,
        "iou_type": args.iou_type,
        "iou_thresholds": args.iou,
        "interpolation": args.interpolation,
        "matching": args.matching,
        "nms_iou_threshold": args.nms,
        "keypoint_sigmas": args.sigmas,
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


def _device(name: str) -> str:
    try:
        device = device_named(name)
        to_engine(np.zeros(1), device).item()
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InputError(
            f"--device {name} cannot be used: {str(error).splitlines()[0]:.200}"
        ) from None
    return device


def _class_columns(classes: Table, result: Evaluation) -> Table:
    rules = result.rules
    several = len(rules.iou_thresholds) > 1 and rules.threshold_index(0.5) is not None
    keys = ["name", "targets", "ap", *["ap_50"] * several, "tp", "fp", "fn", "precision", "recall"]
    return Table({key: classes[key] for key in keys})


def _print(sections: Sequence[tuple[str, Table]]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for title, table in sections:
        print(title, Table({_HEADINGS.get(k, k): v for k, v in table.items()}).text(), sep="\n\n")
        print()
