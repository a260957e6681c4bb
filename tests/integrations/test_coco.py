"""`COCOeval`, `CocoEvaluator` and annotation files beside tensors, against pycocotools itself."""

import copy
import json
import pickle
from functools import partial

import numpy as np
import pytest
import torch
import torchmetrics.detection
from pycocotools import cocoeval
from pycocotools.coco import COCO
from support.folders import NAMES, coco_content, file_scene, write_json, write_voc
from support.references import as_coco
from support.replay import loader, replay, trainer
from support.scenes import (
    keypoint_scene,
    mask_scene,
    padded,
    pred,
    scene,
    target,
    to_device,
    with_ids,
)

import torchmap
from torchmap import (
    InputError,
    MeanAveragePrecision,
    MeanAveragePrecisionCallback,
    TorchmapWarning,
    evaluate,
)
from torchmap.io import read_detections, read_ground_truth

SCENES = {"bbox": scene, "segm": mask_scene, "keypoints": lambda s: keypoint_scene(s, boxes=False)}
pytestmark = pytest.mark.filterwarnings("ignore:The cap of", "ignore:As in pycocotools")


def objects(dataset, results):
    truth = COCO()
    truth.dataset = copy.deepcopy(dataset)
    truth.dataset["categories"].append({"id": 77, "name": "unused"})
    truth.createIndex()
    return truth, truth.loadRes(copy.deepcopy(results))


def run(kind, sides, iou_type, capsys, **params):
    evaluation = kind(*sides, iou_type)
    vars(evaluation.params).update(copy.deepcopy(params))
    evaluation.evaluate()
    evaluation.accumulate()
    capsys.readouterr()
    evaluation.summarize()
    return evaluation, capsys.readouterr().out


def assert_alike(ours, theirs):
    np.testing.assert_allclose(ours.stats, theirs.stats, atol=1e-12)
    for key in ("precision", "recall", "scores"):
        np.testing.assert_allclose(ours.eval[key], theirs.eval[key], atol=1e-12, err_msg=key)


PARAMS = [
    {},
    {"imgIds": [5, 1, 2, 2, 6], "catIds": [77, 1, 0]},
    {"useCats": 0},
    {"iouThrs": np.array([0.3, 0.5]), "recThrs": np.linspace(0, 1, 11), "maxDets": [20, 100, 300]},
    {"areaRng": [[0, 2000], [0, 1e10], [900, 1e10]], "areaRngLbl": ["small", "all", "large"]},
    {"kpt_oks_sigmas": np.full(17, 0.2)},
]


@pytest.mark.parametrize("params", PARAMS, ids=lambda params: "-".join(params))
@pytest.mark.parametrize("iou_type", SCENES)
def test_cocoeval_equals_pycocotools(iou_type, params, capsys):
    if iou_type == "keypoints" and "useCats" in params:
        pytest.skip("pycocotools gives 0 here, whatever the keypoints")
    sides = objects(*as_coco(*SCENES[iou_type](1)))
    theirs, their_lines = run(cocoeval.COCOeval, sides, iou_type, capsys, **params)
    ours, our_lines = run(torchmap.COCOeval, sides, iou_type, capsys, **params)
    assert our_lines == their_lines
    assert_alike(ours, theirs)


def test_results_as_a_path_a_list_or_an_array(tmp_path, capsys):
    dataset, results = as_coco(*scene(2))
    truth, found = objects(dataset, results)
    expected, _ = run(cocoeval.COCOeval, (truth, found), "bbox", capsys)
    array = np.array([[r["image_id"], *r["bbox"], r["score"], r["category_id"]] for r in results])
    loose = [
        r | {"bbox": np.array(r["bbox"]), "image_id": np.int64(r["image_id"])} for r in results
    ]
    for form in (write_json(tmp_path / "dt.json", results), results, loose, array):
        assert_alike(run(torchmap.COCOeval, (truth, form), "bbox", capsys)[0], expected)
    assert evaluate(loose, dataset).scalars()["map"] == pytest.approx(expected.stats[0])
    with pytest.raises(InputError, match="does not list: 99"):
        torchmap.COCOeval(truth, [*results, results[0] | {"image_id": 99}], "bbox").evaluate()
    with pytest.raises(AttributeError, match="CocoEvaluator"):
        _ = torchmap.COCOeval(truth, found, "bbox").evalImgs


