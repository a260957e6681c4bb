"""The flags that say what to print and write."""

import argparse

from torchmap.cli import values
from torchmap.protocols import PROTOCOLS


def add_output_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    add(
        "-c",
        "--confidence",
        type=values.number,
        default=0.25,
        help="for TP, FP and FN; AP uses all detections (default: 0.25)",
    )
    add(
        "--reconcile",
        metavar="PROTOCOL",
        choices=PROTOCOLS,
        help="show, a rule at a time, why that protocol gives another mAP",
    )
    add("--json", metavar="FILE", help="write the results as JSON; '-' prints only that")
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
        help="samples for 95%% intervals (default: none, or 200 to compare)",
    )
    add("--seed", type=values.count, default=0, help="of the bootstrap (default: 0)")
