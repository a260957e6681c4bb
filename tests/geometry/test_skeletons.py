"""A skeleton for each class equals scoring each class alone, which pycocotools does here."""

import json
import math
import pickle

import numpy as np
import pytest
import torch
from support.folders import write_json
from support.references import as_coco, pycocotools
from support.scenes import assert_same, fed, keypoint_scene, padded, with_ids

from torchmap import COCOeval, CocoEvaluator, InputError, analysis, evaluate, io, load
from torchmap.cli.arguments import main

SIGMAS = {0: [0.03, 0.06], 1: [0.02, 0.05, 0.1, 0.04, 0.07]}
OPTIONS = {"iou_type": "keypoints", "keypoint_sigmas": SIGMAS}


def skeleton_scene(seed, filler=0.0):
    """All rows have five points, of which class 0 uses two."""
    preds, targets = keypoint_scene(seed, points=5, boxes=seed % 2)
    for image in preds + targets:
        image["keypoints"][image["labels"] == 0, 2:] = filler
    return preds, targets


def of_class(images, label):
    kept = [{k: v[image["labels"] == label] for k, v in image.items()} for image in images]
    return [image | {"keypoints": image["keypoints"][:, : len(SIGMAS[label])]} for image in kept]


def unpadded(images, form=lambda points: points):
    def rows(image):
        pairs = zip(image["keypoints"], image["labels"].tolist())
        return [form(points[: len(SIGMAS[label])]) for points, label in pairs]

    return [image | {"keypoints": rows(image)} for image in images]


@pytest.mark.parametrize("filler", [0, math.nan, -1])
@pytest.mark.parametrize("seed", range(4))
def test_it_equals_each_class_alone(seed, filler, device):
    sides = skeleton_scene(seed, filler)
    result = fed(*sides, device=device, **OPTIONS).evaluate()
    for label, sigmas in SIGMAS.items():
        alone = [of_class(side, label) for side in sides]
        reference = pycocotools(*alone, "keypoints", kpt_oks_sigmas=np.array(sigmas)).eval
        np.testing.assert_allclose(result.precision[:, :, [label]], reference["precision"])
        np.testing.assert_allclose(result.recall[:, [label]], reference["recall"])


def test_every_form_of_tensors():
    preds, targets = skeleton_scene(0)
    expected = evaluate(preds, targets, **OPTIONS)
    for of_preds, of_targets in (
        (torch.clone, torch.Tensor.tolist),
        (torch.flatten, lambda points: points.flatten().tolist()),
        (lambda points: points[:, :2], torch.Tensor.numpy),
    ):
        sides = unpadded(preds, of_preds), unpadded(targets, of_targets)
        assert_same(fed(*sides, **OPTIONS).evaluate(), expected)
    assert_same(evaluate(padded(preds), padded(targets), **OPTIONS), expected)
    short = [of_class(side, 0) for side in (preds, targets)]
    alone = evaluate(*short, iou_type="keypoints", keypoint_sigmas=SIGMAS[0])
    assert_same(evaluate(*short, **OPTIONS), alone)
    assert_same(evaluate(*map(padded, short), **OPTIONS), alone)


@pytest.mark.parametrize("is_padded", [False, True])
def test_through_files_and_storage(is_padded, tmp_path):
    preds, targets = map(with_ids, skeleton_scene(0))
    expected, (dataset, rows) = evaluate(preds, targets, **OPTIONS), as_coco(preds, targets)
    for row in () if is_padded else (*dataset["annotations"], *rows):
        del row["keypoints"][3 * len(SIGMAS[row["category_id"]]) :]
    truth, found = write_json(tmp_path / "gt.json", dataset), write_json(tmp_path / "dt.json", rows)
    by_name = {f"class {label}": sigmas for label, sigmas in SIGMAS.items()}
    assert_same(evaluate(found, truth, iou_type="keypoints", keypoint_sigmas=by_name), expected)
    metric = fed(preds, preds, ground_truth=truth, **OPTIONS)
    assert_same(pickle.loads(pickle.dumps(metric)).evaluate(), expected)

    flags = ["--iou-type", "keypoints", "--sigmas", "0=0.03,0.06", "class 1=.02,.05,.1,.04,.07"]
    assert main(["-g", str(truth), "-d", str(found), "--save", f"{tmp_path}/r.npz", *flags]) == 0
    assert_same(load(tmp_path / "r.npz"), expected)
    for extra in ("0.1", "0=0.1,0.1"):
        assert main(["-g", str(truth), "-d", str(found), *flags, extra]) == 1
    assert_same(evaluate(load(tmp_path / "r.npz"), truth), expected)

    scorer, evaluator = COCOeval(truth, found, "keypoints"), CocoEvaluator(truth, ["keypoints"])
    for params in (scorer.params, evaluator.coco_eval["keypoints"].params):
        params.kpt_oks_sigmas = SIGMAS
    evaluator.update(dict(enumerate(preds)))
    scorer.evaluate(), evaluator.accumulate()
    for each in (scorer, evaluator.coco_eval["keypoints"]):
        assert torch.equal(each.evaluation.precision, expected.precision)

    io.write_coco(expected, tmp_path / "written.json")
    written = json.loads((tmp_path / "written.json").read_text())
    assert all(len(row["keypoints"]) == 3 * len(SIGMAS[row["category_id"]]) for row in written)


