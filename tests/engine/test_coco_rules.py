"""Whole arrays against pycocotools."""

import json

import numpy as np
import pytest
import torch
from support.references import assert_arrays_match, cocoeval, pycocotools
from support.scenes import assert_same, fed, pred, scene, target, with_ids

from torchmap import evaluate
from torchmap.arrays import backend, primitives
from torchmap.engine import accumulate, greedy, matching, pairs


@pytest.mark.parametrize("seed", range(25))
def test_default_rules(seed, device):
    preds, targets = scene(seed)
    result, reference = fed(preds, targets, device=device).evaluate(), pycocotools(preds, targets)
    assert_arrays_match(result, reference)
    np.testing.assert_allclose(list(result.scalars().values()), reference.stats, rtol=0, atol=1e-12)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.filterwarnings("ignore:The cap of")
@pytest.mark.filterwarnings("ignore:For .* targets, .area.")  # they are made up
def test_any_thresholds_caps_and_ranges(seed, device):
    rng = np.random.default_rng(seed)
    thresholds = rng.permutation(np.arange(2, 21) / 20)[: rng.integers(1, 20)].tolist()
    thresholds += [0.0] if seed % 10 == 0 else []
    recalls = np.sort(rng.integers(0, 13, rng.integers(1, 9)) / 12).tolist()
    caps = sorted(set(rng.integers(1, 12, rng.integers(1, 5)).tolist()))
    ends = np.sort(rng.choice([0, 256, 1024, 1600, 3072, 9216, 1e9], (rng.integers(0, 11), 2)))
    preds, targets = scene(seed, classes=1 + seed % 3, objects=14, detections=40)
    for image in targets[::2]:
        image["area"] = torch.tensor(rng.choice([0, 500, 1024, 9216, 2e4], len(image["labels"])))
    result = fed(
        preds,
        targets,
        device=device,
        iou_thresholds=thresholds,
        rec_thresholds=recalls,
        max_detection_thresholds=caps,
        area_ranges={f"r{i}": tuple(pair) for i, pair in enumerate(ends)},
    ).evaluate()
    ranges = [[0, 1e10], *ends.tolist()]
    reference = pycocotools(
        preds, targets, iouThrs=thresholds, recThrs=recalls, maxDets=caps, areaRng=ranges
    )
    assert_arrays_match(result, reference)
    precision = reference.eval["precision"][..., 0, -1]
    assert result.scalars()["map"] == pytest.approx(precision[precision > -1].mean(), abs=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_images_above_the_cap_of_100(seed, device):
    preds, targets = scene(seed, images=4, classes=2, objects=40, detections=400)
    assert_arrays_match(fed(preds, targets, device=device).evaluate(), pycocotools(preds, targets))


@pytest.mark.parametrize("scale, shift", [(0.1, 0), (1 / 3, 1e6), (1e-2, -77.7), (1e3, 0)])
def test_float64_boxes_round_as_in_pycocotools(scale, shift):
    preds, targets = scene(3, images=30)
    for image in preds + targets:
        image["boxes"] = image["boxes"].double() * scale + shift
    for image in preds:
        image["scores"] = image["scores"].double() + 1e-12 * torch.arange(len(image["scores"]))
    reference = pycocotools(preds, targets, areaRng=[[0, np.inf]])
    assert_arrays_match(evaluate(preds, targets, area_ranges={}), reference)


@pytest.mark.parametrize("rule", ["coco", "voc", "best-overlap"])
@pytest.mark.parametrize("seed", range(4))
def test_blocks_and_waves_change_nothing(seed, rule, monkeypatch):
    preds, targets = scene(seed, classes=1 + seed, objects=20, detections=60)
    options = {"iou_thresholds": [0.1, 0.5, 0.7], "matching": rule, "nms_iou_threshold": 0.9}
    expected = evaluate(preds, targets, **options)
    expected.scalars()
    for module in (backend, primitives, accumulate):
        monkeypatch.setattr(module, "block_size", lambda device: 64)
    for module in (pairs, matching):
        monkeypatch.setattr(module, "MAX_EDGES", 900)
    monkeypatch.setattr(greedy, "_WAVE", 16)
    monkeypatch.setattr(greedy, "_ROUNDS", 1)
    assert_same(evaluate(preds, targets, **options), expected)


def test_equal_scores_are_ordered_by_image_id():
    preds, targets = scene(1)
    targets = with_ids(targets, np.random.default_rng(0).permutation(1000)[:12].tolist())
    assert_arrays_match(fed(preds, targets).evaluate(), pycocotools(preds, targets))


def test_micro_average_is_one_class():
    preds, targets = scene(2)
    pooled = [[i | {"labels": i["labels"] * 0} for i in side] for side in (preds, targets)]
    assert_arrays_match(evaluate(preds, targets, average="micro"), pycocotools(*pooled))


def test_a_detection_prefers_a_regular_target_to_a_closer_crowd():
    truth = [target([[0, 0, 100, 100], [0, 0, 100, 80]], iscrowd=[1, 0])]
    assert evaluate([pred([[0, 0, 100, 100]], [0.9])], truth).scalars()["map_75"] == 1


@pytest.mark.parametrize("folder", ["coco_val2014_100", "coco_val2017_detr"])
def test_public_coco_results_as_tensors(data, folder, device):
    dataset, results = (
        json.loads((data / folder / n).read_text()) for n in ("gt.json", "dt_bbox.json")
    )

    def images(rows, names):
        for image in dataset["images"]:
            own = [row for row in rows if row["image_id"] == image["id"]]
            yield {
                k: torch.tensor([row[v] for row in own], dtype=torch.float64)
                for k, v in names.items()
            }

    names = {"boxes": "bbox", "labels": "category_id"}
    preds = list(images(results, names | {"scores": "score"}))
    targets = list(images(dataset["annotations"], names | {"iscrowd": "iscrowd", "area": "area"}))
    targets = with_ids(targets, [image["id"] for image in dataset["images"]])
    result = fed(preds, targets, batch=16, device=device, box_format="xywh").evaluate()
    assert_arrays_match(result, cocoeval(dataset, results, catIds=result.classes.tolist()))
