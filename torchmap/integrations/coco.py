"""pycocotools' `COCOeval`, on torchmap's engine. pycocotools itself is not needed."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from datetime import datetime
from os import PathLike
from typing import Any

import numpy as np

from torchmap import protocols
from torchmap.align.files import Choice, score_files
from torchmap.align.truth import GroundTruth
from torchmap.errors import InputError, one_of, warn
from torchmap.integrations.coco_results import loaded
from torchmap.io.annotations import Annotations, id_key, name_of
from torchmap.io.readers import as_annotations
from torchmap.options import IOU_TYPES, Arguments, parse_options
from torchmap.results.arrays import curve_arrays
from torchmap.results.evaluation import Evaluation
from torchmap.results.summary import UNDEFINED, figures

_HUGE_AREA = 1e10  # pycocotools' stand-in for no upper end
_INSTEAD = {
    "evalImgs": "For each detection's outcome, use analysis.matches(self.evaluation). To merge "
    "batches or ranks, use torchmap.CocoEvaluator.",
    "ious": "Use torchmap.box_iou, or torchmap.MeanAveragePrecision(extended_summary=True).",
}
_INSTEAD |= dict.fromkeys(("computeIoU", "computeOks"), _INSTEAD["ious"])
_INSTEAD |= dict.fromkeys(("evaluateImg", "_prepare", "_gts", "_dts"), _INSTEAD["evalImgs"])


class Params:
    """The settings of a `COCOeval`, with pycocotools' names and defaults."""

    def __init__(self, iouType: str = "segm") -> None:
        self.iouType = one_of("iouType", iouType, IOU_TYPES)
        rules = parse_options(iou_type=self.iouType).rules
        self.imgIds: Any = []
        self.catIds: Any = []
        self.iouThrs = np.array(rules.iou_thresholds)
        self.recThrs = np.array(rules.recall_thresholds)
        self.maxDets = list(rules.max_detections)
        ranges = [("all", 0, math.inf), *rules.area_ranges]
        self.areaRng = [[low, min(high, _HUGE_AREA)] for _, low, high in ranges]
        self.areaRngLbl = [name for name, _, _ in ranges]
        self.useCats = 1
        self.useSegm = None
        self.kpt_oks_sigmas = np.array(protocols.COCO_SIGMAS)


