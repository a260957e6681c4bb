"""Independent references: the official tools, and plain loops where there is no tool."""

import contextlib
import copy
import io
import json

import numpy as np
from pycocotools import mask as mask_tools
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def encode(mask):
    rle = mask_tools.encode(np.asfortranarray(np.asarray(mask), dtype=np.uint8))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def as_coco(preds, targets):
    """A COCO data set and a list of results, from xyxy tensors."""

    def rows(images):
        for number, image in enumerate(images):
            for i, label in enumerate(image["labels"].tolist()):
                row = {"image_id": targets[number].get("image_id", number), "category_id": label}
                if "boxes" in image:
                    x1, y1, x2, y2 = image["boxes"][i].tolist()
                    row |= {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
                if "masks" in image:
                    row |= {
                        "segmentation": encode(image["masks"][i]),
                        "area": int(image["masks"][i].sum()),
                    }
                if "keypoints" in image:
                    row["keypoints"] = image["keypoints"][i].flatten().tolist()
                    if "boxes" in image and "scores" not in image:
                        row["area"] *= 0.53  # as CrowdPose's evaluator does without one
                    row["num_keypoints"] = int((image["keypoints"][i, :, 2] > 0).sum())
                names = {
                    "scores": "score",
                    "area": "area",
                    "iscrowd": "iscrowd",
                    "ignore": "ignore",
                }
                yield (
                    {"iscrowd": 0}
                    | row
                    | {v: image[k][i].item() for k, v in names.items() if k in image}
                )

    results = list(rows(preds))
    annotations = [row | {"id": n} for n, row in enumerate(rows(targets), 1)]
    labels = sorted({row["category_id"] for row in results + annotations})
    images = [
        {"id": t.get("image_id", n), "height": 1, "width": 1}
        | {key: list(value) for key, value in t.items() if key.endswith("category_ids")}
        for n, t in enumerate(targets)
    ]
    categories = [{"id": k, "name": f"class {k}", "frequency": "rcf"[k % 3]} for k in labels]
    return {
        "info": {},
        "images": images,
        "categories": categories,
        "annotations": annotations,
    }, results


def cocoeval(dataset, results, iou_type="bbox", **params):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = copy.deepcopy({"info": {}} | dataset)
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(copy.deepcopy(results)), iou_type)
        vars(evaluation.params).update(params)
        evaluation.evaluate()
        evaluation.accumulate()
        if not params:
            evaluation.summarize()
    return evaluation


def pycocotools(preds, targets, iou_type="bbox", **params):
    return cocoeval(*as_coco(preds, targets), iou_type, **params)


def lvis(preds, targets, folder, cap):
    np.float = float  # lvis 0.5.3 still uses this alias
    from lvis import LVIS, LVISEval, LVISResults

    dataset, results = as_coco(preds, targets)
    (folder / "gt.json").write_text(json.dumps(dataset))
    truth = LVIS(str(folder / "gt.json"))
    evaluation = LVISEval(truth, LVISResults(truth, results, cap), "bbox")
    evaluation.run()
    return evaluation


def assert_arrays_match(result, reference):
    for name in ("precision", "recall", "scores"):
        np.testing.assert_allclose(getattr(result, name), reference.eval[name], rtol=0, atol=1e-12)


def iou(a, b, extra=0):
    width = min(a[2], b[2]) - max(a[0], b[0]) + extra
    height = min(a[3], b[3]) - max(a[1], b[1]) + extra
    shared = max(width, 0) * max(height, 0)
    areas = [(box[2] - box[0] + extra) * (box[3] - box[1] + extra) for box in (a, b)]
    return shared / (sum(areas) - shared) if shared else 0.0


def _voc_outcomes(overlaps, hard, threshold):
    taken = set()
    for row in overlaps:
        best = int(np.argmax(row)) if row else None
        if best is None or row[best] < threshold:
            yield False
        elif hard[best]:
            yield None
        else:
            yield best not in taken
            taken.add(best)


def _best_overlap_outcomes(overlaps, hard, threshold):
    pairs = [
        (hard[t], -v, d, t)
        for d, row in enumerate(overlaps)
        for t, v in enumerate(row)
        if v > threshold
    ]
    outcomes, taken = {}, set()
    for is_hard, _, d, t in sorted(pairs):
        if d not in outcomes and (is_hard or t not in taken):
            outcomes[d] = None if is_hard else True
            taken.add(t)
    return [outcomes.get(d, False) for d in range(len(overlaps))]


def ranked_outcomes(preds, targets, label, threshold, matching, cap=None, overlap=None):
    """Under VOC's other rules: whether each detection of a class is a hit, and the targets."""
    overlap = overlap or (lambda a, b: iou(a, b, extra=1))
    rule = _voc_outcomes if matching == "voc" else _best_overlap_outcomes
    ranked, total = [], 0
    for found, truth in zip(preds, targets):
        ours, theirs = found["labels"] == label, truth["labels"] == label
        rows = zip(found["scores"][ours].tolist(), found["boxes"][ours].tolist())
        rows = sorted(rows, key=lambda row: -row[0])[:cap]
        hard = truth["difficult"][theirs].bool().tolist()
        overlaps = [[overlap(box, t) for t in truth["boxes"][theirs].tolist()] for _, box in rows]
        ranked += zip([score for score, _ in rows], rule(overlaps, hard, threshold))
        total += hard.count(False)
    return [hit for _, hit in sorted(ranked, key=lambda row: -row[0]) if hit is not None], total


def average_precision(hits, total, interpolation):
    found = np.cumsum(hits)
    precision, recall = found / np.arange(1, len(hits) + 1), found / total
    if interpolation == "uninterpolated":
        return sum(p for p, hit in zip(precision, hits) if hit) / total
    if interpolation == "continuous":
        return sum(precision[i:].max() for i, hit in enumerate(hits) if hit) / total
    grid = np.linspace(0, 1, int(interpolation.split("-")[0]))
    return np.mean([precision[recall >= r].max(initial=0) for r in grid])
