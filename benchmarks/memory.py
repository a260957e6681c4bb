"""The peak memory of LVIS's fixed AP on 20,000 images of 1,000 detections each. Linux only.

python benchmarks/memory.py
"""

from __future__ import annotations

import time
import warnings

import numpy as np
from measure import resident, with_peak_memory
from workloads import Shape, epoch, with_lvis_lists

from torchmap import MeanAveragePrecision

IMAGES, BATCH = 20_000, 8
POOL = Shape(200, 1_203, 12.0, 1_000)  # these images come again and again, under new ids


def score() -> None:
    """As in LVIS, labels count from 1 and the ids come in no order. Both cost a copy."""
    preds, targets = epoch(POOL)
    for image in (*preds, *targets):
        image["labels"] += 1
    targets = with_lvis_lists(targets, POOL.classes, seed=0)
    metric = MeanAveragePrecision(protocol="lvis-fixed")
    for ids in np.random.default_rng(0).permutation(IMAGES).reshape(-1, BATCH).tolist():
        metric.update(
            [preds[i % POOL.images] for i in ids],
            [targets[i % POOL.images] | {"image_id": i} for i in ids],
        )
    metric.compute()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    start = time.perf_counter()
    _, rise, _ = with_peak_memory(score, "cpu")
    print(f"{time.perf_counter() - start:.1f} s. Memory rose by {rise:,.0f} MB", end=", ")
    print(f"to {resident('VmHWM'):,.0f} MB with Python and torch.")
