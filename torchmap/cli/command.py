"""What the `torchmap` command does with its results: analyse, print and write."""

from __future__ import annotations

import io
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from torchmap import analysis
from torchmap.cli.inputs import evaluate_inputs, refuse_input
from torchmap.errors import InputError
from torchmap.results.defaults import SAMPLES
from torchmap.results.evaluation import Evaluation
from torchmap.results.summary import describe_ious
from torchmap.results.tables import Table, printable
from torchmap.results.writing import check_outputs, write_whole

_TABLES: dict[str, Callable[..., Table]] = {  # by the name of the flag that writes each as CSV
    "matches": analysis.matches,
    "per_image": analysis.per_image,
    "label_errors": partial(analysis.label_errors, count=None),
}
_OUTPUTS = ("json", "report", "save", *_TABLES)
_PRINTED = "-"  # in place of a file's name
_HEADINGS = {"name": "class", "iou": "IoU", "ap": "AP", "ap_50": "AP50", "ap_75": "AP75"}
_HEADINGS |= {"tp": "TP", "fp": "FP", "fn": "FN"}


def run(args: Namespace) -> None:
    paths = {name: path for name in _OUTPUTS if (path := getattr(args, name)) is not None}
    _check(paths, args)
    results = evaluate_inputs(args)
    document, sections = _analysed(results, args)

    # The files come first, since whoever reads the terminal's text may stop at any line.
    result = results[-1]
    contents = {
        paths[name]: table(result, confidence=args.confidence).csv().encode()
        for name, table in _TABLES.items()
        if name in paths
    }
    if args.json is not None:
        contents[args.json] = msgspec.json.format(msgspec.json.encode(document)) + b"\n"
    if args.report is not None:
        result.report(
            args.report,
            args.images,
            slices=args.slices,
            image_size=args.image_size,
            **_sampling(args),
            **(_against(results[0], args.det) if len(results) == 2 else {}),
        )
    if args.save is not None:
        result.save(args.save)
    printed = contents.pop(_PRINTED, None)
    write_whole(*contents.items())
    if printed is None:
        _print(sections)
    else:
        _print_file(printed)
    sys.stdout.flush()


def _check(paths: Mapping[str, str], args: Namespace) -> None:
    printed = [name for name, path in paths.items() if path == _PRINTED]
    if len(printed) > 1 or "save" in printed:
        raise InputError("Only one output can be '-', and only JSON or CSV. Name a file.")
    files = [path for path in paths.values() if path != _PRINTED]
    check_outputs(files)
    for file in files:
        refuse_input(file, args)


def _sampling(args: Namespace) -> dict[str, Any]:
    """The same for every interval, in the terminal and in the report."""
    return {"samples": args.bootstrap or SAMPLES, "seed": args.seed}


def _against(baseline: Evaluation, paths: Sequence[str]) -> dict[str, Any]:
    """The report's baseline, and as titles no more of the two paths than tells them apart."""
    a, b = (Path(path).absolute().parts for path in paths)
    count = next((n for n in range(1, len(a) + 1) if a[-n:] != b[-n:]), 1)
    titles = {"baseline_title": "/".join(a[-count:]), "title": "/".join(b[-count:])}
    return {"baseline": baseline, **titles}


def _analysed(
    results: Sequence[Evaluation], args: Namespace
) -> tuple[dict[str, Any], list[tuple[str, Table]]]:
    """The JSON document, and the same as tables under their titles."""
    result, sampling = results[0], _sampling(args)
    drawn = f"95% intervals from {sampling['samples']:,}"
    points = analysis.operating_point(result, args.confidence)
    classes = Table(result.per_class() | points.per_class)
    classes = classes.where((classes["targets"] > 0) | (classes["fp"] > 0))
    document: dict[str, Any] = result.scalars() | {
        "rules": result.describe_rules(),
        "confidence": args.confidence,
        "per_class": classes.records(),
    }
    sections = []

    def add(key: str, title: str, table: Table) -> None:
        document[key] = table.records()
        sections.append((title, table))

    if len(results) == 2:
        legend = "\n".join(f"{key}: {printable(path)}" for key, path in zip("ab", args.det))
        title = f"{result.describe_rules()}\n{legend}\nb - a, with {drawn} paired bootstrap samples"
        add("comparison", title, analysis.compare(result, results[1], **sampling))
        by_class = analysis.compare(result, results[1], by_class=True, **sampling)
        add("comparison_by_class", "The same for each class's AP", by_class)
    else:
        title = f"{result.describe_rules()}\n{result.describe_data()}"
        sections.append((title, result.summary_table()))
        if args.bootstrap:
            add("intervals", f"{drawn} bootstrap samples", analysis.bootstrap(result, **sampling))
        iou = describe_ious([points.iou])
        title = f"Counts are at IoU {iou} and confidence {args.confidence:g} or more"
        total = f"{points.tp:,} TP, {points.fp:,} FP, {points.fn:,} FN"
        sections.append((f"{title}: {total}", _class_columns(classes, result)))
    if args.slices:
        subject = "Model b by" if len(results) == 2 else "By"
        title = f"{subject} {printable(args.slices)}. Compare the slices by their gap"
        add("slices", title, analysis.slices(results[-1], args.slices, **sampling))
    if args.reconcile:
        subject = "Model a from" if len(results) == 2 else "From"
        title = f"{subject} these rules to those of {args.reconcile}"
        add("reconcile", title, analysis.reconcile(result, args.reconcile))
    return document, sections


def _class_columns(classes: Table, result: Evaluation) -> Table:
    rules = result.rules
    several = len(rules.iou_thresholds) > 1 and rules.threshold_index(0.5) is not None
    keys = ["name", "targets", "ap", *["ap_50"] * several, "tp", "fp", "fn", "precision", "recall"]
    return Table({key: classes[key] for key in keys})


def _print_file(content: bytes) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    sys.stdout.write(content.decode())


def _print(sections: Sequence[tuple[str, Table]]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for title, table in sections:
        print(title, Table({_HEADINGS.get(k, k): v for k, v in table.items()}).text(), sep="\n\n")
        print()