@pytest.mark.parametrize("iou_type", SCENES)
def test_coco_evaluator_scores_the_images_seen(iou_type, device, capsys):
    preds, targets = SCENES[iou_type](3)
    sides, seen = objects(*as_coco(preds, targets)), [6, 0, 1, 3, 4, 5]
    expected, lines = run(
        cocoeval.COCOeval, sides, iou_type, capsys, imgIds=seen, catIds=[0, 1, 77]
    )
    evaluator = torchmap.CocoEvaluator(sides[0], [iou_type])
    evaluator.coco_eval[iou_type].params.catIds = [0, 1, 77]
    for image in [*seen, 0]:
        evaluator.update({image: to_device(preds, device)[image]})
    evaluator.synchronize_between_processes()
    evaluator.accumulate()
    evaluator.summarize()
    assert capsys.readouterr().out == f"IoU metric: {iou_type}\n{lines}"
    assert_alike(evaluator.coco_eval[iou_type], expected)


@pytest.mark.filterwarnings("ignore:For .* targets, .area.")  # they are made up
def test_tensors_against_an_annotation_file(tmp_path):
    preds, targets = scene(4, images=40)
    for image in targets:
        image["area"] = image["labels"] * 4000.0
    dataset, results = as_coco(preds, targets)
    for row, key in [
        *((r, "category_id") for r in dataset["annotations"]),
        *((c, "id") for c in dataset["categories"]),
    ]:
        row[key] = [3, 7, 20][row[key]]
    preds, expected = with_ids(preds), evaluate(preds[:30], targets[:30]).scalars()
    for source in (dataset, write_json(tmp_path / "gt.json", dataset)):
        metric = MeanAveragePrecision(ground_truth=source, category_ids=[3, 7, 20])
        metric.update(preds[:20])
        metric = pickle.loads(pickle.dumps(metric))
        metric.update(
            padded([{k: p[k] for k in ("boxes", "scores", "labels")} for p in preds[20:30]])
            | {"image_id": torch.arange(20, 30)}
        )
        assert metric.evaluate().scalars() == expected
    assert evaluate(preds[:30], dataset, category_ids={0: 3, 1: 7, 2: 20}).scalars() == expected
    assert evaluate(results, with_ids(targets)).scalars() == evaluate(preds, targets).scalars()

    callback = MeanAveragePrecisionCallback(ground_truth=dataset, category_ids=[3, 7, 20])
    named = [{"image_id": pred.pop("image_id")} for pred in preds]
    trainer(callback).validate(replay(lambda p, t: p), loader(preds[:30], named), verbose=False)
    assert callback.evaluation.scalars() == expected

    with pytest.raises(InputError, match="needs the 'image_id'"):
        metric.update(preds)
    with pytest.raises(InputError, match="no image with the id or name 99"):
        metric.update(with_ids(preds[:1], [99]))
    with pytest.raises(InputError, match=r"class indices from 0.*category_ids"):
        evaluate(with_ids(preds), dataset)
    with pytest.raises(InputError, match="does not list"):
        evaluate(results, with_ids(targets[:5]))


def test_a_folder_of_names_beside_tensors(tmp_path):
    preds, targets = file_scene()
    stems = write_voc(tmp_path, targets)
    result = evaluate(with_ids(preds, stems), tmp_path, class_names=NAMES)
    assert result.scalars() == evaluate(preds, targets).scalars()
    assert evaluate([], coco_content(preds, targets)[0]).scalars()["map"] == 0
    with pytest.raises(InputError, match="have no numbers"):
        evaluate(with_ids(preds, stems), tmp_path)


