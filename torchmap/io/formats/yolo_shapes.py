"""YOLO text with more than a box on a line. Coordinates are fractions of the image.

    segmentation   class x y x y x y ...      boxes may stand among the polygons
    oriented       class x y x y x y x y      and among these
    pose           class cx cy w h x y [v] x y [v] ...

Detections add a score. A tracker's id may follow on either side.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from torchmap.errors import InputError
from torchmap.io.annotations import Annotations, Source
from torchmap.io.builder import Outlines, rectangle
from torchmap.io.columns import BOXES
from torchmap.io.described import annotations_in
from torchmap.io.sheets import Sheet, read_lines
from torchmap.protocols import COCO_SIGMAS

TASKS = ("yolo-seg", "yolo-obb", "yolo-pose")
_MOSTLY, _OFTEN = 0.9, 0.6
_SEVERAL = 10  # lines. With fewer, thin triangles pass for boxes with one keypoint


def read(source: Source) -> Annotations:
    return read_lines_of(read_lines(source.files), source)


def read_lines_of(lines: Sheet, source: Source) -> Annotations:
    classes, rows = [], []
    for place, (name, *words) in enumerate(map(str.split, lines["text"])):
        classes.append(name)
        try:
            rows.append(list(map(float, words)))
        except ValueError:
            raise lines.error(np.arange(len(lines)) == place, _expected(source)) from None
    sheet = replace(lines, columns={"class": np.array(classes, object)})
    if source.format in TASKS[:2] or len(set(map(len, rows))) != 1:
        if source.format == "yolo-pose" and rows:
            odd = np.array([len(row) != len(rows[0]) for row in rows])
            raise sheet.error(odd, "expected a box and as many keypoints as the other lines have")
        return _polygons(sheet, rows, source)
    source, table = source._replace(files=(), progress=iter), np.array(rows)
    if not source.scored or source.sigmas:
        return _shapes(sheet, table, _keypoints(table, source, sheet), source)
    # Until the ground truth is known, these are polygons if they can be.
    points, readings = (
        _keypoints(table, source._replace(sigmas=()), sheet),
        _readings(table, source),
    )
    if points is None and readings and readings[0][0].size % 2:
        points = readings[0]
    settle = partial(_beside, sheet, table, source)
    return replace(_shapes(sheet, table, points, source), settle=settle)


def usual_sigmas(count: int) -> Sequence[float]:
    """As Ultralytics has them."""
    return COCO_SIGMAS if count == len(COCO_SIGMAS) else [1 / count] * count


def _beside(
    sheet: Sheet, table: np.ndarray, source: Source, detections: Annotations, targets: Annotations
) -> Annotations:
    """The ground truth's skeleton, polygons or rotated boxes settle what the detections hold."""
    has_polygons = isinstance(targets.shapes, Outlines) and targets.shapes.polygons is not None
    source = source._replace(sigmas=targets.sigmas or (() if has_polygons else None))
    # Four corners without a score would pass for a box with a keypoint and a score.
    has_corners = targets.corners is not None and table.shape[1] == len(BOXES["xyxyxyxy"])
    points = None if has_corners else _keypoints(table, source, sheet)
    if points is None and detections.sigmas is None:
        return detections
    rows = detections.entry_of(np.arange(len(detections.image)))
    settled = _shapes(sheet, table, points, source).only(rows)
    fields = ("boxes", "box_format", "columns", "corners", "shapes", "sigmas")
    return replace(detections, **{name: getattr(settled, name) for name in fields})


def _shapes(
    sheet: Sheet, table: np.ndarray, points: np.ndarray | None, source: Source
) -> Annotations:
    if points is None:
        return _polygons(sheet, table.tolist(), source)
    return _pose(sheet, table, points, source)


def _expected(source: Source) -> str:
    score = ", then a score (YOLO tools write it with save_conf)" * source.scored
    return f"expected a class and a box, a polygon or keypoints{score}. Mend it{source.offer}"


def _polygons(sheet: Sheet, rows: list[list[float]], source: Source) -> Annotations:
    outlines, bounds, scores, sizes = [], [], [], set()
    for place, values in enumerate(rows):
        # Coordinates come in pairs, so an odd one out is a score or an id.
        size = (len(values) - source.scored) // 2 * 2
        has_id = len(values) > size + source.scored
        if size < 4 or (has_id and not values[-1].is_integer()) or not np.isfinite(sum(values)):
            raise sheet.error(np.arange(len(rows)) == place, _expected(source))
        x, y, width, height = values[:4]
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        outline = rectangle(*box) if size == 4 else values[:size]
        outlines.append([outline])
        bounds.append((min(xs := outline[::2]), min(ys := outline[1::2]), max(xs), max(ys)))
        scores.append(values[size] if source.scored else 0)
        sizes.add(size)
    columns = dict(zip(BOXES["xyxy"], np.reshape(bounds, (-1, 4)).T), score=np.array(scores))
    is_oriented = source.format != "yolo-seg" and sizes - {4} == {8}
    return replace(
        annotations_in(sheet.having(columns), source),
        corners=np.reshape(outlines, (-1, 8)) if is_oriented else None,
        shapes=Outlines(outlines) if sizes != {4} else None,
    )


