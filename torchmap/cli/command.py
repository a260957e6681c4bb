"""What the `torchmap` command does with its results: analyse, print and write."""

from __future__ import annotations

import io
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import msgspec

from torchmap import analysis
from torchmap.cli.inputs import evaluate_inputs, refuse_input
from torchmap.results.defaults import SAMPLES
from torchmap.results.evaluation import Evaluation
from torchmap.results.summary import describe_ious
from torchmap.results.tables import Table, printable
from torchmap.results.writing import check_outputs, write_whole

_HEADINGS = {"name": "class", "iou": "IoU", "ap": "AP", "ap_50": "AP50", "ap_75": "AP75"}
_HEADINGS |= {"tp": "TP", "fp": "FP", "fn": "FN"}


def run(args: Namespace) -> None:
    outputs = [
        output for output in (args.json, args.report, args.save) if output not in (None, "-")
    ]
    check_outputs(outputs)
    for output in outputs:
        refuse_input(output, args)
    results = evaluate_inputs(args)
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
        samples = args.bootstrap or SAMPLES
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
        groups = analysis.slices(
            results[-1], args.slices, args.bootstrap or SAMPLES, seed=args.seed
        )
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
        results[-1].report(
            args.report,
            args.images,
            baseline=baseline,
            slices=args.slices,
            image_size=args.image_size,
            samples=args.bootstrap or SAMPLES,
            seed=args.seed,
        )
    if args.save is not None:
        results[-1].save(args.save)
    sys.stdout.flush()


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
