"""The analyses of single detections, single images and single annotations."""

from dataclasses import replace

import numpy as np
import pandas
import pytest
import torch
from support.references import as_coco, pycocotools
from support.scenes import fed, keypoint_scene, mask_scene, pred, scene, target, with_ids

from torchmap import analysis, evaluate, load
from torchmap.arrays import backend
from torchmap.protocols import PROTOCOLS

BOXES = [[100 * n, 0, 100 * n + 50, 50] for n in range(4)]


def matches_of_pycocotools(preds, targets, iou_type, iou, confidence):
    """By (image, index, target): the outcome and the overlap."""
    reference = pycocotools(preds, targets, iou_type, iouThrs=[iou], areaRng=[[0, 1e10]])
    first, first_target = (
        np.cumsum([1, *(len(image["labels"]) for image in side)]) for side in (preds, targets)
    )
    rows = {}
    for cell in filter(None, reference.evalImgs):
        image, found = cell["image_id"], set()
        overlaps = reference.ious[image, cell["category_id"]]
        for turn, (id_, taken) in enumerate(zip(cell["dtIds"], cell["dtMatches"][0].astype(int))):
            if cell["dtScores"][turn] >= confidence:
                outcome = "ignored" if cell["dtIgnore"][0, turn] else "TP" if taken else "FP"
                overlap = overlaps[turn, sorted(cell["gtIds"]).index(taken)] if taken else np.nan
                place = taken - first_target[image] if taken else -1
                rows[image, id_ - first[image], place] = outcome, overlap
                found.add(taken)
        for id_, ignored in zip(cell["gtIds"], cell["gtIgnore"]):
            if not ignored and id_ not in found:
                rows[image, -1, id_ - first_target[image]] = "FN", np.nan
    return rows


@pytest.mark.parametrize("iou, confidence", [(0.5, 0), (0.75, 0.45), (0.33, 0.25)])
@pytest.mark.parametrize(
    "iou_type, sides",
    [("bbox", scene(1, 30)), ("segm", mask_scene(2)), ("keypoints", keypoint_scene(3))],
    ids=["bbox", "segm", "keypoints"],
)
def test_matches_against_pycocotools(iou_type, sides, iou, confidence, device):
    expected = matches_of_pycocotools(*sides, iou_type, iou, confidence)
    result = fed(*sides, device=device, iou_type=iou_type, warn_on_many_detections=False).evaluate()
    rows = analysis.matches(result, iou, confidence).records()
    found = {(r["image_id"], r["index"], r["target"]): (r["outcome"], r["overlap"]) for r in rows}
    beyond_the_cap = found.keys() - expected.keys()
    assert len(found) == len(rows) and all(found[key][0] == "ignored" for key in beyond_the_cap)
    assert [found[key][0] for key in expected] == [outcome for outcome, _ in expected.values()]
    np.testing.assert_allclose(
        [found[key][1] for key in expected], [overlap for _, overlap in expected.values()], 1e-5
    )


@pytest.mark.parametrize("average", ["macro", "micro"])
def test_matches_point_at_the_inputs(average, monkeypatch):
    monkeypatch.setattr(backend, "block_size", lambda device: 64)
    preds, targets = scene(2, 20)
    result = evaluate(
        preds, with_ids(targets, range(100, 120)), average=average, class_names=list("abc")
    )
    table = analysis.matches(result, confidence=0.3)
    assert list(pandas.DataFrame(table)) == list(table) and (np.diff(table["image_id"]) >= 0).all()
    for row in table.records():
        found, truth = preds[row["image_id"] - 100], targets[row["image_id"] - 100]
        for image, place, box in ((found, "index", "boxes"), (truth, "target", "target_boxes")):
            expected = image["boxes"][row[place]] if row[place] >= 0 else [np.nan] * 4
            np.testing.assert_array_equal(row[box], expected)
        is_miss = row["outcome"] == "FN"
        label = truth["labels"][row["target"]] if is_miss else found["labels"][row["index"]]
        assert (row["label"], row["name"]) == (label, "abc"[label])
        assert np.isnan(row["score"]) if is_miss else row["score"] == found["scores"][row["index"]]


def test_a_detection_beyond_the_cap_of_its_class_takes_no_target():
    rules = replace(PROTOCOLS["coco"], class_cap=1)
    with pytest.warns(match="hides targets"):
        result = evaluate([pred(BOXES[:2], [0.9, 0.8])], [target(BOXES[:2])], protocol=rules)
    table = analysis.matches(result)
    assert list(zip(table["outcome"], table["target"])) == [("TP", 0), ("ignored", -1), ("FN", 1)]


def test_the_ranked_table_is_a_view_of_the_matches():
    result, keys = evaluate(*scene(5)), ["image_id", "index", "label", "name", "score", "outcome"]
    matched, ranked = (
        [tuple(row[key] for key in keys) for row in table.records() if row["index"] >= 0]
        for table in (analysis.matches(result), analysis.ranked_detections(result))
    )
    assert matched == sorted(ranked)