def _pose(sheet: Sheet, table: np.ndarray, points: np.ndarray, source: Source) -> Annotations:
    columns = dict(zip(BOXES["cxcywh"], table.T))
    if source.scored:
        columns["score"] = table[:, 4 + points[0].size]
    elif not np.isfinite(table).all():
        raise sheet.error(~np.isfinite(table).all(1), "a coordinate is not a finite number")
    if points.shape[2] == 2:
        points = np.dstack([points, (points > 0).any(2)])
    count = points.shape[1]
    sigmas = source.sigmas if source.sigmas and len(source.sigmas) == count else usual_sigmas(count)
    annotations = annotations_in(sheet.having(columns), source)
    return replace(annotations, shapes=Outlines(None, points), sigmas=sigmas)


def _readings(table: np.ndarray, source: Source) -> list[np.ndarray]:
    """Each way to take the numbers after the box for `(N, K, 2 or 3)` keypoints."""
    last, readings = table[:, -1], []
    may_end_in_id = (last == last.round()).all()
    has_ids = [False, True] if may_end_in_id else [False]
    if may_end_in_id and last.max() > 2 and source.format != "yolo-pose":
        has_ids = [True]  # that is neither a score nor a visibility
    for has_id in has_ids:
        numbers = table[:, 4 : table.shape[1] - source.scored - has_id]
        widths = (width for width in (3, 2) if numbers.size and numbers.shape[1] % width == 0)
        readings += [numbers.reshape(len(table), -1, width) for width in widths]
    return readings


def _keypoints(table: np.ndarray, source: Source, sheet: Sheet) -> np.ndarray | None:
    """`(N, K, 2 or 3)`, unless these lines of one length are boxes or polygons."""
    readings = _readings(table, source)
    if known := [points for points in readings if points.shape[1] == len(source.sigmas or ())]:
        return known[0]
    flagged = list(filter(_have_visibility, readings))
    fitting = flagged or [p for p in readings if _fit_their_boxes(p, table, source.scored)]
    if source.format == "yolo-pose":
        if not readings or (source.sigmas and not source.scored):
            problem = "expected a box and as many keypoints as the skeleton has"
            raise sheet.error(np.ones(1, bool), problem)
        return (fitting or readings)[0]
    if not fitting:
        return None

    points = fitting[0]
    has_flags = flagged or (points.shape[2] == 3 and not source.scored)  # all 0, 1 or 2
    if has_flags or points[0].size % 2:
        return points
    share = _share_that_is_closed(table[:, : 4 + points[0].size].reshape(len(table), -1, 2))
    is_like_triangles = points.shape[1] == 1 and len(table) < _SEVERAL
    if share < _OFTEN and not is_like_triangles:
        return points
    if source.sigmas is not None or (share >= _MOSTLY and not _span_their_boxes(points, table)):
        return None
    raise InputError(
        f"{source.path} may hold polygons or keypoints. Pass `{source.reader}(format='yolo-seg')`, "
        "or yolo-pose, or give the data.yaml."
    )


def _have_visibility(points: np.ndarray) -> bool:
    """A polygon on the edge of its image may have a 0 or a 1 in these places, but not a 2."""
    flags = points[..., 2:]
    return bool((flags == 2).any() and np.isin(flags, (0, 1, 2)).all())


def _fit_their_boxes(points: np.ndarray, table: np.ndarray, scored: bool) -> bool:
    labelled = (points[..., :2] > 0).any(2)
    if points.shape[2] == 3:
        if not scored and not np.isin(points[..., 2], (0, 1, 2)).all():
            return False
        labelled &= points[..., 2] > 0.5
    near = (abs(points[..., :2] - table[:, None, :2]) <= table[:, None, 2:4] + 0.05).all(2)
    return (near & labelled).sum() >= _MOSTLY * labelled.sum() * (0.8 if scored else 1)


def _span_their_boxes(points: np.ndarray, table: np.ndarray) -> bool:
    """Keypoints lie on all sides of their box's centre. A polygon's first point is at its edge."""
    offsets = (points[..., :2] - table[:, None, :2]) / table[:, None, 2:4].clip(1e-9)
    reach = np.minimum(-offsets.min(1), offsets.max(1)).min(1)
    return bool(((reach > 0.05) & (abs(offsets).max((1, 2)) < 0.6)).mean() >= _OFTEN)


def _share_that_is_closed(outline: np.ndarray) -> float:
    """In a polygon the second pair lies among the others. As a box's size it could be anywhere."""
    others = np.delete(outline, 1, 1)
    low, high = others.min(1), others.max(1)
    margin = (high - low).max(1, keepdims=True)
    return float(((outline[:, 1] >= low - margin) & (outline[:, 1] <= high + margin)).all(1).mean())
