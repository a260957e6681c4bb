"""Plant errors in the labels, and count how many the top of each tool's list finds.

python benchmarks/planted_errors.py TRUTH results.json [--names FILE] [--split FILE]

The detections should come from a model that was not trained on these images.
"""

from __future__ import annotations

import argparse

import numpy as np
import peers
import torch
from torchvision.ops import box_iou

from torchmap import analysis, evaluate
from torchmap.io import read_detections, read_ground_truth

KINDS, SHARE = ("missing", "mislabelled", "misplaced"), 0.04  # of the targets, for each kind


def planted(targets: list[dict], classes: int, rng: np.random.Generator) -> tuple[list, list]:
    """The changed targets, and each error as its kind, its image and the true box."""
    changed, errors = [], []
    for image, target in enumerate(targets):
        boxes, labels = target["boxes"].clone(), target["labels"].clone()
        kind = torch.from_numpy(rng.random(len(labels)) // SHARE)
        errors += [(KINDS[int(k)], image, box) for k, box in zip(kind, target["boxes"]) if k < 3]
        labels[kind == 1] = (labels[kind == 1] + int(rng.integers(1, classes))) % classes
        step = (boxes[:, 2:] - boxes[:, :2]) * torch.from_numpy(
            rng.choice([-0.3, 0.3], (len(labels), 2))
        )
        boxes[kind == 2] += step.repeat(1, 2)[kind == 2]
        kept = kind != 0
        changed.append({"boxes": boxes[kept], "labels": labels[kept], "iscrowd": labels[kept] * 0})
    return changed, errors


def found(errors: list, listed: list[tuple[int, list[float]]]) -> list[int]:
    """For each kind, the planted errors that a listed detection lies on."""
    hits = [
        kind
        for kind, image, box in errors
        if any(i == image and box_iou(box[None], torch.tensor([b])) > 0.5 for i, b in listed)
    ]
    return [hits.count(kind) for kind in KINDS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("truth", "results", "--names", "--split"):
        parser.add_argument(name)
    args = parser.parse_args()
    given = {"names": args.names, "split": args.split}
    result = evaluate(
        read_detections(args.results, **given), read_ground_truth(args.truth, **given)
    )
    inputs, sides = result.inputs, []
    for rows, keys in ((inputs.detections, ["scores"]), (inputs.targets, [])):
        boxes = np.hstack([rows.boxes[:, :2], rows.boxes[:, :2] + rows.boxes[:, 2:]])  # from xywh
        columns = {"boxes": boxes} | {key: getattr(rows, key) for key in ("labels", *keys)}
        pieces = (torch.from_numpy(c.copy()).split(rows.counts.tolist()) for c in columns.values())
        sides.append([dict(zip(columns, values)) for values in zip(*pieces)])

    totals = np.zeros((3, 3), int)
    for seed in range(5):
        targets, errors = planted(sides[1], len(result.labels), np.random.default_rng(seed))
        listed = analysis.label_errors(evaluate(sides[0], targets), len(errors)).records()
        evaluation = peers.hotcoco_evaluation(sides[0], targets)
        peers.finish(evaluation)
        of_peer = evaluation.image_diagnostics(score_thr=0.05)["label_errors"]
        of_peer = sorted(of_peer, key=lambda row: -row["dt_score"])[: len(errors)]
        boxes = torch.cat([pred["boxes"] for pred in sides[0]]).tolist()
        totals[0] += [sum(kind == k for k, _, _ in errors) for kind in KINDS]
        totals[1] += found(errors, [(row["image_id"], row["suggested_box"]) for row in listed])
        totals[2] += found(
            errors, [(row["image_id"] - 1, boxes[row["dt_id"] - 1]) for row in of_peer]
        )
    print(f"| | {' | '.join(KINDS)} | All |\n|---|--:|--:|--:|--:|")
    for name, row in zip(("Planted", "torchmap", "hotcoco"), totals):
        print(f"| {name} | {' | '.join(map(str, row))} | {row.sum()} |")


if __name__ == "__main__":
    main()
