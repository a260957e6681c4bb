"""The options that the metric, the callback and `evaluate()` share: declared and checked once."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypedDict, Unpack, get_args

from torchmap import protocols
from torchmap.errors import InputError, fractions, numbers, one_of
from torchmap.hierarchy import Ancestry, Class, Hierarchy, ancestry_of
from torchmap.protocols import FREQUENCIES, Interpolation, Matching, Protocol, ProtocolName

BoxFormat = Literal[
    "xyxy", "xywh", "cxcywh", "xywhr", "cxcywhr", "xyxyxyxy", "xyzxyz", "xyzwhd", "cccwhd"
]
IouType = Literal["bbox", "segm", "keypoints", "boundary"]
Average = Literal["macro", "micro"]
Backend = Literal["pycocotools", "faster_coco_eval"]
Sigmas = tuple[float, ...]

BOX_WIDTHS = {"xyxy": 4, "xywh": 4, "cxcywh": 4, "xywhr": 5, "cxcywhr": 5, "xyxyxyxy": 8}
BOX_WIDTHS |= {"xyzxyz": 6, "xyzwhd": 6, "cccwhd": 6}
IOU_TYPES: tuple[IouType, ...] = get_args(IouType)


def is_3d(box_format: str) -> bool:
    return BOX_WIDTHS[box_format] == 6


class AddedArguments(TypedDict, total=False):
    """The options that torchmetrics lacks.

    Attributes:
        protocol: A protocol's name, or a `Protocol`: the defaults for the rules. COCO's by default.
        nms_iou_threshold: Apply NMS within each image and class, before the cap.
        score_threshold: Drop detections that score below this.
        area_ranges: Size ranges by name, as inclusive `(low, high)` areas or volumes.
        class_names: A list indexed by label, or a dict keyed by it.
        class_frequencies: In the same form, LVIS's "r", "c" or "f" for each class.
        matching: How detections choose their targets.
        interpolation: How a precision-recall curve becomes an AP.
        keypoint_sigmas: One for each keypoint, or a dict of such lists by label or class name. The
            default is COCO's person skeleton.
        band_width: For boundary IoU, as a fraction of the image's diagonal. The default is 0.02.
        class_hierarchy: Each class's parent or parents, by label or name; or the JSON file of Open
            Images. A target also counts for its ancestors.
        warn_on_many_detections: Whether to warn if an image has more targets than the cap admits.
    """

    protocol: ProtocolName | Protocol
    nms_iou_threshold: float | None
    score_threshold: float | None
    area_ranges: Mapping[str, tuple[float, float]] | None
    class_names: Sequence[str] | Mapping[int, str] | None
    class_frequencies: Sequence[str] | Mapping[int, str] | None
    matching: Matching | None
    interpolation: Interpolation | None
    keypoint_sigmas: Iterable[float] | Mapping[Any, Iterable[float]] | None
    band_width: float | None
    class_hierarchy: Hierarchy | None
    warn_on_many_detections: bool


class Arguments(AddedArguments, total=False):
    """All options. These nine are torchmetrics'.

    Attributes:
        box_format: "xyxy" by default. `tv_tensors.BoundingBoxes` bring their own.
        iou_type: "bbox" by default, or a tuple of several types for prefixed keys.
        iou_thresholds: Any number of thresholds. COCO's are 0.50, 0.55, ..., 0.95.
        rec_thresholds: The recalls at which precision is averaged. COCO's are 0, 0.01, ..., 1.
        max_detection_thresholds: Any number of caps, or `[]` for none. AP uses the largest.
        class_metrics: List `classes`, `map_per_class` and `mar_100_per_class` in the result.
        extended_summary: Add `precision`, `recall`, `scores` and `ious` to the result.
        average: "macro" averages over classes; "micro" treats all labels as one class.
        backend: Accepted as in torchmetrics. Its back ends agree, so it changes nothing.
    """

    box_format: BoxFormat
    iou_type: IouType | Sequence[IouType]
    iou_thresholds: Iterable[float] | None
    rec_thresholds: Iterable[float] | None
    max_detection_thresholds: Iterable[int] | None
    class_metrics: bool
    extended_summary: bool
    average: Average
    backend: Backend


OPTION_NAMES = tuple(Arguments.__annotations__)
_AS_IN_THE_RULES = ("matching", "interpolation", "iou_thresholds", "area_ranges")
_BAND_WIDTH, _BAND_FLOOR = 0.02, 0.5  # the analyses ask for an IoU of 0.5 by default


@dataclass(frozen=True)
class Options:
    """Checked options. `rules` is the protocol with the user's changes applied.

    `stated` holds the arguments that they were parsed from, which are what gets stored.
    """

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
    keypoint_sigmas: Sigmas | dict[Class, Sigmas]
    warn_on_many_detections: bool
    band_width: float
    band_floor: float  # the least IoU of two masks whose bands are compared
    class_hierarchy: Ancestry = field(repr=False)
    stated: Mapping[str, Any] = field(compare=False, repr=False)

    @property
    def keypoint_count(self) -> int:
        """That of the longest skeleton."""
        sigmas = self.keypoint_sigmas
        return max(map(len, sigmas.values())) if isinstance(sigmas, dict) else len(sigmas)

    def only(self, iou_type: str) -> Options:
        """The options for one of the IoU types."""
        if self.iou_types == (iou_type,):
            return self
        rules = self.keypoint_rules if iou_type == "keypoints" else self.rules
        stated = {**self.stated, "iou_type": iou_type}
        return replace(self, rules=rules, iou_types=(iou_type,), stated=stated)

    def known_ranges(self, normalized: bool) -> int:
        """How many size ranges, with "all", mean anything. COCO's are in square pixels."""
        are_cocos = set(self.rules.area_ranges) <= set(protocols.COCO.area_ranges)
        lacks_volumes = is_3d(self.box_format) and "area_ranges" not in self.stated
        return 1 if are_cocos and (normalized or lacks_volumes) else len(self.rules.range_names)

    def what_is_kept(self) -> dict[str, Any]:
        """The facts that decide what a state holds. The other options may change freely."""
        bands = {"band_width": self.band_width, "lowest IoU threshold": self.band_floor}
        return {
            "box_format": self.box_format,
            "iou_type": sorted(self.iou_types),
            "nms_iou_threshold": self.nms_iou_threshold,
            "score_threshold": self.score_threshold,
            "protocol flags": list(self.rules.ignored_by),
            "lists of classes": list(self.rules.class_lists),
            "number of keypoint_sigmas": self.keypoint_count,
            "keypoint_sigmas for each class": isinstance(self.keypoint_sigmas, dict),
        } | (bands if "boundary" in self.iou_types else {})

    def arguments(self) -> dict[str, Any]:
        """The value of each option, with the defaults filled in."""
        rules, stated = self.rules, self.stated
        ranges = rules.area_ranges[: self.known_ranges(normalized=False) - 1]
        return {name: getattr(self, name, None) for name in OPTION_NAMES} | {
            "iou_type": self.iou_types,
            "iou_thresholds": list(rules.iou_thresholds),
            "rec_thresholds": list(rules.recall_thresholds),
            "max_detection_thresholds": list(rules.max_detections),
            "average": "micro" if self.micro else "macro",
            "backend": stated.get("backend", "pycocotools"),
            "protocol": stated.get("protocol", rules),
            "area_ranges": {name: (low, high) for name, low, high in ranges},
            "class_names": stated.get("class_names", self.class_names or None),
            "class_hierarchy": stated.get("class_hierarchy", self.class_hierarchy or None),
            "matching": rules.matching,
            "interpolation": rules.interpolation,
        }

    def changed(self, **arguments: Any) -> Options:
        """These options, had some of them been given other values."""
        return parse_options(**{**self.stated, **arguments})


