"""Every format, shape and protocol gives identical arrays through every entry point."""

import pickle
import random

import numpy as np
import pytest
import torch
from PIL import Image
from support import layouts
from support.folders import NAMES, SIZE, file_scene, write_json, write_text
from support.references import as_coco
from support.replay import loader, replay, trainer
from support.scenes import keypoint_scene, mask_scene, pred, scene, target, with_ids
from torchvision.ops import box_convert

from torchmap import (
    COCOeval,
    CocoEvaluator,
    InputError,
    MeanAveragePrecision,
    MeanAveragePrecisionCallback,
    TorchmapWarning,
    evaluate,
    load,
)
from torchmap.cli.arguments import main
from torchmap.io import read_detections, read_ground_truth

PREDS, TARGETS = file_scene(1)
STEMS = [f"img{number:02}" for number in range(len(PREDS))]


def arrays(result):
    """With the classes in the order of their names, which every entry point has."""
    order = np.argsort([name.casefold().replace("_", " ") for name in result.class_names])
    return [np.asarray(a)[..., order, :, :] for a in (result.precision, result.recall)]


def through_tensors(preds, truth, **options):
    """`preds` name their images."""
    metric = MeanAveragePrecision(ground_truth=truth, **options)
    metric.update(preds[:5])
    metric = pickle.loads(pickle.dumps(metric))
    for image in preds[5:]:
        metric([image])
    callback = MeanAveragePrecisionCallback(ground_truth=truth, **options)
    trainer(callback).validate(replay(lambda p, t: p), loader(preds, preds), verbose=False)
    alone = evaluate(preds, truth, **options)
    return {"metric": metric.evaluate(), "callback": callback.evaluation, "evaluate": alone}


def through_the_stand_ins(preds, found, truth, iou_type, capsys):
    scorer, evaluator = COCOeval(truth, found, iou_type), CocoEvaluator(truth, [iou_type])
    scorer.evaluate()
    evaluator.update({image["image_id"]: image for image in preds})
    evaluator.accumulate()
    return {
        "COCOeval": scorer.evaluation,
        "CocoEvaluator": evaluator.coco_eval[iou_type].evaluation,
    }


def through_the_command(found, truth, *flags):
    run = truth.with_name("run.npz")
    assert main(["-g", str(truth), "-d", str(found), "--save", str(run), *flags]) == 0
    return {"command": load(run)}


def assert_all_equal(results, expected):
    assert max(expected.scalars().values()) > 0
    for way, result in results.items():
        for ours, theirs in zip(arrays(result), arrays(expected)):
            np.testing.assert_array_equal(ours, theirs, way)


@pytest.mark.parametrize("protocol", ["coco", "voc", "voc07", "ultralytics"])
@pytest.mark.parametrize("write_truth", layouts.GROUND_TRUTH)
def test_every_format(write_truth, protocol, tmp_path):
    path, arguments = write_truth(tmp_path / "gt", TARGETS, random.Random(protocol))
    truth, found = read_ground_truth(path, **arguments), write_text(tmp_path / "dt", PREDS)
    options = {"protocol": protocol, "class_names": NAMES}
    expected = evaluate(PREDS, with_ids(TARGETS, STEMS), **options)
    results = through_tensors(with_ids(PREDS, STEMS), truth, **options)
    results["files"] = evaluate(found, truth, protocol=protocol)
    results["a file beside tensors"] = evaluate(found, with_ids(TARGETS, STEMS), **options)
    results["a run"] = evaluate(expected, truth)
    results["a run beside tensors"] = evaluate(
        results["files"], with_ids(TARGETS, STEMS), **options
    )
    if not arguments:
        results |= through_the_command(found, path, "--protocol", protocol)
    assert_all_equal(results, expected)


LISTS = {"neg_category_ids": [0], "not_exhaustive_category_ids": [1]}
SHAPES = {
    "bbox": scene(2),
    "segm": mask_scene(1),
    "boundary": mask_scene(1),
    "keypoints": keypoint_scene(1, boxes=False),
}


@pytest.mark.filterwarnings("ignore:.*is an LVIS file")
@pytest.mark.parametrize(
    "protocol", ["coco", "voc", "lvis", "lvis-fixed", "ultralytics", "openimages"]
)
@pytest.mark.parametrize("iou_type", SHAPES)
def test_every_shape_and_protocol(iou_type, protocol, tmp_path, capsys):
    preds, targets = SHAPES[iou_type]
    preds, targets = with_ids(preds), with_ids([t | LISTS for t in targets])
    dataset, rows = as_coco(preds, targets)
    truth, found = write_json(tmp_path / "gt.json", dataset), write_json(tmp_path / "dt.json", rows)
    options = {"iou_type": iou_type, "protocol": protocol}
    expected = evaluate(preds, targets, **options)
    results = through_tensors(preds, truth, **options)
    results |= through_the_command(found, truth, "--protocol", protocol, "--iou-type", iou_type)
    results["objects"] = evaluate(rows, dataset, **options)
    results["a file beside tensors"] = evaluate(found, targets, **options)
    if iou_type in ("bbox", "keypoints"):
        results["a run"] = evaluate(expected, truth)
    if protocol == "coco":
        results |= through_the_stand_ins(preds, found, truth, iou_type, capsys)
    assert_all_equal(results, expected)


