"""Simulate how often the intervals of `bootstrap`, `compare` and `slices` are right.

python benchmarks/intervals.py bootstrap [CLASSES ...]
python benchmarks/intervals.py slices [WORKLOAD ...]

For the first, data sets are drawn from one large population, and the two models that are compared
are equally good. For the second, groups are drawn at random, and some are then made harder.
"""

from __future__ import annotations

import argparse
from functools import partial

import numpy as np
import torch
from workloads import SHAPES, Image, Shape, epoch

from torchmap import Evaluation, analysis, evaluate

POPULATION, DETECTIONS, SIZES, TRIALS = 30_000, 15, (50, 300, 1000), 200
GROUP_SIZES, GROUPS, PLANTED, LOST = (10, 100, 500), 100, 20, (0.25, 0.5)
UNEVEN = "-uneven"  # after a workload's name: every third image loses most of its detections


def model(preds: list[Image], targets: list[Image]) -> Evaluation:
    def jitter(pred: Image) -> Image:
        boxes = pred["boxes"] + 2 * torch.randn(DETECTIONS, 2).repeat(1, 2)
        return pred | {"boxes": boxes, "scores": pred["scores"] + torch.randn(DETECTIONS) / 10}

    rules = {"area_ranges": {}, "max_detection_thresholds": [100], "warn_on_many_detections": False}
    return evaluate(list(map(jitter, preds)), targets, **rules)


def rates(a: Evaluation, b: Evaluation, size: int) -> tuple[float, float]:
    rng, rows = np.random.default_rng(size), []
    for seed in range(TRIALS):
        images = rng.choice(POPULATION, size, replace=False)
        first, second = (analysis.subset(side, images) for side in (a, b))
        settings = {"seed": seed, "metrics": ["map"]}
        (one,) = analysis.bootstrap(first, **settings).records()
        (gain,) = analysis.compare(first, second, **settings).records()
        rows.append((one["value"], one["low"], one["high"], gain["low"] * gain["high"] > 0))
    value, low, high, alarm = np.array(rows).T
    return ((low <= value.mean()) & (value.mean() <= high)).mean(), alarm.mean()


def bootstrap(classes_of_rows: list[str]) -> None:
    print(f"| Classes | {' | '.join(f'{size:,} images' for size in SIZES)} |")
    print("|--:|" + "--:|" * len(SIZES))
    for classes in map(int, classes_of_rows or (5, 80, 1200)):
        torch.manual_seed(classes)
        population = epoch(Shape(POPULATION, classes, 7.3, DETECTIONS), seed=1)
        a, b = model(*population), model(*population)
        cells = ("{:.0%} / {:.0%}".format(*rates(a, b, size)) for size in SIZES)
        print(f"| {classes:,} | {' | '.join(cells)} |", flush=True)


def thinned(preds: list[Image], images: np.ndarray, lost: float) -> list[Image]:
    """These images lose a share of their detections."""
    preds = list(preds)
    for image in images:
        kept = torch.rand(len(preds[image]["scores"])) >= lost
        preds[image] = {key: column[kept] for key, column in preds[image].items()}
    return preds


def slice_rates(workload: str) -> list[float]:
    """For each size, the share of random groups that hold 0; then that of harder ones found."""
    shape, rng = SHAPES[workload.removesuffix(UNEVEN)], np.random.default_rng(0)
    torch.manual_seed(0)
    preds, targets = epoch(shape)
    if workload.endswith(UNEVEN):
        preds = thinned(preds, np.arange(0, shape.images, 3), 0.8)
    rules = {"max_detection_thresholds": [shape.max_det], "warn_on_many_detections": False}
    score = partial(evaluate, target=targets, **rules)

    def group(size: int) -> np.ndarray:
        return rng.choice(shape.images, min(size, shape.images // 2), replace=False)

    result, shares = score(preds), []
    for size in GROUP_SIZES:
        table = analysis.slices(result, {name: group(size) for name in range(GROUPS)})
        shares.append(np.mean((table["gap_low"] <= 0) & (table["gap_high"] >= 0)))
    for lost in LOST:
        groups = (group(100) for _ in range(PLANTED))
        tables = (analysis.slices(score(thinned(preds, g, lost)), {"harder": g}) for g in groups)
        shares.append(np.mean([table["gap_high"][0] < 0 for table in tables]))
    return shares


def slices(workloads: list[str]) -> None:
    columns = [*(f"{size} images" for size in GROUP_SIZES), *(f"Lost {lost:.0%}" for lost in LOST)]
    print(f"| Workload | {' | '.join(columns)} |")
    print("|---|" + "--:|" * len(columns))
    for name in workloads or [*SHAPES, "coco" + UNEVEN, "longtail" + UNEVEN]:
        print(f"| {name} | {' | '.join(f'{x:.0%}' for x in slice_rates(name))} |", flush=True)


def main() -> None:
    tables = {"bootstrap": bootstrap, "slices": slices}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("rows", nargs="*")
    args = parser.parse_args()
    tables[args.table](args.rows)


if __name__ == "__main__":
    main()