def parse_options(**arguments: Unpack[Arguments]) -> Options:
    """Check the options. `None` leaves one at its default."""
    if unknown := arguments.keys() - OPTION_NAMES:
        raise InputError(f"There is no option {min(unknown)!r}. See help(MeanAveragePrecision).")
    stated: dict[str, Any] = {
        name: _settled(value) for name, value in arguments.items() if value is not None
    }

    def choice(name: str, choices: Sequence[Any]) -> Any:
        """The first choice is the default."""
        return one_of(name, stated.get(name, choices[0]), choices)

    def number(name: str, check: Any) -> float | None:
        return check(name, [stated[name]])[0] if name in stated else None

    choice("backend", get_args(Backend))
    iou_types, protocol = _iou_types(stated.get("iou_type", "bbox")), stated.get("protocol")
    if not isinstance(protocol, Protocol):
        protocol = protocols.PROTOCOLS[choice("protocol", list(protocols.PROTOCOLS))]
    box_format, changes = choice("box_format", get_args(BoxFormat)), _changes_to_rules(stated)
    if is_3d(box_format) and iou_types != ("bbox",):
        raise InputError(f"{box_format!r} boxes are 3D, but masks and keypoints are 2D.")
    rules = keypoint_rules = replace(protocol, **changes) if changes else protocol
    if "keypoints" in iou_types:
        keypoint_rules = replace(protocols.for_keypoints(protocol), **changes)
    return Options(
        rules=keypoint_rules if iou_types == ("keypoints",) else rules,
        keypoint_rules=keypoint_rules,
        box_format=box_format,
        iou_types=iou_types,
        class_metrics=choice("class_metrics", (False, True)),
        extended_summary=choice("extended_summary", (False, True)),
        micro=choice("average", get_args(Average)) == "micro",
        nms_iou_threshold=number("nms_iou_threshold", fractions),
        score_threshold=number("score_threshold", numbers),
        class_names=by_label("class_names", stated.get("class_names")),
        class_frequencies=_frequencies(stated.get("class_frequencies")),
        keypoint_sigmas=_skeletons(stated.get("keypoint_sigmas", protocols.COCO_SIGMAS)),
        warn_on_many_detections=choice("warn_on_many_detections", (True, False)),
        stated=stated,
        band_width=_band_width(stated.get("band_width", _BAND_WIDTH)),
        band_floor=min(_BAND_FLOOR, *rules.iou_thresholds),
        class_hierarchy=ancestry_of(stated.get("class_hierarchy", ())),
    )