def test_rotated_boxes(tmp_path, capsys):
    def turned(image):
        x1, y1, x2, y2 = image["boxes"].T
        corners = torch.stack([x1 + 4, y1, x2 + 8, y1 + 4, x2 + 4, y2 + 8, x1, y2 + 4], 1)
        return image | {"boxes": corners.view(-1, 4, 2)}

    preds, targets = ([*map(turned, with_ids(side, STEMS))] for side in (PREDS, TARGETS))
    preds[3] = pred([], []) | {"image_id": STEMS[3]}  # an empty batch does not show its form
    for name, side in (("gt", targets), ("dt", preds)):
        (tmp_path / name).mkdir()
        for stem, image in zip(STEMS, side):
            rows = zip(image["labels"].tolist(), image["boxes"].flatten(1).tolist())
            lines = [layouts.words(label, *(v / SIZE for v in box)) for label, box in rows]
            scores = image["scores"].tolist() if "scores" in image else [""] * len(lines)
            (tmp_path / name / f"{stem}.txt").write_text(
                "\n".join(map(layouts.words, lines, scores))
            )
    truth = read_ground_truth(tmp_path / "gt", image_size=(SIZE, SIZE))
    expected, results = evaluate(preds, targets), through_tensors(preds, truth)
    results |= through_the_stand_ins(preds, tmp_path / "dt", truth, "bbox", capsys)
    results |= through_the_command(tmp_path / "dt", tmp_path / "gt", "--image-size", "512x512")
    results["a run"] = evaluate(expected, truth)
    assert_all_equal(results, expected)

    with pytest.warns(TorchmapWarning, match="upright bounds"):
        results = through_tensors(with_ids(PREDS, STEMS), truth)
        expected = evaluate(write_text(tmp_path / "upright", PREDS, names=None), truth)
    assert_all_equal(results, expected)


def test_the_skeleton_of_a_data_yaml(tmp_path, capsys):
    for folder in ("images/val", "labels/val", "found"):
        (tmp_path / folder).mkdir(parents=True)
    settings = {"val": "images/val", "names": ["p"], "kpt_shape": [3, 3]}
    data = write_json(tmp_path / "data.yaml", settings | {"kpt_oks_sigmas": [0.02, 0.03, 0.04]})
    rng, preds, targets = np.random.default_rng(0), [], []
    for i in range(12):
        Image.new("L", (256, 256)).save(tmp_path / f"images/val/{i}.png")
        true = rng.integers(80, 170, (3, 2))
        found, score = true + rng.integers(-4, 5, (3, 2)), i / 16
        for folder, points, end in (("labels/val", true, ""), ("found", found, score)):
            numbers = np.c_[points / 256, [2] * 3].ravel()
            line = layouts.words(0, *[0.5] * 4, *numbers, end)
            (tmp_path / folder / f"{i}.txt").write_text(line)
        image = {"image_id": str(i), "labels": [0], "boxes": [[64, 64, 192, 192]]}
        preds.append(image | {"keypoints": found[None], "scores": [score]})
        targets.append(image | {"keypoints": true[None]})
    expected = evaluate(preds, targets, iou_type="keypoints", keypoint_sigmas=[0.02, 0.03, 0.04])
    results = through_tensors(preds, data, iou_type="keypoints")
    results |= through_the_command(tmp_path / "found", data, "--iou-type", "keypoints")
    scorer = COCOeval(data, read_detections(tmp_path / "found"), "keypoints")
    scorer.evaluate()
    assert_all_equal(results | {"COCOeval": scorer.evaluation}, expected)


def test_box_format_holds_for_paths(tmp_path):
    truth, found = (
        write_text(tmp_path / n, s, "xywh") for n, s in (("gt", TARGETS), ("dt", PREDS))
    )
    sized = [
        p | {"boxes": torch.cat([p["boxes"][:, :2], p["boxes"][:, 2:] - p["boxes"][:, :2]], 1)}
        for p in PREDS
    ]
    options = {"box_format": "xywh", "class_names": NAMES}
    results = through_tensors(with_ids(sized, STEMS), truth, **options)
    results["files"] = evaluate(found, truth, **options)
    assert_all_equal(results, evaluate(PREDS, TARGETS, class_names=NAMES))


