"""What is drawn on a picture. A mark has a `kind`, a `text` and an outline."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from torchmap import analysis
from torchmap.analysis.confusion import mistaken_pairs
from torchmap.analysis.pairing import Pairing, for_each_block
from torchmap.analysis.positives import chosen_iou, confident
from torchmap.arrays.backend import to_numpy
from torchmap.geometry import KINDS
from torchmap.geometry.boxes import convert_boxes, format_of
from torchmap.geometry.skeletons import lengths_of
from torchmap.inputs.masks import ImageMasks, drawn_masks
from torchmap.io.pictures import Size
from torchmap.report.embedding import embedded_mask
from torchmap.results.evaluation import Evaluation
from torchmap.structures import Objects

Mark = dict[str, Any]


@dataclass(frozen=True)
class Outliner:
    """Outlines the objects of one image, in the pixels of its picture.

    An outline is `points`, which are none if the place is not known. It may add the `mask` that
    fills them, or keypoints as `dots`.
    """

    image: Evaluation
    frame: Size  # what the coordinates refer to
    picture_size: Size

    def detection(self, index: int) -> Mark:
        return self._outline(self.image.inputs.detections, self._masks[0], index)

    def target(self, index: int) -> Mark:
        return self._outline(self.image.inputs.targets, self._masks[1], index)

    @cached_property
    def _masks(self) -> list[ImageMasks | None]:
        load = self.image.load_masks
        return list(load(self.image.image_ids[0])) if load else [None, None]

    def _outline(self, objects: Objects, masks: ImageMasks | None, index: int) -> Mark:
        if masks is not None and objects.entry is not None:
            return self._of_mask(*drawn_masks(masks, [int(objects.entry[index])]))
        dots = corners = np.empty((0, 2))
        if objects.keypoints is not None:
            (length,) = lengths_of(to_numpy(objects.labels[index : index + 1]), self.image.options)
            keypoints = to_numpy(objects.keypoints[index, :length])
            is_visible = keypoints[:, 2] > 0
            dots = keypoints[is_visible | ~is_visible.any(), :2]
            corners = _corners_around(dots)
        if objects.boxes is not None:
            source = format_of(objects.boxes, self.image.options.box_format)
            corners = to_numpy(convert_boxes(objects.boxes[index : index + 1], source, "xyxyxyxy"))
        return {"points": self._scaled(corners, self.frame), "dots": self._scaled(dots, self.frame)}

    def _of_mask(self, mask: np.ndarray) -> Mark:
        rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
        if not len(rows):
            return {"points": []}
        left, top, right, bottom = columns[0], rows[0], columns[-1] + 1, rows[-1] + 1
        corners = _corners_around(np.array([[left, top], [right, bottom]]))
        points = self._scaled(corners, (mask.shape[1], mask.shape[0]))
        return {"points": points, "mask": embedded_mask(mask[top:bottom, left:right])}

    def _scaled(self, points: np.ndarray, frame: Size) -> list[float]:
        """x, y, x, y, ... in the picture; nothing if any is not finite."""
        with np.errstate(over="ignore"):
            scaled = (points.reshape(-1, 2) * np.divide(self.picture_size, frame)).round(1)
        return scaled.ravel().tolist() if np.isfinite(scaled).all() else []


def _corners_around(points: np.ndarray) -> np.ndarray:
    if not len(points):
        return points
    (left, top), (right, bottom) = points.min(0), points.max(0)
    return np.array([left, top, right, top, right, bottom, left, bottom])


def outcome_marks(outliner: Outliner, confidence: float | None) -> list[Mark]:
    """The rows of `matches`, best score first. A miss and the detection that mistook it are one."""
    image, marks = outliner.image, []
    table = analysis.matches(image, confidence=confidence)
    rows = table.where(np.argsort(-table["score"], kind="stable")).records()
    misses = {row["target"]: row["name"] for row in rows if row["outcome"] == "FN"}
    mistaken = _mistaken(image, confidence)
    for row in rows:
        mark = {"kind": row["outcome"], "text": row["name"], "detail": f"score {row['score']:.4f}"}
        if row["index"] in mistaken:
            actual = misses.pop(mistaken[row["index"]])
            mark |= {"kind": "confused", "text": f"{actual} taken for {row['name']}"}
        elif row["outcome"] == "TP":
            mark["detail"] += f", {KINDS[image.view.iou_type].overlap} {row['overlap']:.2f}"
        if row["outcome"] in ("TP", "FP"):
            marks.append(mark | outliner.detection(row["index"]))
    return marks + [{"kind": "FN", "text": name} | outliner.target(k) for k, name in misses.items()]


def _mistaken(image: Evaluation, confidence: float | None) -> dict[int, int]:
    """The missed target that each detection takes for another class, as in the confusion matrix."""
    iou = chosen_iou(image, None)

    def pairs(pairing: Pairing) -> dict[int, int]:
        false = pairing.positives.false & confident(pairing.positives.scores, confidence)
        detection, target = mistaken_pairs(pairing, false, pairing.missed(confidence), iou)
        return dict(zip(detection.tolist(), target.tolist()))

    (found,) = for_each_block(image, iou, pairs)
    return found


def suspect_marks(outliner: Outliner, row: dict[str, Any]) -> list[Mark]:
    """For a row of `label_errors`: the annotation, unless it is missing, and the suggestion."""
    score = f"score {row['score']:.4f}"
    suggestion = {"kind": "suggestion", "text": row["suggested_name"], "detail": score}
    marks = [suggestion | outliner.detection(row["index"])]
    if row["target"] >= 0:
        marks.append({"kind": "annotation", "text": row["name"]} | outliner.target(row["target"]))
    return marks
