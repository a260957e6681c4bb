"""Check the options that the metric, the callback and `evaluate()` share, once."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, get_args

from torchmap import protocols
from torchmap.errors import InputError, LimitError
from torchmap.protocols import AreaRange, Interpolation, Matching, Protocol

BOX_WIDTHS = {"xyxy": 4, "xywh": 4, "cxcywh": 4, "xywhr": 5, "cxcywhr": 5, "xyxyxyxy": 8}
IOU_TYPES = ("bbox", "segm", "keypoints")
FILE_FORMATS = {"coco": ".json", "voc": ".xml"} | dict.fromkeys(
    ("yolo", "xyxy", "xywh", "cxcywh"), ".txt"
)
FREQUENCIES = {"r": "rare", "c": "common", "f": "frequent"}
MAX_AREA_RANGES = 62  # with "all", one bit each in an int64


@dataclass(frozen=True)
class Options:
    """Checked options. `rules` is the protocol with the user's changes applied."""

    rules: Protocol
    keypoint_rules: Protocol  # COCO's differ from those for boxes and masks
    box_format: str
    iou_types: tuple[str, ...]
    class_metrics: bool
    extended_summary: bool
    micro: bool
    nms_iou_threshold: float | None
    score_threshold: float | None
    class_names: Mapping[int, str]
    class_frequencies: Mapping[int, str]
    keypoint_sigmas: tuple[float, ...]

    def only(self, iou_type: str) -> Options:
        """The options for one of the IoU types."""
        if self.iou_types == (iou_type,):
            return self
        rules = self.keypoint_rules if iou_type == "keypoints" else self.rules
        return replace(self, rules=rules, iou_types=(iou_type,))


def parse_options(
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
    **unknown: Any,
) -> Options:
    """Check the options that `MeanAveragePrecision` documents."""
    if unknown:
        raise InputError(f"There is no option {min(unknown)!r}. See help(MeanAveragePrecision).")
    one_of("backend", backend, ("pycocotools", "faster_coco_eval"))
    iou_types = _iou_types(iou_type)
    if not isinstance(protocol, Protocol):
        protocol = protocols.PROTOCOLS[one_of("protocol", protocol, protocols.PROTOCOLS)]

    changes: dict[str, Any] = {}
    if matching is not None:
        changes["matching"] = one_of("matching", matching, get_args(Matching))
    if interpolation is not None:
        changes["interpolation"] = one_of("interpolation", interpolation, get_args(Interpolation))
        points = 11 if interpolation == "11-point" else 101
        changes["recall_thresholds"] = protocols.grid(0, 1, points)
    if iou_thresholds is not None:
        changes["iou_thresholds"] = fractions("iou_thresholds", iou_thresholds)
    if rec_thresholds is not None:
        changes["recall_thresholds"] = _recall_thresholds(rec_thresholds)
    if max_detection_thresholds is not None:
        changes["max_detections"] = _caps(max_detection_thresholds)
    if area_ranges is not None:
        changes["area_ranges"] = _area_ranges(area_ranges)
    if nms_iou_threshold is not None:
        (nms_iou_threshold,) = fractions("nms_iou_threshold", [nms_iou_threshold])
    if score_threshold is not None:
        (score_threshold,) = _numbers("score_threshold", [score_threshold])

    rules = keypoint_rules = replace(protocol, **changes)
    if protocol is protocols.COCO and "keypoints" in iou_types:
        keypoint_rules = replace(protocols.COCO_KEYPOINTS, **changes)
    return Options(
        rules=keypoint_rules if iou_types == ("keypoints",) else rules,
        keypoint_rules=keypoint_rules,
        box_format=one_of("box_format", box_format, BOX_WIDTHS),
        iou_types=iou_types,
        class_metrics=one_of("class_metrics", class_metrics, (False, True)),
        extended_summary=one_of("extended_summary", extended_summary, (False, True)),
        micro=one_of("average", average, ("macro", "micro")) == "micro",
        nms_iou_threshold=nms_iou_threshold,
        score_threshold=score_threshold,
        class_names=_by_label("class_names", class_names),
        class_frequencies=_frequencies(class_frequencies),
        keypoint_sigmas=_sigmas(keypoint_sigmas),
    )


