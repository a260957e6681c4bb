"""The AP lost to each kind of error, after TIDE (Bolya et al., ECCV 2020)."""

from __future__ import annotations

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from torchmap.analysis.pairing import Pairing, for_each_block
from torchmap.analysis.positives import chosen_iou, class_of_rows, curves_of, require_evaluation
from torchmap.arrays.backend import CPU, argsort, in_parallel, offsets, take, to_numpy
from torchmap.arrays.primitives import descending, flag, is_first, keep
from torchmap.errors import InputError
from torchmap.results.evaluation import Evaluation
from torchmap.results.tables import Table


class Kind(IntEnum):
    NONE = 0
    CLASS = 1
    LOCALIZATION = 2
    BOTH = 3
    DUPLICATE = 4
    BACKGROUND = 5


class _Diagnosis(NamedTuple):
    """By detection, then by target."""

    kind: np.ndarray
    true: np.ndarray
    mendable: np.ndarray  # the best claimant of a missed target: true, once its error is fixed
    true_class: np.ndarray  # that target's class, or else its own
    unfound: np.ndarray
    missed: np.ndarray  # unfound, and no fix of a detection would find it


class _Fix(NamedTuple):
    """The rows that a fix removes. If it `mends`, those that can be made true are, instead."""

    detections: np.ndarray
    targets: np.ndarray
    mends: bool = False


def error_breakdown(
    result: Evaluation, iou: float | None = None, background_iou: float | None = None
) -> Table:
    """For each kind of error, its count and the mean AP at `iou` that fixing only it would gain.

    A false positive is the first of these that applies. *Localization*: it overlaps a target of
    its class by `background_iou` to `iou`. *Class*: one of another class by `iou`. *Duplicate*: one
    of its class that was already found. *Background*: none by over `background_iou`. Else *both*.
    A target is *missed* if it is neither found nor the aim of a class or localization error.
    The last two rows fix all false positives, and all false negatives. `background_iou` is 0.1
    by default, or `iou` if that is lower.
    """
    require_evaluation(result)
    result = result.by_class
    threshold = chosen_iou(result, iou)
    background_iou = min(0.1, threshold) if background_iou is None else background_iou
    if not 0 <= background_iou <= threshold:
        raise InputError(
            f"background_iou must be from 0 to the IoU of {threshold}; got {background_iou}."
        )
    blocks = for_each_block(result, threshold, lambda p: _diagnose(p, threshold, background_iou))
    diagnosis = _Diagnosis(*map(np.concatenate, zip(*blocks)))
    false, ranking, rules = diagnosis.kind > 0, result.ranking, result.rules
    order, starts = to_numpy(ranking.order), to_numpy(ranking.starts)
    no_detection, no_target = np.zeros_like(false), np.zeros_like(diagnosis.missed)
    has_detections = (
        np.bincount(keep(class_of_rows(result), diagnosis.true | false), minlength=len(starts) - 1)
        > 0
    )

    def ap_after(fix: _Fix) -> float:
        mended = fix.detections & diagnosis.mendable & fix.mends
        ranked, first = order, starts
        if fix.mends and (diagnosis.kind[mended] == Kind.CLASS).any():  # they change class
            classes = np.where(mended, diagnosis.true_class, class_of_rows(result))
            ranked = argsort(classes, descending(to_numpy(ranking.outcomes.detections.scores)))
            first = offsets(np.bincount(classes, minlength=len(has_detections)))
        removed = np.bincount(
            keep(to_numpy(ranking.target_class), fix.targets), minlength=len(has_detections)
        )
        flags = take(diagnosis.true | mended, ranked), take(false & ~fix.detections, ranked)
        curves = curves_of(*flags, first, result.target_counts - removed)
        ap = curves.average_precision(rules.interpolation, rules.recall_thresholds).ravel()
        # As in tidecv, a class that has lost all its targets stays, at 0, if it has detections.
        ap[np.isnan(ap) & (removed > 0) & has_detections] = 0
        return math.nan if np.isnan(ap).all() else float(np.nanmean(ap))

    fixes = {
        kind.name.lower(): _Fix(diagnosis.kind == kind, no_target, True) for kind in Kind if kind
    }
    fixes["missed"] = _Fix(no_detection, diagnosis.missed)
    fixes["false positives"] = _Fix(false, no_target)
    fixes["false negatives"] = _Fix(no_detection, diagnosis.unfound)
    no_fix = _Fix(no_detection, no_target)
    base, *fixed_aps = in_parallel(ap_after, [no_fix, *fixes.values()], CPU, len(order))
    return Table(
        error=list(fixes),
        count=np.array([fix.detections.sum() + fix.targets.sum() for fix in fixes.values()]),
        ap_gain=np.maximum(np.array(fixed_aps) - base, 0),
    )


def _diagnose(pairing: Pairing, iou: float, background_iou: float) -> _Diagnosis:
    predicted, actual = pairing.predicted, pairing.actual
    false, unfound = pairing.positives.false, pairing.missed()
    edges = pairing.edges_across_classes(false, pairing.required, background_iou)
    same = predicted[edges.detection] == actual[edges.target]

    def closest(among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each detection's highest overlap on these edges, or -1, and the first such target."""
        detection, target, overlap = edges.take(np.flatnonzero(among))
        best, aim = np.full(len(false), -1.0), np.full(len(false), len(actual))
        np.maximum.at(best, detection, overlap)
        top = np.flatnonzero(overlap == best[detection])
        np.minimum.at(aim, detection[top], target[top])
        return best, aim

    (alike, alike_aim), (other, other_aim) = closest(same), closest(~same)
    on_found = flag(
        keep(edges.detection, same & (edges.overlap >= iou) & ~unfound[edges.target]), len(false)
    )
    tests = {
        Kind.NONE: ~false,
        Kind.LOCALIZATION: (alike >= 0) & (alike <= iou),
        Kind.CLASS: other >= iou,
        Kind.DUPLICATE: on_found,
        Kind.BACKGROUND: np.maximum(alike, other) <= background_iou,
    }
    kind = np.select(list(tests.values()), [np.int8(k) for k in tests], np.int8(Kind.BOTH))

    claimant = np.flatnonzero((kind == Kind.LOCALIZATION) | (kind == Kind.CLASS))
    aim = np.where(kind[claimant] == Kind.CLASS, other_aim[claimant], alike_aim[claimant])
    claimant, aim = claimant[unfound[aim]], aim[unfound[aim]]
    order = argsort(aim, descending(pairing.positives.scores[claimant]))
    best = keep(order, is_first(aim[order]))
    true_class = predicted.copy()
    true_class[claimant[best]] = actual[aim[best]]
    mendable, missed = flag(claimant[best], len(false)), unfound & ~flag(aim, len(actual))
    return _Diagnosis(kind, pairing.positives.true, mendable, true_class, unfound, missed)