def test_points_that_a_detection_lacks_are_near_nothing():
    points = [[10, 10, 2], [50, 60, 2], [1, 1, 2], [1, 1, 2], [1, 1, 2]]
    truth = [{"keypoints": [points], "labels": [1], "area": [1e6]}]
    found = [{"keypoints": [points[:2]], "labels": [0], "scores": [1]}]
    result = evaluate(found, truth, average="micro", iou_thresholds=[0.39, 0.41], **OPTIONS)
    assert result.recall[:, 0, 0, 0].tolist() == [1, 0]
    assert len(analysis.error_breakdown(evaluate(*skeleton_scene(0), **OPTIONS)))


def test_what_does_not_fit_is_named():
    image = {"keypoints": [[[10, 10, 2], [50, 60, 2]]], "labels": [0], "scores": [1]}
    assert evaluate([image | {"labels": [7]}], [image], **OPTIONS).scalars()["map"] == 0
    for found, truth, problem in (
        ({}, {"labels": [7]}, "no skeleton for the label 7"),
        ({"labels": [1]}, {}, "image 0, preds.*fewer points"),
        ({}, {"keypoints": [[[10, 10, 2], [50, 60, 2], [9, 9, 1]]]}, "labels more points"),
        ({}, {"keypoints": [[[10, 10, 2], [50, 60, 2], [0, 9, 1]]]}, "labels more points"),
        ({"keypoints": torch.ones(1, 6, 3)}, {}, r"shape \(1, 6, 3\).* at most 5"),
        ({"keypoints": torch.ones(1, 4)}, {}, r"shape \(1, 4\).* 3K numbers"),
        ({"keypoints": [[1] * 6, [1] * 18]}, {}, r"'keypoints'\]\[1\] has shape \(18,\)"),
        ({"keypoints": []}, {}, r"should be \(1, 5, 3\)"),
    ):
        with pytest.raises(InputError, match=problem):
            evaluate([image | found], [image | truth], **OPTIONS)
    ragged = {"keypoints": [image["keypoints"], []], "labels": [[0], [0]], "scores": [[1], [1]]}
    with pytest.raises(InputError, match="same number of rows"):
        evaluate(ragged, [image] * 2, **OPTIONS)


def test_an_image_without_objects_may_have_any_empty_keypoints():
    image = {"keypoints": [[[10, 10], [50, 60], [0, 0]]], "labels": [0], "scores": [1]}
    for empty in ([], torch.zeros(0), torch.zeros(0, 17, 3), np.zeros((0, 2, 2))):
        images = [image, {"keypoints": empty, "labels": [], "scores": []}]
        assert evaluate(images, images, **OPTIONS).scalars()["map"] == 1


def test_the_keys_are_labels_or_names():
    def scored(sigmas, names=None):
        options = {"keypoint_sigmas": sigmas, "class_names": names}
        return evaluate(*skeleton_scene(0), **OPTIONS | options).scalars()

    assert scored(json.loads(json.dumps(SIGMAS))) == scored(SIGMAS)
    assert scored({"1": SIGMAS[0], "0": SIGMAS[1]}, ["1", "0"]) == scored(SIGMAS)
    for sigmas, names, problem in (
        ({"cat": SIGMAS[1]}, None, "'cat', which names no class. Pass `class_names`"),
        ({"Cat": SIGMAS[1]}, ["cat", "dog"], r"The names are \['cat', 'dog'\]"),
        (SIGMAS | {"cat": [1, 1]}, ["cat", "dog"], "two skeletons for one class: 0 and 'cat'"),
        ({"cat": SIGMAS[1]}, ["cat", "dog"], r"no skeleton for the label 1 \('dog'\)"),
        (SIGMAS | {0: [0.1, 0]}, None, r"keypoint_sigmas\[0\] needs one positive"),
        (list(SIGMAS.values()), None, "as a dict"),
    ):
        with pytest.raises(InputError, match=problem):
            scored(sigmas, names)
