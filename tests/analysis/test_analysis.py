import csv

import numpy as np
import pandas
import pytest
import tidecv
import torch
from support.references import as_coco, iou, pycocotools
from support.scenes import assert_same, fed, pred, scene, target, with_ids

from torchmap import InputError, analysis, evaluate, plots


def without_crowds(seed, **sizes):
    """In general position, where every tool's way of breaking ties is the same."""
    preds, targets = scene(seed, ties=False, **sizes)
    generator = torch.Generator().manual_seed(seed)
    for image in preds + targets:
        image["boxes"] += torch.rand(image["boxes"].shape, generator=generator) + torch.tensor(
            [0, 0, 1, 1]
        )
        image.pop("iscrowd", None)
    return preds, targets


def test_worked_counts():
    found = pred([[0, 0, 10, 8], [0, 0, 10, 6], [50, 50, 60, 60]], [0.9, 0.8, 0.7])
    result = evaluate([found], [target([[0, 0, 10, 10], [20, 20, 30, 30]])])
    point = analysis.operating_point(result, 0.7)
    assert (point.tp, point.fp, point.fn, point.precision, point.recall) == (1, 2, 1, 1 / 3, 1 / 2)
    assert analysis.ranked_detections(result)["outcome"].tolist() == ["TP", "FP", "FP"]
    best = analysis.best_f1(result)
    assert (best.confidence, best.f1) == (pytest.approx(0.9), 2 / 3)


@pytest.mark.parametrize("threshold", [0.5, 0.75, 0.33])
@pytest.mark.parametrize("confidence", [None, 0.45])
def test_counts_against_pycocotools(threshold, confidence, device):
    preds, targets = scene(1)
    counts = np.zeros((3, 3), int)
    for cell in filter(
        None, pycocotools(preds, targets, iouThrs=[threshold], areaRng=[[0, 1e10]]).evalImgs
    ):
        counted = (np.array(cell["dtScores"]) >= (confidence or 0)) & ~cell["dtIgnore"][0].astype(
            bool
        )
        tp = (counted & (cell["dtMatches"][0] > 0)).sum()
        counts[cell["category_id"]] += tp, counted.sum() - tp, (cell["gtIgnore"] == 0).sum() - tp
    result = fed(preds, targets, device=device).evaluate()
    table = analysis.operating_point(result, confidence, threshold).per_class
    assert np.column_stack([table[key] for key in ("tp", "fp", "fn")]).tolist() == counts.tolist()
    worst = analysis.worst_images(result, None, confidence or 0, threshold)
    assert [worst[key].sum() for key in ("tp", "fp", "fn")] == counts.sum(0).tolist()
    assert (np.diff(worst["errors"]) <= 0).all()

    matrix = analysis.confusion_matrix(result, confidence, threshold).matrix
    assert matrix.diagonal().tolist() == [*counts[:, 0], 0]
    assert matrix.sum(0)[:-1].tolist() == (counts[:, 0] + counts[:, 1]).tolist()
    assert matrix.sum(1)[:-1].tolist() == (counts[:, 0] + counts[:, 2]).tolist()


@pytest.mark.parametrize("label", [None, 1, "c"])
def test_curves_agree_with_operating_points_and_ap(label):
    result = evaluate(*scene(2), class_names=list("abc"))
    curve = analysis.pr_curve(result, label)
    for row in curve.records():
        point = analysis.operating_point(result, row["confidence"])
        expected = (
            vars(point) if label is None else point.per_class.records()[2 if label == "c" else 1]
        )
        assert all(
            row[key] == expected[key] for key in ("tp", "fp", "fn", "precision", "recall", "f1")
        )
    assert analysis.best_f1(result, label).f1 == curve["f1"].max()
    ranked = analysis.ranked_detections(result).where(
        analysis.ranked_detections(result)["label"] == 1
    )
    envelope = [
        np.nanmax(ranked["precision"][ranked["recall"] >= r], initial=0)
        for r in np.linspace(0, 1, 101)
    ]
    assert np.mean(envelope) == pytest.approx(result.per_class()["ap_50"][1])


