"""Open Images' rules, against a plain loop from the challenge's description, and hotcoco."""

import json

import hotcoco
import numpy as np
import pytest
import torch
from support.references import as_coco, average_precision, iou
from support.replay import loader, replay, trainer
from support.scenes import assert_same, fed, mask_scene, pred, scene, target, to_device

from torchmap import (
    InputError,
    MeanAveragePrecision,
    MeanAveragePrecisionCallback,
    analysis,
    box_iou,
    evaluate,
    load,
)
from torchmap.cli.arguments import main
from torchmap.io import read_ground_truth

PARENTS = {0: 2, 1: [2, 5], 2: 4}
ANCESTORS = {0: [2, 4], 1: [2, 4, 5], 2: [4]}
RULES = {"protocol": "openimages"}


def labelled_scene(seed, ties=True):
    preds, targets = scene(seed, images=12, classes=5, ties=ties)
    rng = np.random.default_rng(seed)
    for ours, image in zip(preds, targets):
        ours["labels"] = torch.where(torch.arange(len(ours["labels"])) % 4 > 0, ours["labels"], 2)
        image["iscrowd"] = torch.from_numpy(rng.random(len(image["labels"])) < 0.3)
        image["neg_category_ids"] = rng.integers(0, 6, 1).tolist()
        image["pos_category_ids"] = rng.integers(0, 6, rng.integers(2)).tolist()
    return preds, targets


def inside(box, group):
    sides = [max(0, min(box[i + 2], group[i + 2]) - max(box[i], group[i])) for i in (0, 1)]
    return sides[0] * sides[1] / max((box[2] - box[0]) * (box[3] - box[1]), 1e-300)


def outcomes_in(ours, theirs, label, ancestors, threshold):
    """`(score, hit)` for the detections that count in one image, and the number of targets."""

    def is_a(own, other):
        return own == other or other in ancestors.get(own, ())

    rows = zip(*(theirs[key].tolist() for key in ("boxes", "labels", "iscrowd")))
    rows = [row for row in rows if is_a(row[1], label)]
    stated = [box for box, own, _ in rows if own == label]
    rows = [row for row in rows if row[1] == label or row[0] not in stated]
    present = any(is_a(own, label) for own in theirs["pos_category_ids"])
    if not (rows or present or any(is_a(label, own) for own in theirs["neg_category_ids"])):
        return [], 0
    singles, groups = ([box for box, _, flag in rows if flag == kind] for kind in (False, True))
    detections = zip(*(ours[key].tolist() for key in ("boxes", "scores", "labels")))
    outcomes, found, found_groups = [], set(), set()
    for box, score, _ in sorted((d for d in detections if d[2] == label), key=lambda d: -d[1]):
        if box[0] == box[2] or box[1] == box[3]:
            continue
        overlaps, shares = [iou(box, s, 0) for s in singles], [inside(box, g) for g in groups]
        if max(overlaps, default=0) >= threshold and np.argmax(overlaps) not in found:
            found.add(np.argmax(overlaps))
            outcomes.append((score, True))
        elif max(shares, default=0) < threshold:
            outcomes.append((score, False))
        elif np.argmax(shares) not in found_groups:
            found_groups.add(np.argmax(shares))
            outcomes.append((score, True))
    return outcomes, len(rows)


def plain_map(preds, targets, ancestors, threshold=0.5):
    values = []
    for label in range(6):
        images = [outcomes_in(*pair, label, ancestors, threshold) for pair in zip(preds, targets)]
        ranked = sorted((o for outcomes, _ in images for o in outcomes), key=lambda o: -o[0])
        if total := sum(count for _, count in images):
            values.append(average_precision([hit for _, hit in ranked], total, "continuous"))
    return np.mean(values)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("hierarchy", [False, True])
def test_equals_a_plain_loop(seed, hierarchy, device):
    preds, targets = labelled_scene(seed)
    options = RULES | {"class_hierarchy": PARENTS if hierarchy else None}
    metric = MeanAveragePrecision(iou_thresholds=[0.3, 0.5, 0.8], **options)
    for start in (0, 6):
        metric.update(*(to_device(side[start : start + 6], device) for side in (preds, targets)))
    expected = [
        plain_map(preds, targets, ANCESTORS if hierarchy else {}, t) for t in (0.3, 0.5, 0.8)
    ]
    scalars = metric.evaluate().scalars()
    assert scalars["map_50"] == pytest.approx(expected[1], abs=1e-12)
    assert scalars["map"] == pytest.approx(np.mean(expected), abs=1e-12)