def without(rows, *keys):
    return [{key: value for key, value in row.items() if key not in keys} for row in rows]


@pytest.mark.parametrize(
    "given, scored", [("segm", "bbox"), ("keypoints", "bbox"), ("bbox", "segm")]
)
def test_a_missing_shape_is_derived_as_loadres_derives_it(given, scored, capsys):
    sides = keypoint_scene(1) if given == "keypoints" else mask_scene(1, keep_boxes=True)
    dataset, results = as_coco(*sides)
    for image in dataset["images"]:
        image |= {"height": 130, "width": 150}
    results = without(results, "area", "segmentation" if given == "bbox" else "bbox")
    truth, found = objects(dataset, results)
    expected, _ = run(cocoeval.COCOeval, (truth, found), scored, capsys)
    assert expected.stats[0] > 0
    for form in (results, found):
        assert_alike(run(torchmap.COCOeval, (truth, form), scored, capsys)[0], expected)


def test_cocoeval_sees_edits_before_each_evaluation(capsys):
    truth, found = objects(*as_coco(*scene(1)))
    scorer = torchmap.COCOeval(truth, found, "bbox")
    for annotation in truth.dataset["annotations"][::2]:
        annotation["iscrowd"] = 1
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    assert_alike(scorer, run(cocoeval.COCOeval, (truth, found), "bbox", capsys)[0])


def test_cocoeval_says_when_its_first_number_is_held_to_100(capsys):
    boxes = [[20 * i, 0, 20 * i + 10, 10] for i in range(150)]
    sides = as_coco([pred(boxes, np.linspace(1, 0.5, 150).tolist())], [target(boxes)])
    with pytest.warns(TorchmapWarning, match="held to 100.*With 1000 it is 1.000"):
        scorer, _ = run(torchmap.COCOeval, sides, "bbox", capsys, maxDets=[100, 300, 1000])
    assert scorer.stats[0] == pytest.approx(67 / 101)


def test_one_evaluator_serves_every_epoch():
    preds, targets = scene(3)
    truth, _ = objects(*as_coco(preds, targets))
    evaluator, scorers = torchmap.CocoEvaluator(truth, ["bbox"]), []

    def epoch(shift):
        evaluator.update({i: p | {"boxes": p["boxes"] + shift} for i, p in enumerate(preds)})
        evaluator.synchronize_between_processes(), evaluator.accumulate(), evaluator.summarize()
        return evaluator.coco_eval["bbox"]

    for shift, clean in ((900, evaluator.cleanup), (0, evaluator.reset)):
        clean()
        scorers.append(epoch(shift))
    expected = evaluate(preds, targets).scalars()["map"]
    assert [scorer.stats[0] for scorer in scorers] == pytest.approx([0, expected])
    assert scorers[1].cocoGt is truth and evaluator.img_ids == list(range(12))
    with pytest.warns(TorchmapWarning, match=r"reset\(\)"):
        assert epoch(900).stats[0] < expected


@pytest.mark.filterwarnings("ignore:For .* targets, .area.")  # it gives boxes their masks' areas
def test_in_a_framework_that_imports_pycocotools(monkeypatch):
    sides = mask_scene(0, keep_boxes=True)
    monkeypatch.setattr("pycocotools.cocoeval.COCOeval", torchmap.COCOeval)
    metric = torchmetrics.detection.MeanAveragePrecision(
        iou_type=("bbox", "segm"), class_metrics=True
    )
    assert metric._coco_backend.cocoeval is torchmap.COCOeval
    ours = metric(*sides)
    monkeypatch.undo()
    theirs = torchmetrics.detection.MeanAveragePrecision(
        iou_type=("bbox", "segm"), class_metrics=True
    )
    torch.testing.assert_close(ours, theirs(*sides))