def one_of(name: str, value: Any, choices: Iterable[Any]) -> Any:
    if value not in tuple(choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def fractions(name: str, values: Iterable[float]) -> tuple[float, ...]:
    numbers = _numbers(name, values)
    if not numbers or not all(0 <= number <= 1 for number in numbers):
        raise InputError(f"{name} must lie between 0 and 1 (0.5, not 50); got {list(numbers)}.")
    return numbers


def _numbers(name: str, values: Iterable[Any]) -> tuple[float, ...]:
    try:
        numbers = tuple(float(value) for value in values)
    except (TypeError, ValueError):
        raise InputError(f"{name} takes a list of numbers; got {values!r}.") from None
    if any(map(math.isnan, numbers)):
        raise InputError(f"{name} holds a NaN.")
    return numbers


def _iou_types(iou_type: str | Sequence[str]) -> tuple[str, ...]:
    names = iou_type if isinstance(iou_type, list | tuple) and iou_type else [iou_type]
    return tuple(dict.fromkeys(one_of("iou_type", name, IOU_TYPES) for name in names))


def _recall_thresholds(values: Iterable[float]) -> tuple[float, ...]:
    recalls = fractions("rec_thresholds", values)
    if any(a > b for a, b in pairwise(recalls)):
        raise InputError(f"rec_thresholds must be in ascending order; got {list(recalls)}.")
    return recalls


def _caps(values: Iterable[int]) -> tuple[int, ...]:
    caps = _numbers("max_detection_thresholds", values)
    if not all(cap >= 1 and cap.is_integer() for cap in caps):
        raise InputError(
            "max_detection_thresholds must be positive whole numbers, or [] for no cap; "
            f"got {list(caps)}."
        )
    return tuple(sorted(map(int, caps)))


def _area_ranges(ranges: Mapping[str, tuple[float, float]]) -> tuple[AreaRange, ...]:
    if not isinstance(ranges, Mapping):
        raise InputError(f"area_ranges maps names to (low, high) areas; got {ranges!r}.")
    if len(ranges) > MAX_AREA_RANGES:
        raise LimitError(f"area_ranges holds {len(ranges)} ranges; the limit is {MAX_AREA_RANGES}.")
    checked = []
    for name, ends in ranges.items():
        bounds = _numbers(f"area_ranges[{name!r}]", ends)
        if len(bounds) != 2 or bounds[0] > bounds[1]:
            raise InputError(f"area_ranges[{name!r}] must be (low, high); got {ends!r}.")
        if str(name).isdigit() or name in ("all", "per_class", *FREQUENCIES.values()):
            raise InputError(f"The range name {name!r} is taken by another result. Rename it.")
        checked.append((str(name), bounds[0], bounds[1]))
    return tuple(checked)


def _by_label(name: str, values: Sequence[str] | Mapping[int, str] | None) -> dict[int, str]:
    if values is None:
        return {}
    try:
        if not isinstance(values, str):
            pairs = values.items() if isinstance(values, Mapping) else enumerate(values)
            return {int(label): str(value) for label, value in pairs}
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} is a list indexed by label, or a dict keyed by integer label.")


def _frequencies(values: Sequence[str] | Mapping[int, str] | None) -> dict[int, str]:
    spellings = FREQUENCIES | {word: word for word in FREQUENCIES.values()}
    given = _by_label("class_frequencies", values)
    return {k: spellings[one_of("class_frequencies", v, spellings)] for k, v in given.items()}


def _sigmas(values: Iterable[float] | None) -> tuple[float, ...]:
    sigmas = protocols.COCO_SIGMAS if values is None else _numbers("keypoint_sigmas", values)
    if not sigmas or min(sigmas) <= 0:
        raise InputError(f"keypoint_sigmas needs one positive number a keypoint; got {values!r}.")
    return sigmas