@pytest.mark.filterwarnings("ignore:hotcoco")
@pytest.mark.parametrize("seed", range(4))
def test_equals_hotcoco_where_their_rules_agree(seed):
    """It has no verified labels, and lets a detection move on to its second closest target."""
    preds, targets = labelled_scene(seed, ties=False)
    for image in targets:
        apart = ~box_iou(image["boxes"], image["boxes"]).tril(-1).any(1) | image["iscrowd"]
        image |= {key: value[apart] for key, value in image.items() if torch.is_tensor(value)}
        image["neg_category_ids"] = list(range(6))
    dataset, results = as_coco(preds, targets)
    results = [row for row in results if row["area"]]  # it keeps those that the challenge drops
    dataset["categories"] = [{"id": label, "name": str(label)} for label in range(6)]
    for row in dataset["annotations"]:
        row["is_group_of"], row["iscrowd"] = bool(row["iscrowd"]), 0
    truth, tree = hotcoco.COCO(dataset), hotcoco.Hierarchy.from_parent_map({0: 2, 2: 4})
    theirs = hotcoco.COCOeval(truth, truth.loadRes(results), "bbox", oid_style=True, hierarchy=tree)
    theirs.run()
    ours = evaluate(preds, targets, class_hierarchy={0: 2, 2: 4}, **RULES)
    assert ours.scalars()["map"] == pytest.approx(theirs.stats[0], abs=1e-12)


def test_a_group_is_one_target_found_by_its_best_detection():
    boxes = [[200, 200, 210, 210], [0, 0, 10, 10], [20, 20, 30, 30], [300, 300, 310, 310]]
    preds = [pred(boxes, [0.9, 0.8, 0.7, 0.6], [0] * 4)]
    truth = target([[0, 0, 100, 100], [300, 300, 310, 310]], [0, 0])
    result = evaluate(preds, [truth | {"iscrowd": [1, 0], "neg_category_ids": []}], **RULES)
    point = analysis.operating_point(result, 0)
    assert (point.tp, point.fp, point.fn) == (2, 1, 0)
    assert result.scalars()["map"] == pytest.approx(2 / 3)


def test_a_detection_without_an_area_is_dropped():
    preds = [pred([[5, 5, 5, 40], [0, 0, 9, 9]], [0.9, 0.8])]
    truth = target([[0, 0, 9, 9]]) | {"neg_category_ids": []}
    assert evaluate(preds, [truth], **RULES).scalars()["map"] == 1


def test_ground_truth_that_was_expanded_before_is_not_doubled():
    box = [0, 0, 10, 10]
    preds = [pred([box] * 2, [0.9, 0.8], [0, 1])]
    options = {"class_hierarchy": {"cat": "animal"}, "class_names": ["cat", "animal"]}
    for labels in ([0], [0, 1]):
        table = evaluate(preds, [target([box] * len(labels), labels)], **options).per_class()
        assert (list(table["targets"]), list(table["ap"])) == ([1, 1], [1, 1])


def test_masks_go_up_the_hierarchy_too():
    preds, targets = mask_scene(0)
    for image in preds:
        image["labels"] = torch.full_like(image["labels"], 9)
    ours = evaluate(preds, targets, iou_type="segm", class_hierarchy=dict.fromkeys(range(9), 9))
    renamed = [image | {"labels": torch.full_like(image["labels"], 9)} for image in targets]
    expected = evaluate(preds, renamed, iou_type="segm").scalars()["map"]
    assert expected > 0 and ours.per_class()["ap"][-1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("hierarchy", "message"),
    [
        ({0: 1, 1: 0}, "its own ancestor"),
        ({0: 1.5}, "maps each class"),
        ({"a": "b"}, "class names"),
    ],
)
def test_a_bad_hierarchy_is_named(hierarchy, message):
    with pytest.raises(InputError, match=message):
        evaluate(*scene(0), class_hierarchy=hierarchy)