@pytest.mark.parametrize(
    "options",
    [{}, {"protocol": "voc"}, {"protocol": "ultralytics"}, {"average": "micro"}],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::torchmap.errors.TorchmapWarning")  # of single images
def test_per_image_against_scoring_each_image_alone(options, device):
    preds, targets = scene(4, 20)
    table = analysis.per_image(fed(preds, targets, device=device, **options).evaluate(), 0.35)
    assert table["image_id"] == list(range(20)) and np.isnan(table["ap"]).any()
    for row, found, truth in zip(table.records(), preds, targets):
        alone = evaluate([found], [truth], **options)
        point = vars(analysis.operating_point(alone, 0.35))
        expected = {key: point[key] for key in ("tp", "fp", "fn", "precision", "recall", "f1")}
        expected["targets"] = point["tp"] + point["fn"]
        expected["ap"] = alone.scalars()["map"] if expected["targets"] else np.nan
        assert {key: row[key] for key in expected} == pytest.approx(expected, nan_ok=True)


def test_the_worst_image_is_not_the_one_with_the_most_low_scores():
    noisy = pred([BOXES[0]] + [BOXES[1]] * 9, [0.9] + [0.01] * 9)
    result = evaluate([noisy, pred(BOXES[:2], [0.8, 0.85])], [target(BOXES[:1])] * 2)
    assert analysis.worst_images(result).records(1) == [
        {"image_id": 1, "errors": 1, "tp": 1, "fp": 1, "fn": 0}
    ]
    assert analysis.worst_images(result, confidence=0)["errors"].tolist() == [9, 1]


def as_points(image):
    """The corners of each box, in its place."""
    points = torch.nn.functional.pad(image["boxes"].reshape(-1, 2, 2), (0, 1), value=2.0)
    return {key: value for key, value in image.items() if key != "boxes"} | {"keypoints": points}


@pytest.mark.parametrize(
    "shape, options",
    [(dict, {}), (as_points, {"iou_type": "keypoints", "keypoint_sigmas": [0.17] * 2})],
    ids=["bbox", "keypoints"],
)
def test_label_errors_of_each_kind(shape, options, device):
    found = pred([*BOXES, BOXES[0], [1, 1, 50, 50]], [0.9, 0.8, 0.7, 0.6, 0.5, 0.4])
    truth = target([BOXES[1], [220, 10, 270, 60], BOXES[3]], [1, 0, 0])
    sides = [shape(pred(BOXES, [0.9] * 4)), shape(found)], [shape(target(BOXES)), shape(truth)]
    result = fed(*sides, device=device, class_names=["a", "b"], **options).evaluate()
    keys = "kind", "image_id", "index", "target", "name", "box", "suggested_name", "suggested_box"
    assert [tuple(map(row.get, keys)) for row in analysis.label_errors(result).records()] == [
        ("missing", 1, 0, -1, "a", (0, 0, 50, 50), "a", (0, 0, 50, 50)),
        ("mislabelled", 1, 1, 0, "b", (100, 0, 150, 50), "a", (100, 0, 150, 50)),
        ("misplaced", 1, 2, 1, "a", (220, 10, 270, 60), "a", (200, 0, 250, 50)),
    ]


@pytest.mark.parametrize("options", [{}, {"score_threshold": 0.3}])
def test_masks_in_files_are_placed_by_their_bounds(options, tmp_path):
    def drawn(image):
        masks = torch.zeros(len(image["boxes"]), 70, 400, dtype=torch.bool)
        for mask, (x1, y1, x2, y2) in zip(masks, image["boxes"].long()):
            mask[y1:y2, x1:x2] = True
        return {key: value for key, value in image.items() if key != "boxes"} | {"masks": masks}

    preds = [pred([], []), pred(BOXES, [0.1, 0.8, 0.7, 0.6])]
    targets = [target([]), target([BOXES[1], [220, 10, 270, 60]], [1, 0])]
    dataset, results = as_coco(list(map(drawn, preds)), list(map(drawn, targets)))
    dataset["images"] = [image | {"height": 70, "width": 400} for image in dataset["images"]]
    evaluate(results, dataset, iou_type="segm", **options).save(tmp_path / "run.npz")
    found, expected = load(tmp_path / "run.npz"), evaluate(preds, targets, **options)
    for key in ("kind", "box", "suggested_box"):
        assert analysis.label_errors(found)[key] == analysis.label_errors(expected)[key] != []


def test_a_low_score_contradicts_no_annotation():
    found = pred(BOXES, [0.01, 0.01, 0.8, 0.9], [0, 0, 0, 0])
    result = evaluate([found], [target([BOXES[1], BOXES[3]], [1, 0])])
    assert analysis.label_errors(result)["index"].tolist() == [2]
    assert analysis.label_errors(result, confidence=0)["index"].tolist() == [2, 0, 1]
