"""Numbers put into words, only as far as the data bears them out."""

from __future__ import annotations

import math
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from torchmap.analysis import Calibration, Table

_FALSE_ALARMS = 0.05


def with_verdicts(table: Table, low: str, high: str) -> list[dict[str, Any]]:
    """The rows, with what the interval of each one's difference says."""
    sides = [table[low] > 0, table[high] < 0]
    verdicts = np.select(sides, ["better", "worse"], "no clear difference")
    return Table(table, verdict=verdicts).records()


def judged_calibration(calibration: Calibration) -> dict[str, Any] | None:
    """The verdict on all detections, and the ranges of scores that clearly have another."""
    bins = calibration.table.where(calibration.table["detections"] > 0)
    if not (total := int(bins["detections"].sum())):
        return None
    score, share = (
        float(bins[k] @ bins["detections"]) / total for k in ("confidence", "precision")
    )
    risk = _FALSE_ALARMS / (2 * (len(bins["low"]) + 1))  # shared by both sides of every test
    verdict = _confidence_verdict(score, share, total, risk=risk)
    facts = Table({key: bins[key] for key in ("confidence", "precision", "detections")})
    bins["verdict"] = [_confidence_verdict(*row, risk=risk) for row in facts.rows()]
    runs = [list(run) for _, run in groupby(bins.records(), itemgetter("verdict"))]
    return {
        "verdict": verdict,
        "score": score,
        "share": share,
        "exceptions": [
            {"low": run[0]["low"], "high": run[-1]["high"], "verdict": run[0]["verdict"]}
            for run in runs
            if run[0]["verdict"] not in (None, verdict)
        ],
        "expected_error": calibration.expected_error,
        "points": [row[:2] for row in facts.rows()],
    }


def _confidence_verdict(score: float, share: float, count: int, *, risk: float) -> str | None:
    """By Chernoff's bound on the chance of such a share, which holds for few detections too."""
    surprise = sum(
        seen * math.log(seen / promised) if promised > 0 else math.inf
        for seen, promised in ((share, score), (1 - share, 1 - score))
        if seen > 0
    )
    if math.exp(-count * surprise) > risk:
        return None
    return "over-confident" if score > share else "under-confident"
