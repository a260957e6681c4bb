"""The rules of each benchmark, as data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from itertools import pairwise
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np

from torchmap.errors import InputError, LimitError, fractions, numbers, one_of

Interpolation = Literal["101-point", "11-point", "continuous", "uninterpolated", "trapezoid"]
Matching = Literal["coco", "voc", "best-overlap", "ultralytics", "openimages"]
ProtocolName = Literal["coco", "voc", "voc07", "lvis", "lvis-fixed", "ultralytics", "openimages"]
Flag = Literal["iscrowd", "difficult", "ignore"]
AreaRange = tuple[str, float, float]

FLAGS: tuple[Flag, ...] = get_args(Flag)
FREQUENCIES = {"r": "rare", "c": "common", "f": "frequent"}
MAX_AREA_RANGES = 62  # with "all", one bit each in an int64


@cache
def grid(low: float, high: float, points: int) -> tuple[float, ...]:
    """NumPy's grid, as the reference tools use. `torch.linspace` differs in the last bit."""
    return tuple(np.linspace(low, high, points).tolist())


class _DefaultRecalls(tuple[float, ...]):
    """Recalls that nobody stated, so that a copy with another interpolation gets its own."""


@dataclass(frozen=True)
class Protocol:
    """A set of scoring rules. The defaults are COCO's.

    Attributes:
        recall_thresholds: Where precision is averaged. By default, as `interpolation` says.
        max_detections: Caps. AP uses the largest; empty means no cap.
        area_ranges: `(name, low, high)`, both ends inclusive, besides the implicit "all".
        ignored_by: The target flags that make a target neither required nor held against a match.
        reusable_by: Those of them that let a target absorb any number of detections. By default,
            `iscrowd` does if it is among them.
        crowd_overlap: Whether overlap with a crowd is divided by the detection's area alone.
        inclusive_pixels: Whether a box covers its last row and column, adding 1 to each side.
        cap_per_image: Whether caps count all classes of an image together.
        federated: Whether a class is scored only in the images that were checked for it.
        reported_ious: The thresholds that always get an AP of their own in the summary.
        single_precision: Whether the IoU of upright boxes is in float32, with 1e-7 added below.
        verified: Whether a class is scored only in images with a target or a verified label for it.
        crowd_is_target: Whether a crowd has to be found, as one target. It still absorbs the rest.
        drops_empty_detections: Whether a detection without an area counts nowhere.
        drops_empty_targets: The same for a target.
        reports_frequencies: Whether the summary gives AP for rare, common and frequent classes.
        class_cap: How many of its highest scores each class keeps, over the whole data set.
        drops_repeated_targets: Whether a target that equals an earlier one counts nowhere.
    """

    name: str
    iou_thresholds: tuple[float, ...] = grid(0.5, 0.95, 10)
    recall_thresholds: tuple[float, ...] = None  # type: ignore[assignment]
    max_detections: tuple[int, ...] = (1, 10, 100)
    area_ranges: tuple[AreaRange, ...] = (
        ("small", 0, 32**2),
        ("medium", 32**2, 96**2),
        ("large", 96**2, math.inf),
    )
    interpolation: Interpolation = "101-point"
    matching: Matching = "coco"
    ignored_by: tuple[Flag, ...] = ("iscrowd",)
    reusable_by: tuple[Flag, ...] = None  # type: ignore[assignment]
    crowd_overlap: bool = True
    inclusive_pixels: bool = False
    cap_per_image: bool = False
    federated: bool = False
    reported_ious: tuple[float, ...] = (0.5, 0.75)
    single_precision: bool = False
    verified: bool = False
    crowd_is_target: bool = False
    drops_empty_detections: bool = False
    drops_empty_targets: bool = False
    reports_frequencies: bool = False
    class_cap: int | None = None
    drops_repeated_targets: bool = False

    def __post_init__(self) -> None:
        one_of("matching", self.matching, get_args(Matching))
        one_of("interpolation", self.interpolation, get_args(Interpolation))
        for name in (field.name for field in fields(self) if field.type == "bool"):
            one_of(name, getattr(self, name), (False, True))
        ignored_by, reusable_by = _flags("ignored_by", self.ignored_by), self.reusable_by
        if reusable_by is None:
            reusable_by = ("iscrowd",) * ("iscrowd" in ignored_by)
        if required := set(_flags("reusable_by", reusable_by)) - set(ignored_by):
            raise InputError(
                f"reusable_by lists {min(required)!r}, but only an ignored target can absorb "
                "several detections. List the flag in ignored_by too, or in neither."
            )
        class_cap = _class_cap(self.class_cap)
        if class_cap and self.matching == "best-overlap":
            raise InputError(
                "A cap for each class is known only once all images are matched, so it needs a "
                "matching that goes by score, and 'best-overlap' does not."
            )
        recalls, reported = self.recall_thresholds, self.reported_ious
        if recalls is None or type(recalls) is _DefaultRecalls:
            recalls = _DefaultRecalls(grid(0, 1, 11 if self.interpolation == "11-point" else 101))
        else:
            recalls = ascending_fractions("recall_thresholds", recalls)
        vars(self).update(  # the class is frozen
            iou_thresholds=fractions("iou_thresholds", self.iou_thresholds),
            recall_thresholds=recalls,
            max_detections=sorted_caps("max_detections", self.max_detections),
            area_ranges=_area_ranges(self.area_ranges),
            class_cap=class_cap,
            ignored_by=ignored_by,
            reusable_by=tuple(reusable_by),
            reported_ious=fractions("reported_ious", reported) if reported else (),
        )

    @property
    def caps(self) -> tuple[int | None, ...]:
        """`max_detections`, with `None` standing for no cap."""
        return self.max_detections or (None,)

    @property
    def class_lists(self) -> tuple[str, ...]:
        """The lists of classes that each image brings; see `structures.CLASS_LISTS`."""
        if self.federated:
            return "negative", "not_exhaustive", *["positive"] * self.verified
        return ("negative", "positive") if self.verified else ()

    @property
    def range_names(self) -> tuple[str, ...]:
        return ("all", *(name for name, _, _ in self.area_ranges))

    def threshold_index(self, iou: float) -> int | None:
        """Where `iou` stands among the thresholds, within float32 rounding."""
        close = (i for i, t in enumerate(self.iou_thresholds) if abs(t - iou) < 1e-6)
        return next(close, None)


