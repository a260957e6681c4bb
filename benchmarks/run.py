"""Time every interface beside its fastest peer, and print a Markdown table.

python benchmarks/run.py [--only TEXT ...] [--workload NAME ...] [--seed N] [--device cuda]
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor

from cases import BOTH, CASES, Setup
from measure import is_gpu, race
from ranks import obstacle, race_ranks
from workloads import SHAPES

TWO_RANKS = "two ranks, compute()"
HEADINGS = ["Interface", "Workload", "ms", "Compared with", "ms", "Lead", "MB", "Their MB"]


def row(case: str, workload: str, seed: int, device: str) -> list[str]:
    warnings.simplefilter("ignore")
    setup = Setup(SHAPES[workload], seed, device)
    if case == TWO_RANKS:
        measured, size = race_ranks(setup)
        case += f", {size:.0f} B a detection"
    else:
        measured = race(CASES[case][0](setup), device=device)
    ours = measured.pop("torchmap")
    fastest = min(measured, key=lambda name: measured[name].seconds)
    theirs, leanest = measured[fastest].seconds, min(m.megabytes for m in measured.values())
    times = f"{1e3 * ours.seconds:,.1f}", fastest, f"{1e3 * theirs:,.1f}"
    return [
        case,
        workload,
        *times,
        f"{theirs / ours.seconds:#.3g}".removesuffix(".") + "x",
        f"{ours.megabytes:,.0f}",
        f"{leanest:,.0f}",
        *([f"{ours.gpu_megabytes:,.0f}"] if is_gpu(device) else []),
    ]


def row_apart(case: str, workload: str, seed: int, device: str) -> list[str]:
    """The row from a new process, so that no allocator holds memory from another."""
    if case == TWO_RANKS and (reason := obstacle(device)):
        return [case, workload, "", f"skipped: {reason}"]
    # A forked child cannot use a GPU once its parent has touched one, as any import may have.
    context = multiprocessing.get_context("fork" if device == "cpu" else "spawn")
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(row, case, workload, seed, device).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="interfaces whose name holds this")
    parser.add_argument("--workload", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    headings = HEADINGS + ["GPU MB"] * is_gpu(args.device)
    print(f"| {' | '.join(headings)} |")
    print("|---|---|--:|---|" + "--:|" * (len(headings) - 4), flush=True)
    for case, workloads in (
        {name: case[1] for name, case in CASES.items()} | {TWO_RANKS: BOTH}
    ).items():
        for workload in workloads:
            if workload in args.workload and any(text in case for text in args.only):
                cells = row_apart(case, workload, args.seed, args.device)
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
