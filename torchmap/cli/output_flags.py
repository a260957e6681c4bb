"""The flags that say what to print and write."""

import argparse

from torchmap.cli import values
from torchmap.protocols import PROTOCOLS
from torchmap.results.defaults import CONFIDENCE, SAMPLES, SEED


def add_output_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    add(
        "-c",
        "--confidence",
        type=values.number,
        default=CONFIDENCE,
        help="for TP, FP, FN and the CSV files; AP uses all detections (default: %(default)s)",
    )
    add(
        "--reconcile",
        metavar="PROTOCOL",
        choices=PROTOCOLS,
        help="show, a rule at a time, why that protocol gives another mAP",
    )
    add("--json", metavar="FILE", help="write the results as JSON; '-' prints only that")
    add("--matches", metavar="FILE.csv", help="write each detection's target, and each miss")
    add("--per-image", metavar="FILE.csv", help="write each image's counts and AP")
    add("--label-errors", metavar="FILE.csv", help="write the annotations that seem wrong")
    add("--save", metavar="FILE.npz", help="write the run, for -d and for torchmap.load")
    add(
        "--slices",
        metavar="FIELD",
        help="mAP for each value of this field of the COCO file's images",
    )
    add("--report", metavar="FILE", help="write an interactive HTML report")
    add(
        "--bootstrap",
        metavar="N",
        type=values.count,
        help=f"print 95%% intervals, from N samples (default where one is needed: {SAMPLES})",
    )
    add("--seed", type=values.count, default=SEED, help="of the samples (default: %(default)s)")