def farm():
    """The model is right on all images but the first, whose sheep it takes for horses."""
    boxes = [[30 * n, 0, 30 * n + 25, 25] for n in range(12)]
    targets = with_ids([target(boxes, [2 - n % 2] * 12) for n in range(20)])
    preds = [t | {"scores": torch.linspace(0.5, 0.9, 12)} for t in targets]
    preds[0] = preds[0] | {"labels": preds[1]["labels"]}
    return preds, targets, *as_coco(preds, targets)


def test_a_part_of_the_data_decides_nothing():
    preds, _, dataset, rows = farm()
    assert MeanAveragePrecision(ground_truth=dataset)(preds[:1])["map"] == 0
    scorer = COCOeval(dataset, rows, "bbox")
    scorer.params.imgIds = [0]
    scorer.evaluate()
    assert scorer.evaluation.scalars()["map"] == 0


def test_labels_that_are_no_categories_are_refused_everywhere():
    _, targets, dataset, _ = farm()
    preds = [
        t | {"scores": torch.linspace(0.5, 0.9, 12), "labels": t["labels"] - 1} for t in targets
    ]
    rows, metric = as_coco(preds, targets)[1], MeanAveragePrecision(ground_truth=dataset)
    metric.update(preds)
    evaluator = CocoEvaluator(dataset, ["bbox"])
    evaluator.update(dict(enumerate(preds)))
    ways = metric.compute, metric.clone().compute, COCOeval(dataset, rows, "bbox").evaluate
    for way in (*ways, evaluator.accumulate, lambda: evaluate(rows, dataset)):
        with pytest.raises(InputError, match=r"class indices from 0.*no class 0"):
            way()


def test_a_run_against_mended_labels(tmp_path):
    preds, _, dataset, _ = farm()
    evaluate(preds[:10], dataset).save(tmp_path / "run.npz")
    for row in dataset["annotations"][:12]:
        row["category_id"] = 1
    mended = evaluate(load(tmp_path / "run.npz"), dataset)
    assert mended.scalars()["map"] == 1 and mended.image_ids == list(range(10))
    with pytest.raises(InputError, match="no image ids"):
        evaluate(evaluate(*scene(0)), dataset)
    masks = evaluate(*map(with_ids, SHAPES["segm"]), iou_type="segm")
    with pytest.raises(InputError, match="keeps no masks"):
        evaluate(masks, as_coco(*SHAPES["segm"])[0])


def test_a_run_keeps_its_classes_whatever_the_new_file_calls_or_numbers_them():
    preds, targets = map(with_ids, scene(2))
    dataset, expected = as_coco(preds, targets)[0], evaluate(preds, targets).scalars()
    run, plain = evaluate(preds, dataset), evaluate(preds, targets)
    dataset["categories"][0]["name"] = "renamed"
    assert evaluate(run, dataset).scalars() == expected
    for rows, key in ((dataset["annotations"], "category_id"), (dataset["categories"], "id")):
        for row in rows:
            row[key] += 7
    assert evaluate(plain, dataset, category_ids=[7, 8, 9]).scalars() == expected
    with pytest.warns(TorchmapWarning, match="lacks 1 of the detected classes.*class 0"):
        assert evaluate(run, dataset).per_class()["ap"][0] == 0
    dataset["categories"][0]["name"] = "class 0"
    assert evaluate(run, dataset).scalars() == expected


@pytest.mark.parametrize("scale", [1, 1 / 256])
@pytest.mark.parametrize("box_format", ["xyxy", "cxcywh"])
def test_a_run_against_its_own_tensors(box_format, scale):
    preds, targets = (
        [
            image | {"boxes": box_convert(image["boxes"], "xyxy", box_format) * scale}
            for image in side
        ]
        for side in scene(2)
    )
    names = {"class_names": ["a", "b", "c"], "class_hierarchy": {"a": "b"}}
    run = evaluate(preds, targets, box_format=box_format, **names)
    assert evaluate(run, targets).scalars() == run.scalars()


@pytest.mark.filterwarnings("ignore:The predicted labels seem")
def test_a_weak_head_with_an_unused_class_is_scored():
    """DETR's head has a logit for each id from 0, and at first may prefer one that is none."""
    boxes = [[30 * n, 0, 30 * n + 25, 25] for n in range(12)]
    preds = with_ids([pred(boxes * 2, [0.6] * 12 + [0.5] * 12, [0] * 12 + [1] * 12)])
    dataset = as_coco([], with_ids([target(boxes, [1] * 12)]))[0]
    assert evaluate(preds, dataset).scalars()["map"] == 1