def test_the_callback_with_positive_labels_only_where_there_are_some():
    preds, targets = labelled_scene(3)
    given = [{k: v for k, v in t.items() if k != "pos_category_ids" or v} for t in targets]
    callback = MeanAveragePrecisionCallback(class_hierarchy=PARENTS, **RULES)
    (logged,) = trainer(callback).validate(replay(), loader(preds, given), verbose=False)
    assert logged["val_map"] == pytest.approx(plain_map(preds, targets, ANCESTORS))


def test_the_verified_labels_are_required():
    with pytest.raises(InputError, match="neg_category_ids"):
        evaluate(*scene(0), **RULES)


def test_state_and_saved_runs_keep_the_labels_and_analyses_agree(tmp_path):
    preds, targets = labelled_scene(1)
    options = RULES | {"class_hierarchy": PARENTS}
    metric, restored = fed(preds, targets, **options), MeanAveragePrecision(**options)
    metric.persistent(True)
    restored.load_state_dict(metric.state_dict())
    assert_same(restored.evaluate(), result := metric.evaluate())
    result.save(tmp_path / "run.npz")
    assert_same(load(tmp_path / "run.npz"), result)
    point, matrix = analysis.operating_point(result, 0), analysis.confusion_matrix(result, 0).matrix
    assert matrix.diagonal()[:-1].sum() == point.tp
    assert sum(analysis.error_breakdown(result)["count"][:5]) == point.fp
    assert analysis.reconcile(result, "voc")["map"][0] == result.scalars()["map"]
    result.report(tmp_path / "report.html")


def test_the_challenges_files(tmp_path, capsys):
    preds, targets = labelled_scene(2)
    boxes = ["ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsGroupOf"]
    labels, submission = ["ImageID,Source,LabelName,Confidence"], ["ImageId,PredictionString"]
    for index, (ours, theirs) in enumerate(zip(preds, targets)):
        name = f"{index:04}ab"
        columns = (theirs["boxes"] / 1024).tolist(), theirs["labels"], theirs["iscrowd"].int()
        for (x1, y1, x2, y2), label, group in zip(*columns):
            boxes.append(f"{name},xclick,/m/0{label},1,{x1},{x2},{y1},{y2},0,{group}")
        for present, key in enumerate(("neg_category_ids", "pos_category_ids")):
            labels += [f"{name},verification,/m/0{label},{present}" for label in theirs[key]]
        rows = zip(ours["labels"], ours["scores"].tolist(), (ours["boxes"] / 1024).tolist())
        submission.append(
            f"{name}," + " ".join(f"/m/0{c} {s} " + " ".join(map(str, b)) for c, s, b in rows)
        )

    def node(label, *children):
        return {"LabelName": f"/m/0{label}", "Subcategory": children}

    tree = node("bl9f", node(4, node(2, node(0), node(1))), node(5, node(1)), node(3))
    (tmp_path / "tree.json").write_text(json.dumps(tree))
    flags = ["--protocol", "openimages", "--hierarchy", str(tmp_path / "tree.json"), "--json", "-"]
    for flag, lines in {"--gt": boxes, "--det": submission, "--verified": labels}.items():
        (path := tmp_path / f"{flag[2:]}.csv").write_text("\n".join(lines))
        flags += [flag, str(path)]
    assert main(flags) == 0
    assert json.loads(capsys.readouterr().out)["map"] == pytest.approx(
        plain_map(preds, targets, ANCESTORS)
    )
    assert main(flags[:-2]) != 0
    assert "--verified" in capsys.readouterr().err
    with pytest.raises(InputError, match="line 2: a verified label"):
        path.write_text("ImageID,LabelName,Confidence\n0000ab,/m/01,0.7")
        read_ground_truth(tmp_path / "gt.csv", verified=path)
    with pytest.raises(InputError, match="line 3: the label is missing"):
        path.write_text("ImageID,LabelName,Confidence\n0000ab,/m/01,1\nTotal,,1")
        read_ground_truth(tmp_path / "gt.csv", verified=path)