@pytest.mark.parametrize("params", [{"useCats": 0}, {"useCats": 0, "catIds": [0]}, {"catIds": [1]}])
def test_coco_evaluator_scores_the_chosen_categories_alone(params, capsys):
    preds, targets = scene(3, ties=False)
    dataset, results = as_coco(preds, targets)
    dataset["annotations"] = [row for row in dataset["annotations"] if row["category_id"] < 2]
    del dataset["categories"][2]
    sides = objects(dataset, results)
    evaluator = torchmap.CocoEvaluator(sides[0], ["bbox"])
    vars((scorer := evaluator.coco_eval["bbox"]).params).update(params)
    evaluator.update(dict(enumerate(preds))), evaluator.accumulate(), evaluator.summarize()
    assert_alike(scorer, run(cocoeval.COCOeval, sides, "bbox", capsys, **params)[0])
    assert scorer.evaluation.scalars()["map"] == pytest.approx(scorer.stats[0])


def test_edits_that_pycocotools_allows(capsys):
    """One class for all, which is not listed; and results on an image that is not."""
    preds, targets = scene(1)
    sides = objects(*as_coco(preds, targets))
    evaluator = torchmap.CocoEvaluator(sides[0], ["bbox"])
    for side in sides:
        for row in side.dataset["annotations"]:
            row["category_id"] = 50
    gone = sides[0].dataset["images"].pop()["id"]
    sides[0].dataset["annotations"] = [a for a in sides[0].anns.values() if a["image_id"] != gone]
    sides[0].createIndex()
    expected, _ = run(cocoeval.COCOeval, sides, "bbox", capsys, catIds=[50])
    assert_alike(run(torchmap.COCOeval, sides, "bbox", capsys, catIds=[50])[0], expected)
    evaluator.cleanup()
    evaluator.coco_eval["bbox"].params.catIds = [50]
    evaluator.update({i: p | {"labels": p["labels"] * 0 + 50} for i, p in enumerate(preds[:-1])})
    evaluator.accumulate(), evaluator.summarize()
    assert_alike(evaluator.coco_eval["bbox"], expected)


def test_a_replaced_step_is_refused():
    sides = objects(*as_coco(*scene(1)))
    with pytest.raises(InputError, match="Mine replaces computeIoU"):
        type("Mine", (torchmap.COCOeval,), {"computeIoU": print})(*sides, "bbox").evaluate()
    with pytest.raises(InputError, match="Mine replaces prepare"):
        type("Mine", (torchmap.CocoEvaluator,), {"prepare": print})(sides[0], ["bbox"]).update({})


def test_a_result_shares_no_memory_with_what_was_read(tmp_path):
    """Scores that are then calibrated in place must not reach the earlier result."""
    paths = tmp_path / "truth.json", tmp_path / "results.json"
    for path, content in zip(paths, as_coco(*scene(1))):
        path.write_text(json.dumps(content))
    truth, found = read_ground_truth(paths[0]), read_detections(paths[1])
    scorer = torchmap.COCOeval(truth, found, "bbox")
    scorer.evaluate()
    read = [array for side in (truth, found) for array in (side.boxes, *side.columns.values())]
    for inputs in (scorer.evaluation.inputs, evaluate(found, truth).inputs):
        for side in (inputs.detections, inputs.targets):
            for name, column in side.columns().items():
                assert not any(np.shares_memory(column, array) for array in read), name


@pytest.mark.parametrize("form", [float, np.float64, partial(torch.tensor, dtype=torch.float64)])
def test_scores_that_differ_only_beyond_float32(form, capsys):
    dataset, results = as_coco(*scene(2))
    steps = np.random.default_rng(2).integers(0, 5, len(results)).tolist()
    results = [row | {"score": 0.5 + 1e-11 * step} for row, step in zip(results, steps)]
    sides = objects(dataset, results)
    expected, _ = run(cocoeval.COCOeval, sides, "bbox", capsys)
    given = [row | {"score": form(row["score"])} for row in results]
    assert_alike(run(torchmap.COCOeval, (sides[0], given), "bbox", capsys)[0], expected)