def _settled(value: Any) -> Any:
    """A value that can be read again and pickled, and that the caller can no longer change."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, str) or not isinstance(value, Iterable):
        return value
    if isinstance(value, Mapping):
        return {_settled(key): _settled(entry) for key, entry in value.items()}
    return list(map(_settled, value))


def _changes_to_rules(stated: Mapping[str, Any]) -> dict[str, Any]:
    changes = {name: stated[name] for name in _AS_IN_THE_RULES if name in stated}
    if "interpolation" in stated:
        changes["recall_thresholds"] = None  # they follow it
    if (name := "rec_thresholds") in stated:
        changes["recall_thresholds"] = protocols.ascending_fractions(name, stated[name])
    if (name := "max_detection_thresholds") in stated:
        changes["max_detections"] = protocols.sorted_caps(name, stated[name])
    return changes


def _iou_types(iou_type: str | list[str]) -> tuple[str, ...]:
    names = iou_type if isinstance(iou_type, list) and iou_type else [iou_type]
    return tuple(dict.fromkeys(one_of("iou_type", name, IOU_TYPES) for name in names))


def by_label(name: str, values: Sequence[str] | Mapping[int, str] | None) -> dict[int, str]:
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
    given = by_label("class_frequencies", values)
    return {k: spellings[one_of("class_frequencies", v, spellings)] for k, v in given.items()}


def _skeletons(given: Any) -> Sigmas | dict[Class, Sigmas]:
    if isinstance(given, list) and given and all(isinstance(each, list) for each in given):
        raise InputError(
            "For a skeleton for each class, give keypoint_sigmas as a dict by label or class name, "
            "such as dict(enumerate(skeletons))."
        )
    if not (isinstance(given, dict) and given):
        return _sigmas("keypoint_sigmas", given)
    if odd := [key for key in given if not isinstance(key, int | str)]:
        raise InputError(f"keypoint_sigmas is keyed by label or class name; got {odd[0]!r}.")
    return {key: _sigmas(f"keypoint_sigmas[{key!r}]", values) for key, values in given.items()}


def _sigmas(name: str, values: Iterable[float]) -> Sigmas:
    sigmas = numbers(name, values)
    if not sigmas or min(sigmas) <= 0 or max(sigmas) == math.inf:
        raise InputError(f"{name} needs one positive number a keypoint; got {values!r}.")
    return sigmas


def _band_width(value: float) -> float:
    (width,) = numbers("band_width", [value])
    if not 0 < width < 1:
        raise InputError(f"band_width is a fraction of the diagonal, such as 0.02; got {value!r}.")
    return width