@pytest.mark.parametrize("seed", range(4))
def test_confusion_against_plain_loops(seed):
    preds, targets = without_crowds(seed)
    expected = np.zeros((4, 4), int)
    for found, truth in zip(preds, targets):
        free = list(zip(truth["boxes"].tolist(), truth["labels"].tolist()))
        left = [
            (found["boxes"][i].tolist(), int(found["labels"][i]))
            for i in found["scores"].argsort(descending=True)
        ]
        for same_class in (True, False):
            for box, label in list(left):
                options = [
                    t for t in free if (t[1] == label) == same_class and iou(box, t[0]) >= 0.5
                ]
                if best := max(options, key=lambda t: iou(box, t[0]), default=None):
                    expected[best[1], label] += 1
                    free.remove(best)
                    left.remove((box, label))
        for cell in [*((3, label) for _, label in left), *((label, 3) for _, label in free)]:
            expected[cell] += 1
    confusion = analysis.confusion_matrix(evaluate(preds, targets))
    assert confusion.matrix.tolist() == expected.tolist()
    assert confusion.table()["count"].sum() == expected.sum()


@pytest.mark.parametrize("threshold", [0.5, 0.75])
@pytest.mark.parametrize("seed", range(5))
def test_error_breakdown_against_tidecv(seed, threshold, device):
    preds, targets = without_crowds(seed, images=25)
    dataset, results = as_coco(preds, targets)
    truth, found = tidecv.Data("truth"), tidecv.Data("found")
    for row in dataset["annotations"]:
        truth.add_ground_truth(row["image_id"], row["category_id"], row["bbox"])
    for row in results:
        truth.add_image(row["image_id"], "") if row["image_id"] not in truth.images else None
        found.add_detection(row["image_id"], row["category_id"], row["score"], row["bbox"])
    run = tidecv.TIDE().evaluate(truth, found, pos_threshold=threshold, mode=tidecv.TIDE.BOX)
    gains = [*run.fix_main_errors().values(), *run.fix_special_errors().values()]

    grid = [
        step / 100 for step in range(101)
    ]  # tidecv's recalls differ from COCO's in the last bit
    table = analysis.error_breakdown(
        fed(preds, targets, device=device, rec_thresholds=grid).evaluate(), threshold
    )
    assert table["count"][:6].tolist() == list(run.count_errors().values())
    np.testing.assert_allclose(100 * table["ap_gain"], gains, rtol=0, atol=1e-9)


def test_subset(device):
    preds, targets = scene(4)
    result = fed(preds, with_ids(targets, range(100, 112)), device=device).evaluate()
    part, expected = (
        analysis.subset(result, range(110, 99, -2)),
        fed(preds[::2], targets[::2], device=device).evaluate(),
    )
    assert_same(part, expected)
    assert str(analysis.error_breakdown(part)) == str(analysis.error_breakdown(expected))
    with pytest.raises(InputError, match="No image has the id 3"):
        analysis.subset(result, [3])


def test_tables_go_to_pandas_and_csv(tmp_path):
    result = evaluate(*scene(0), class_names=["=1+1", 'a,"b"', "007"])
    for table in (
        result.per_class(),
        analysis.ranked_detections(result),
        analysis.worst_images(result),
    ):
        assert list(pandas.DataFrame(table)) == list(table)
    result.per_class().to_csv(tmp_path / "classes.csv")
    with (tmp_path / "classes.csv").open(newline="") as file:
        assert [row["name"] for row in csv.DictReader(file)] == ["'=1+1", 'a,"b"', "007"]


EMPTY = [pred([], [])], [target([])]


@pytest.mark.parametrize(
    "inputs", [scene(0), scene(0, classes=1), scene(0, 60, classes=90), EMPTY], ids=range(4)
)
@pytest.mark.filterwarnings("ignore:class_names names")
def test_figures_draw(inputs, tmp_path):
    result = evaluate(*inputs, class_names=[r"$\bad$", "_hidden"])
    figures = plots.all_figures(result)
    for figure in figures.values():
        figure.savefig(tmp_path / "figure.png", dpi=30)
    bars = [bar.get_width() for bar in figures["ap_by_class"].axes[0].patches]
    assert (
        bars[:15]
        == sorted(result.per_class()["ap"][result.per_class()["targets"] > 0], reverse=True)[:15]
    )


@pytest.mark.parametrize("most", [1, 2, 9])
def test_a_condensed_confusion_matrix_loses_no_count(most):
    box = [[0, 0, 9, 9]]
    result = evaluate([pred(box, [1], [label]) for label in (0, 1, 1, 2)], [target(box)] * 4)
    names, counts = analysis.confusion_matrix(result).condensed(most)
    expected = {1: {"all others": 3}, 2: {"1": 2, "all others": 1}, 9: {"1": 2, "2": 1}}[most]
    assert dict(zip(names, counts[0])) == {"0": 1, "background": 0} | expected
