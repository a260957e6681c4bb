"""Draw docs/speed.png from the table in docs/performance.md.

python benchmarks/chart.py
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from workloads import SHAPES

DOCS = Path(__file__).parent.parent / "docs"
OURS, THEIRS = "#2462c4", "#b9c0cc"


def main() -> None:
    lines = (DOCS / "performance.md").read_text("utf-8").splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines if line.startswith("| lists of dicts")]
    rows.sort(key=lambda row: -float(row[5].removesuffix("x")))
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    ax, places = figure.subplots(), np.arange(len(rows))
    shares = [1 / float(row[5].removesuffix("x")) for row in rows]
    ax.barh(places, 1, 0.72, color=THEIRS, label="the fastest Rust evaluator")
    ax.barh(places, shares, 0.44, color=OURS, label="torchmap")
    for place, (_, _, ours, peer, theirs, lead, *_) in zip(places, rows):
        text = f"{float(lead[:-1]):.1f}x   {ours} ms, {peer} {theirs} ms"
        ax.text(max(1, *shares) + 0.02, place, text, va="center", size=9)
    sizes = (SHAPES[row[1]].images * SHAPES[row[1]].detections for row in rows)
    ax.set_yticks(places, [f"{row[1]} ({size:,})" for row, size in zip(rows, sizes)], size=9)
    ax.set(xlim=(0, 2.05), ylim=(len(rows) - 0.4, -0.6), xticks=[])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.set_title("Time from tensors to mAP, by workload (detections)", loc="left", size=11)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    figure.savefig(DOCS / "speed.png", dpi=110)


if __name__ == "__main__":
    main()
