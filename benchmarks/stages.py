"""Print the share of an epoch's time that each stage takes on the CPU.

python benchmarks/stages.py [WORKLOAD ...]
"""

from __future__ import annotations

import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import cases
from workloads import SHAPES, epoch

from torchmap.engine import averages
from torchmap.epoch import state
from torchmap.scoring import steps as pipeline

STAGES = {
    "Construction and `update()`": (cases, "fed"),
    "Joining the batches": (state.State, "contents"),
    "Matching": (pipeline, "match_all"),
    "Ranking": (averages, "rank"),
    "Curves": (averages, "average"),
}
RUNS = 21
seconds: Counter[str] = Counter()


def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = function(*args, **kwargs)
        seconds[name] += time.perf_counter() - start
        return result

    return run


def shares(workload: str) -> list[str]:
    shape = SHAPES[workload]
    steps = cases.batches(*epoch(shape))
    run = timed("all", cases.epoch_of(steps, max_detection_thresholds=[1, 10, shape.max_det]))
    runs = []
    for _ in range(RUNS):
        seconds.clear()
        run()
        runs.append([seconds[stage] / seconds["all"] for stage in STAGES])
    return [f"{statistics.median(values):.0%}" for values in zip(*runs)]


def main() -> None:
    for stage, (owner, name) in STAGES.items():
        setattr(owner, name, timed(stage, getattr(owner, name)))
    workloads = sys.argv[1:] or ["small", "coco", "indoor", "sparse"]
    print(f"| Share of the time | {' | '.join(f'`{name}`' for name in workloads)} |")
    print("|---|" + "--:|" * len(workloads))
    for row in zip(STAGES, *map(shares, workloads)):
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
