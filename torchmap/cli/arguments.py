"""The `torchmap` command's arguments and exit status."""

from __future__ import annotations

import argparse
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn, TextIO, get_args

from torchmap import __version__
from torchmap.cli import values
from torchmap.cli.command import run
from torchmap.cli.inputs import is_saved
from torchmap.cli.output_flags import add_output_flags
from torchmap.errors import InputError, TorchmapWarning
from torchmap.io.formats import format_names
from torchmap.options import IOU_TYPES
from torchmap.protocols import PROTOCOLS, Interpolation, Matching
from torchmap.results.tables import printable

POINTS = {0: "continuous", 11: "11-point", 101: "101-point"}
# Messages name the library's arguments in backticks. Here they are flags, mostly of the same name.
_ARGUMENT = re.compile(r"`(read_\w+\()?(\w+)(?:='([\w,-]+)')?\)?`")
_FLAG_OF = {
    "read_ground_truth(format": "--gt-format",
    "read_detections(format": "--det-format",
    "read_ground_truth(columns": "--gt-columns",
    "read_detections(columns": "--det-columns",
    "keypoint_sigmas": "--sigmas",
    "class_hierarchy": "--hierarchy",
    "max_detection_thresholds": "--max-det",
}
_EXAMPLES = """examples:
  torchmap -g instances_val2017.json -d results.json
  torchmap -g data.yaml -d runs/detect/val/predictions.json
  torchmap -g ground-truths -d detection-results -i 0.5 -p 0 -n model.names
  torchmap -g Annotations -d labels -n data.yaml --protocol voc --report report.html
  torchmap -g gt.json -d baseline.json -d candidate.json"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"torchmap: error: {printable(message)}\nSee torchmap --help.\n")


def parser() -> argparse.ArgumentParser:
    result = _Parser(
        prog="torchmap",
        usage="torchmap -g GT -d DET [options]",
        description="Score object detections against ground truth. The default is COCO's rules.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    result.add_argument("--version", action="version", version=f"torchmap {__version__}")

    add = result.add_argument_group("files").add_argument
    add("-g", "--gt", help="the ground truth: a file, a folder or a data.yaml")
    add(
        "-d",
        "--det",
        required=True,
        action="append",
        help="the detections or a saved run; twice to compare two models",
    )
    add("-n", "--names", metavar="FILE", help="class names by index: one a line, or a data.yaml")
    add("--verified", metavar="FILE", help="Open Images' CSV of verified image labels")
    add("--hierarchy", metavar="FILE", help="Open Images' JSON tree of classes")
    add("--gt-names", metavar="FILE", help="the ground truth's, if they are not the model's")
    add(
        "--split", help="a file that lists the images to score; for a data.yaml, train, val or test"
    )
    add(
        "--images",
        metavar="FOLDER",
        help="the pictures: sizes for normalized boxes, and the report",
    )
    add("--image-size", metavar="WxH", type=values.size, help="the frame of all boxes, in pixels")

    add = result.add_argument_group("only needed where the files leave it open").add_argument
    add(
        "--gt-columns",
        metavar="NAMES",
        help="what each column of a table or text file holds, among image, class, score, "
        "x1 y1 x2 y2, x y w h, cx cy, iscrowd, difficult and valid; _ skips one and ... the rest",
    )
    add("--det-columns", metavar="NAMES", help="the same, such as class,x1,y1,x2,y2,score")
    for side, scored in (("gt", False), ("det", True)):
        names = format_names(scored)
        add(f"--{side}-format", metavar="FORMAT", choices=names, help=", ".join(names))
    add("--box-format", choices=["xyxy", "xywh", "cxcywh"], help="of text files in pixels")
    for flag, help_text in (
        ("--scale", "of both sides"),
        ("--gt-scale", None),
        ("--det-scale", None),
    ):
        add(flag, choices=["pixels", "normalized"], help=help_text)
    add(
        "--first-id",
        metavar="N",
        type=values.count,
        help="the detections' id for the model's first class",
    )
    add("--image-ids", choices=["ids", "names"], help="what the detections' image ids are")
    add("--boxes", choices=["upright", "rotated"], help="default: rotated if both sides are")

    rules = result.add_argument_group("rules")
    add = rules.add_mutually_exclusive_group().add_argument
    add("--protocol", choices=PROTOCOLS, help="the defaults for all other rules")
    add(
        "--coco",
        dest="protocol",
        action="store_const",
        const="coco",
        help="same as --protocol coco",
    )
    add = rules.add_mutually_exclusive_group().add_argument
    add(
        "-p",
        "--points",
        type=int,
        choices=POINTS,
        help="recall points of AP; 0 for the whole curve",
    )
    add("--interpolation", choices=get_args(Interpolation), help="the same, by name")
    add = rules.add_argument
    add("-i", "--iou", type=values.fraction, nargs="+", action="extend", help="IoU thresholds")
    add("--iou-type", choices=IOU_TYPES, help="what to score (default: bbox)")
    add("--matching", choices=get_args(Matching), help="how detections choose their targets")
    add(
        "--max-det",
        metavar="N",
        type=values.count,
        nargs="+",
        help="caps on detections; 0 for none",
    )
    add(
        "--nms",
        metavar="IOU",
        type=values.fraction,
        help="apply NMS within each image and class first",
    )
    add(
        "--sigmas",
        metavar="S",
        type=values.sigma,
        nargs="+",
        help="one for each keypoint; or CLASS=S,S,... for each class, by id or name",
    )
    add(
        "--band-width",
        metavar="F",
        type=values.number,
        help="for boundary IoU, as a fraction of the diagonal (default: 0.02)",
    )

    add_output_flags(result)
    result.add_argument(
        "--device", default="cpu", help="where to compute, such as cuda (default: cpu)"
    )
    return result


def main(arguments: Sequence[str] | None = None) -> int:
    commands = parser()
    args = commands.parse_args(arguments)
    if len(args.det) > 2:
        commands.error("-d takes one model, or two to compare")
    if args.gt is None and not all(map(is_saved, args.det)):
        commands.error("-g is needed, unless -d is a saved run")
    if args.max_det and len(args.max_det) > 1 and 0 in args.max_det:
        commands.error("--max-det takes 0 alone, for no cap")
    if args.report == "-":
        commands.error("--report needs a file of its own")
    if args.points is not None:
        args.interpolation = POINTS[args.points]

    with warnings.catch_warnings():
        warnings.simplefilter("default", TorchmapWarning)
        warnings.showwarning = lambda message, *_: _say("note", message)
        try:
            run(args)
        except BrokenPipeError:
            _silence(sys.stdout)
        except (InputError, OSError) as error:
            _say("error", error)
            return 1
        except KeyboardInterrupt:
            return 130
    return 0


def _say(kind: str, message: object) -> None:
    try:
        print(f"torchmap: {kind}: {printable(with_flags(str(message)))}", file=sys.stderr)
    except BrokenPipeError:  # there are still files to write
        _silence(sys.stderr)


def _silence(stream: TextIO) -> None:
    """Its reader, such as `head`, has seen enough."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def with_flags(message: str) -> str:
    known = parser().format_help()

    def as_flag(argument: re.Match[str]) -> str:
        reader, name, value = argument.groups("")
        flag = _FLAG_OF.get(reader + name, "--" + name.replace("_", "-"))
        return f"{flag} {value}".rstrip() if flag in known else argument[0]

    return _ARGUMENT.sub(as_flag, message)
