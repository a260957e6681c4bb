"""The rules of COCO, Pascal VOC and LVIS, as data."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

Interpolation = Literal["101-point", "11-point", "continuous", "uninterpolated"]
Matching = Literal["coco", "voc", "best-overlap"]
AreaRange = tuple[str, float, float]


def grid(low: float, high: float, points: int) -> tuple[float, ...]:
    """NumPy's grid, as the reference tools use. `torch.linspace` differs in the last bit."""
    return tuple(np.linspace(low, high, points).tolist())


@dataclass(frozen=True)
class Protocol:
    """A set of scoring rules. The defaults are COCO's.

    Attributes:
        max_detections: Ascending caps. AP uses the largest; empty means no cap.
        area_ranges: `(name, low, high)`, both ends inclusive, besides the implicit "all".
        ignored_by: The target flags that make a target neither required nor held against a match.
        reusable_by: The flags that let a target absorb any number of detections.
        crowd_overlap: Whether overlap with a crowd is divided by the detection's area alone.
        inclusive_pixels: Whether a box covers its last row and column, adding 1 to each side.
        cap_per_image: Whether caps count all classes of an image together.
        federated: Whether a class is scored only in the images that were checked for it.
        reported_ious: The thresholds that always get an AP of their own in the summary.
    """

    name: str
    iou_thresholds: tuple[float, ...] = grid(0.5, 0.95, 10)
    recall_thresholds: tuple[float, ...] = grid(0, 1, 101)
    max_detections: tuple[int, ...] = (1, 10, 100)
    area_ranges: tuple[AreaRange, ...] = (
        ("small", 0, 32**2),
        ("medium", 32**2, 96**2),
        ("large", 96**2, math.inf),
    )
    interpolation: Interpolation = "101-point"
    matching: Matching = "coco"
    ignored_by: tuple[str, ...] = ("iscrowd",)
    reusable_by: tuple[str, ...] = ("iscrowd",)
    crowd_overlap: bool = True
    inclusive_pixels: bool = False
    cap_per_image: bool = False
    federated: bool = False
    reported_ious: tuple[float, ...] = (0.5, 0.75)

    @property
    def caps(self) -> tuple[int | None, ...]:
        """`max_detections`, with `None` standing for no cap."""
        return self.max_detections or (None,)

    @property
    def range_names(self) -> tuple[str, ...]:
        return ("all", *(name for name, _, _ in self.area_ranges))

    def threshold_index(self, iou: float) -> int | None:
        """Where `iou` stands among the thresholds, within float32 rounding."""
        close = (i for i, t in enumerate(self.iou_thresholds) if abs(t - iou) < 1e-6)
        return next(close, None)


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
VOC07 = replace(
    VOC, name="Pascal VOC 2007", interpolation="11-point", recall_thresholds=grid(0, 1, 11)
)
LVIS = Protocol(
    "LVIS",
    max_detections=(300,),
    ignored_by=("ignore",),
    reusable_by=(),
    crowd_overlap=False,
    cap_per_image=True,
    federated=True,
)
PROTOCOLS = {"coco": COCO, "voc": VOC, "voc07": VOC07, "lvis": LVIS}

COCO_KEYPOINTS = replace(COCO, max_detections=(20,), area_ranges=COCO.area_ranges[1:])
_NOSE, _EYE_TO_ANKLE = 0.26, (0.25, 0.35, 0.79, 0.72, 0.62, 1.07, 0.87, 0.89)
COCO_SIGMAS = (_NOSE / 10, *(sigma / 10 for sigma in _EYE_TO_ANKLE for _side in "lr"))
