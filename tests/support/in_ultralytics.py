"""Compare with Ultralytics itself, in a process of its own, since importing it patches others."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from ultralytics.engine.results import Results
from ultralytics.models.yolo.detect import DetectionValidator
from ultralytics.utils.metrics import ap_per_class

from support.scenes import scene
from torchmap import adapters, box_iou, evaluate

FOLDER = Path(sys.argv[1])


def both_maps(seed):
    """mAP50-95 and mAP50 by the validator, then by us, on boxes full of tied overlaps."""
    validator, stats, sides = DetectionValidator(save_dir=FOLDER), [], ([], [])
    for pred, target in zip(*scene(seed, 30, classes=1 + seed % 4, ties=False)):
        order, scale = pred["scores"].argsort(descending=True), 1 + seed % 3 / 7
        found = {"bboxes": pred["boxes"] * scale, "conf": pred["scores"], "cls": pred["labels"]}
        found = {key: value[order].float() for key, value in found.items()}
        rows = torch.cat([target["labels"][:, None], target["boxes"]], 1)
        rows = rows[np.unique(rows, axis=0, return_index=True)[1]]  # as its loader has them
        truth = {"bboxes": rows[:, 1:] * scale, "cls": rows[:, 0]}
        stats.append(
            (
                validator._process_batch(found, truth)["tp"],
                found["conf"],
                found["cls"],
                truth["cls"],
            )
        )
        sides[0].append(found), sides[1].append(truth)
    ap = ap_per_class(*map(np.concatenate, zip(*stats)))[5]
    inputs = adapters.ultralytics_preds(sides[0]), adapters.ultralytics_targets(sides[1])
    ours = evaluate(*inputs, protocol="ultralytics", interpolation="101-point").scalars()
    return [[ap.mean(), ap[:, 0].mean()], [ours["map"], ours["map_50"]]]


def results_objects():
    picture, names = np.zeros((100, 200, 3), np.uint8), {0: "a"}
    turned = Results(picture, "", names, obb=torch.tensor([[90, 50, 60, 20, 0.6, 0.9, 0]]))
    masks = torch.zeros(1, 64, 64)
    masks[0, 24:40, 16:48] = 1  # letterboxed: 16 rows of padding above
    more = {"masks": masks, "keypoints": torch.ones(1, 17, 3)}
    upright = Results(picture, "", names, boxes=torch.tensor([[50, 25, 150, 75, 0.9, 0]]), **more)
    nothing = Results(picture, "", names, boxes=torch.zeros(0, 6))
    first, second, third = adapters.ultralytics_preds([turned, upright, nothing])
    truth = {"masks": torch.zeros(1, 100, 200), "labels": [0]}
    truth["masks"][0, 25:75, 50:150] = 1
    return {
        "oriented": box_iou(first["boxes"], turned.obb.xyxyxyxy).item(),
        "masks": evaluate([second, third], [truth, {}], iou_type="segm").scalars()["map"],
        "keypoints": float(second["keypoints"].mean()),
    }


print(json.dumps({"maps": [both_maps(seed) for seed in range(12)], "ones": results_objects()}))