class COCOeval:
    """Stands in for `pycocotools.cocoeval.COCOeval`.

    Args:
        cocoGt: A `COCO` object, a data set as a dict, or a path.
        cocoDt: A `COCO` object from `loadRes`, or what `loadRes` takes: a path, a list of results,
            or an `(N, 7)` array of `image_id, x, y, w, h, score, category_id`.
        iouType: "bbox", "segm" or "keypoints".

    Attributes:
        params: Change these before `evaluate()`.
        eval: After `accumulate()`: `precision`, `recall` and `scores`, with an entry for each of
            `params.catIds`.
        stats: After `summarize()`: the printed numbers.
        evaluation: After `evaluate()`: the result that `torchmap.analysis` takes.
    """

    def __init__(self, cocoGt: Any = None, cocoDt: Any = None, iouType: str = "segm") -> None:
        self.cocoGt, self.cocoDt, self.params = cocoGt, cocoDt, Params(iouType or "segm")
        self.eval: dict[str, Any] = {}
        self.stats: Any = []
        self.evaluation: Evaluation | None = None
        self._file: tuple[Any, Annotations] | None = None
        self._label_of: dict[Any, int] = {}
        if cocoGt is not None:
            truth = self._truth(with_rows=False)
            self.params.imgIds = sorted(map(name_of, truth.annotations.images))
            self.params.catIds = sorted(self._label_of)
            self.params.kpt_oks_sigmas = np.array(truth.annotations.sigmas or protocols.COCO_SIGMAS)

    def evaluate(self) -> None:
        """Match the detections of `params.imgIds` and `params.catIds` to their targets."""
        if self.cocoGt is None or self.cocoDt is None:
            raise InputError("Set cocoGt and cocoDt before calling evaluate().")
        refuse_replaced_steps(self, "computeIoU", "computeOks", "evaluateImg", "_prepare")
        truth, options = self._truth(), parse_options(**self._settle_params())
        detections = loaded(self.cocoDt, truth.annotations, options)
        if not self.params.useCats:  # pycocotools then lists each image's rows category by category
            detections = self._by_category(detections)
            truth = GroundTruth(self._by_category(truth.annotations), truth.labels)
        images = truth.index.by_key(self.params.imgIds)
        choice = Choice(images[images >= 0], [k for k in self._labels() if k is not None])
        self.evaluation, self.eval = score_files(detections, truth, options, choice=choice), {}

    def accumulate(self, p: Params | None = None) -> None:
        """Fill in `eval`."""
        if self.evaluation is None:
            raise InputError("Call evaluate() before accumulate().")
        if p is not None and p is not self.params:
            raise InputError(
                "accumulate() takes no other params. Change self.params and evaluate()."
            )
        result, params = self.evaluation, self._paramsEval
        place = {label: index for index, label in enumerate(result.labels.tolist())}
        classes = [place.get(label, -1) for label in self._labels()] if params.useCats else [0]
        has_all = iter(range(1, len(params.areaRng) + 1))
        ranges = [0 if _is_all(ends) else next(has_all) for ends in params.areaRng]

        def arranged(array: np.ndarray) -> np.ndarray:
            """`(..., classes, ranges, caps)` in the order of the params."""
            if ranges != list(range(array.shape[-2])):
                array = array[..., ranges, :]
            if classes == list(range(array.shape[-3])):
                return array
            absent = np.full((*array.shape[:-3], 1, *array.shape[-2:]), UNDEFINED)
            return np.concatenate([array, absent], -3)[..., classes, :, :]

        arrays = curve_arrays(result.ranking, result.rules, result.known_ranges, with_scores=True)
        precision, scores = map(arranged, arrays)
        self.eval = {
            "params": self.params,
            "counts": list(precision.shape),
            "date": f"{datetime.now():%Y-%m-%d %H:%M:%S}",
            "precision": precision,
            "recall": arranged(np.nan_to_num(result.averages.recall, nan=UNDEFINED).swapaxes(1, 2)),
            "scores": scores,
        }

    def summarize(self) -> None:
        """Print pycocotools' lines, and fill in `stats`."""
        if not self.eval:
            raise InputError("Call accumulate() before summarize().")
        caps, iou_type = self.params.maxDets, self.params.iouType
        usual = parse_options(iou_type=iou_type).rules
        stats = []
        for figure in figures(usual, iou_type):
            place = figure.cap % len(usual.caps)
            cap = caps[min(place, len(caps) - 1)]
            if figure.key == "map" or len(usual.caps) == 1:  # pycocotools has these fixed
                cap = usual.caps[-1] if usual.caps[-1] in caps else caps[-1]
            size = usual.range_names[figure.size_range]
            stats.append(self._print(figure.measure, figure.iou, size, cap))
            is_held = figure.key == "map" and cap < caps[-1]
            if is_held and (best := self._mean("AP", None, size, caps[-1])) != stats[0]:
                warn(
                    f"As in pycocotools, the first number is held to {cap} detections, whatever "
                    f"maxDets allows. With {caps[-1]} it is {best:.3f}, as in self.evaluation."
                )
        self.stats = np.array(stats)

    def _print(self, measure: str, iou: float | None, size: str, cap: int) -> float:
        thresholds, mean = self.params.iouThrs, self._mean(measure, iou, size, cap)
        ious = f"{thresholds[0]:.2f}:{thresholds[-1]:.2f}" if iou is None else f"{iou:.2f}"
        title = "Average Precision" if measure == "AP" else "Average Recall"
        where = f"IoU={ious:<9} | area={size:>6} | maxDets={cap:>3}"
        print(f" {title:<18} ({measure}) @[ {where} ] = {mean:.3f}")
        return mean

    def _mean(self, measure: str, iou: float | None, size: str, cap: int) -> float:
        params = self.params
        values = self.eval["precision" if measure == "AP" else "recall"]
        ranges = [place for place, name in enumerate(params.areaRngLbl) if name == size]
        values = values[..., ranges, params.maxDets.index(cap)]
        if iou is not None:
            values = values[np.isclose(params.iouThrs, iou)]
        values = values[values > UNDEFINED]
        return float(values.mean()) if values.size else UNDEFINED

    def _truth(self, with_rows: bool = True) -> GroundTruth:
        """A file is read once. An object is read anew, since it may have been edited."""
        source = getattr(self.cocoGt, "dataset", self.cocoGt)
        if isinstance(source, str | PathLike):
            if self._file is None or self._file[0] is not source:
                self._file = source, as_annotations(source, scored=False)
            source = self._file[1]
        elif isinstance(source, Mapping) and not with_rows:
            has_lists = source.get("images") and source.get("categories")
            source = {**source, "annotations": []} if has_lists else source
        elif isinstance(source, Mapping) and source.get("categories"):  # catIds may name others
            listed = {id_key(category["id"]) for category in source["categories"]}
            others = [
                {"id": i} for i in np.array(self.params.catIds).tolist() if id_key(i) not in listed
            ]
            source = {**source, "categories": [*source["categories"], *others]}
        truth = GroundTruth.of(as_annotations(source, scored=False), parse_options())
        classes = zip(truth.annotations.categories, truth.labels.tolist())
        self._label_of = {label if c.id is None else id_key(c.id): label for c, label in classes}
        return truth

    def _settle_params(self) -> Arguments:
        """Sort the params, as pycocotools does, and return the options that they amount to."""
        params = self.params
        if params.useSegm is not None:
            params.iouType = "segm" if params.useSegm else "bbox"
        params.imgIds, params.maxDets = np.unique(params.imgIds).tolist(), sorted(params.maxDets)
        if params.useCats:
            params.catIds = np.unique(params.catIds).tolist()
        self._paramsEval = copy.copy(params)
        ranges = [(low, high) for low, high in params.areaRng if not _is_all((low, high))]
        return {
            "iou_type": params.iouType,
            "iou_thresholds": params.iouThrs,
            "rec_thresholds": params.recThrs,
            "max_detection_thresholds": params.maxDets,
            "area_ranges": {
                f"range{place}": (low, math.inf if high >= _HUGE_AREA else high)
                for place, (low, high) in enumerate(ranges)
            },
            "average": "macro" if params.useCats else "micro",
            "keypoint_sigmas": params.kpt_oks_sigmas,
        }

    def _labels(self) -> list[Any]:
        """The engine's label for each of `params.catIds`, or `None`."""
        return [self._label_of.get(id_key(category_id)) for category_id in self._paramsEval.catIds]

    def _by_category(self, side: Annotations) -> Annotations:
        turn = {id_key(category_id): n for n, category_id in enumerate(self.params.catIds)}
        turns = np.array([turn.get(id_key(c.id or 0), 0) for c in side.categories], np.int64)
        return side.only(turns[side.category].argsort(kind="stable"))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"torchmap's COCOeval has no {name!r}. {_INSTEAD.get(name, '')}".strip()
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "evalImgs":  # it would be ignored
            self.__getattr__(name)
        super().__setattr__(name, value)


def _is_all(ends: Any) -> bool:
    return ends[0] <= 0 and ends[1] >= _HUGE_AREA


def refuse_replaced_steps(scorer: object, *steps: str) -> None:
    """The engine would not call them, and so give another number than the subclass means."""
    if replaced := [step for step in steps if step in dir(scorer)]:
        raise InputError(
            f"{type(scorer).__name__} replaces {replaced[0]}(), which torchmap never calls. "
            "State the rule as a torchmap.Protocol, or keep pycocotools for this class."
        )