def ascending_fractions(name: str, values: Iterable[float]) -> tuple[float, ...]:
    checked = fractions(name, values)
    if any(a > b for a, b in pairwise(checked)):
        raise InputError(f"{name} must be in ascending order; got {list(checked)}.")
    return checked


def sorted_caps(name: str, values: Iterable[int]) -> tuple[int, ...]:
    caps = numbers(name, values)
    if not all(cap >= 1 and cap.is_integer() for cap in caps):
        raise InputError(
            f"{name} must be positive whole numbers, or empty for no cap; got {list(caps)}."
        )
    return tuple(sorted(map(int, caps)))


def _class_cap(cap: int | None) -> int | None:
    if cap is not None and not (isinstance(cap, Real) and cap >= 1 and cap % 1 == 0):
        raise InputError(f"class_cap must be a positive whole number, or None; got {cap!r}.")
    return None if cap is None else int(cap)


def _flags(name: str, flags: Iterable[Flag]) -> tuple[Flag, ...]:
    if isinstance(flags, str | Mapping) or not isinstance(flags, Iterable):
        raise InputError(f"{name} takes a tuple of flags, such as ('iscrowd',); got {flags!r}.")
    return tuple(one_of(name, flag, FLAGS) for flag in flags)


def _area_ranges(given: Any) -> tuple[AreaRange, ...]:
    try:
        pairs = given.items() if isinstance(given, Mapping) else ((r[0], r[1:]) for r in given)
        ranges = [(str(name), numbers(f"area_ranges[{name!r}]", ends)) for name, ends in pairs]
    except (TypeError, IndexError):
        raise InputError(f"area_ranges maps names to (low, high) areas; got {given!r}.") from None
    if len(ranges) > MAX_AREA_RANGES:
        raise LimitError(f"area_ranges holds {len(ranges)} ranges; the limit is {MAX_AREA_RANGES}.")
    taken = {"all", "per_class", *FREQUENCIES.values()}
    for name, ends in ranges:
        if len(ends) != 2 or ends[0] > ends[1]:
            raise InputError(f"area_ranges[{name!r}] must be (low, high); got {ends!r}.")
        if name.isdigit() or name in taken:
            raise InputError(f"The range name {name!r} is taken by another result. Rename it.")
        taken.add(name)
    return tuple((name, low, high) for name, (low, high) in ranges)


COCO = Protocol("COCO")
VOC = Protocol(
    "Pascal VOC",
    iou_thresholds=(0.5,),
    max_detections=(),
    area_ranges=(),
    interpolation="continuous",
    matching="voc",
    ignored_by=("difficult", "iscrowd"),
    reusable_by=("difficult", "iscrowd"),
    crowd_overlap=False,
    inclusive_pixels=True,
    reported_ious=(0.5,),
)
VOC07 = replace(VOC, name="Pascal VOC 2007", interpolation="11-point")
LVIS = Protocol(
    "LVIS",
    max_detections=(300,),
    ignored_by=("ignore",),
    reusable_by=(),
    crowd_overlap=False,
    cap_per_image=True,
    federated=True,
    drops_empty_detections=True,
    drops_empty_targets=True,
    reports_frequencies=True,
)
LVIS_FIXED = replace(LVIS, name="LVIS fixed AP", max_detections=(), class_cap=10_000)
ULTRALYTICS = Protocol(
    "Ultralytics",
    iou_thresholds=tuple(np.array(COCO.iou_thresholds, np.float32).tolist()),
    max_detections=(),
    area_ranges=(),
    interpolation="trapezoid",
    matching="ultralytics",
    ignored_by=(),
    crowd_overlap=False,
    single_precision=True,
    drops_repeated_targets=True,
)
OPEN_IMAGES = Protocol(
    "Open Images",
    iou_thresholds=(0.5,),
    max_detections=(),
    area_ranges=(),
    interpolation="continuous",
    matching="openimages",
    reported_ious=(0.5,),
    verified=True,
    crowd_is_target=True,
    drops_empty_detections=True,
)
PROTOCOLS = {
    "coco": COCO,
    "voc": VOC,
    "voc07": VOC07,
    "lvis": LVIS,
    "lvis-fixed": LVIS_FIXED,
    "ultralytics": ULTRALYTICS,
    "openimages": OPEN_IMAGES,
}


def for_keypoints(rules: Protocol) -> Protocol:
    """Where the rules have COCO's cap or sizes for boxes, COCO's for keypoints take their place."""
    of_keypoints = {"max_detections": (20,), "area_ranges": COCO.area_ranges[1:]}
    changes: dict[str, Any] = {
        k: v for k, v in of_keypoints.items() if getattr(rules, k) == getattr(COCO, k)
    }
    return replace(rules, **changes)


_NOSE, _EYE_TO_ANKLE = 0.26, (0.25, 0.35, 0.79, 0.72, 0.62, 1.07, 0.87, 0.89)
COCO_SIGMAS = (_NOSE / 10, *(sigma / 10 for sigma in _EYE_TO_ANKLE for _side in "lr"))
