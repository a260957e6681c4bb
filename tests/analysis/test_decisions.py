"""Each analysis that leads to a decision, against a direct recomputation."""

import numpy as np
import pytest
import torch
from support.folders import coco_content, file_scene
from support.replay import loader, replay, trainer
from support.scenes import (
    assert_same,
    fed,
    keypoint_scene,
    mask_scene,
    scene,
)

from torchmap import InputError, MeanAveragePrecisionCallback, analysis, evaluate, load, plots
from torchmap.engine import nms


@pytest.mark.parametrize("most_pairs", [10, 10**6])
def test_the_nms_sweep_equals_separate_runs(most_pairs, device, monkeypatch):
    monkeypatch.setattr(nms, "MAX_EDGES", most_pairs)
    sides, thresholds = scene(1, detections=80), [0.7, 0, 0.5, 1]
    for row in analysis.nms_sweep(fed(*sides, device=device).evaluate(), thresholds).records():
        expected = evaluate(*sides, nms_iou_threshold=row["nms_iou_threshold"]).scalars()
        assert {key: row[key] for key in expected} == expected


@pytest.mark.parametrize("goal", [{"precision": 0.4}, {"recall": 0.3}, {"miss_cost": 3}], ids=str)
def test_confidence_for_against_trying_every_score(goal):
    result = evaluate(*scene(3, images=30))
    table = analysis.confidence_for(result, **goal)
    cuts = [np.inf, *(np.arange(9, 0, -1) / 10)]
    points = [analysis.operating_point(result, cut).per_class.records() for cut in cuts]
    for label, reached in enumerate(analysis.operating_point(result, table).per_class.records()):
        own = [rows[label] for rows in points]
        if "precision" in goal:
            best = max(
                (row for row in own if row["precision"] >= 0.4),
                key=lambda r: r["tp"],
                default=own[0],
            )
        elif "recall" in goal:
            best = next((row for row in own if row["recall"] >= 0.3), own[0])
        else:
            best = min(own, key=lambda row: 3 * row["fn"] + row["fp"])
        assert (reached["tp"], reached["fp"]) == (best["tp"], best["fp"])
        assert table["recall"][label] == best["recall"]


def test_calibration_against_a_loop():
    result = evaluate(*scene(2, images=30, ties=False))
    rows = [r for r in analysis.ranked_detections(result).records() if r["outcome"] != "ignored"]
    bins = [[row for row in rows if int(row["score"] * 5) == n] for n in range(5)]
    gaps = [abs(np.mean([r["score"] - (r["outcome"] == "TP") for r in own])) for own in bins]
    found = analysis.calibration(result, 5)
    assert found.table["detections"].tolist() == list(map(len, bins))
    assert found.largest_error == pytest.approx(max(gaps))
    assert found.expected_error == pytest.approx(np.average(gaps, weights=list(map(len, bins))))
    assert len(plots.calibration(result).lines) == 2


def test_slices_compare_fairly():
    preds, targets = scene(1, images=600, classes=30, ties=False)
    preds[:60] = [p | {"boxes": p["boxes"] + 6} for p in preds[:60]]
    groups = {"blurred": range(60), "rest": range(60, 600)}
    groups |= {f"few {n}": range(100 + 20 * n, 120 + 20 * n) for n in range(8)}
    rows = analysis.slices(evaluate(preds, targets), groups, 40).records()
    assert rows[0]["map"] == evaluate(preds[:60], targets[:60]).scalars()["map"]
    assert rows[0]["gap_high"] < 0
    few = rows[2:]
    assert np.mean([row["map"] for row in few]) > rows[1]["map"] + 0.05  # only because they are few
    assert sum(row["gap_low"] < 0 < row["gap_high"] for row in few) >= 7


def test_slices_by_a_field_of_a_saved_run(tmp_path):
    dataset, results = coco_content(*file_scene())
    for image in dataset["images"]:
        image["weather"] = ["rain", "sun"][image["id"] % 2]
    result = evaluate(results, dataset)
    result.save(tmp_path / "run.npz")
    by_hand = analysis.slices(result, {"rain": range(0, 12, 2), "sun": range(1, 12, 2)}, 5)
    assert str(analysis.slices(load(tmp_path / "run.npz"), "weather", 5)) == str(by_hand)


@pytest.mark.parametrize(
    "sides, options",
    [
        (scene(0), {"nms_iou_threshold": 0.6, "average": "micro", "class_names": ["a", "b", "c"]}),
        (mask_scene(0, keep_boxes=True), {"iou_type": ("bbox", "segm"), "protocol": "voc07"}),
        (keypoint_scene(0), {"iou_type": "keypoints"}),
    ],
)
def test_a_saved_evaluation_is_the_same(sides, options, tmp_path, device):
    result = fed(*sides, device=device, **options).evaluate()
    result.save(tmp_path / "run")
    again, kind = (
        load(tmp_path / "run"),
        MeanAveragePrecisionCallback(**options).options.iou_types[-1],
    )
    assert str(again) == str(result) and again.scalars() == result.scalars()
    assert str(analysis.error_breakdown(again[kind])) == str(analysis.error_breakdown(result[kind]))
    (tmp_path / "run").write_bytes((tmp_path / "run").read_bytes()[:-300])
    with pytest.raises(InputError, match=r"saved evaluation .* damaged"):
        load(tmp_path / "run")


def test_the_callback_saves_its_best_and_classes_are_compared(tmp_path):
    def step(preds, targets):
        shift = torch.tensor([8.0, 0, 4])[module.current_epoch]
        return [p | {"boxes": p["boxes"] + shift} for p in preds], targets

    module, callback = replay(step), MeanAveragePrecisionCallback(save_best=tmp_path / "best.npz")
    trainer(callback, max_epochs=3).fit(module, loader(*scene(0)), loader(*scene(0)))
    best = load(tmp_path / "best.npz")
    assert_same(best, evaluate(*scene(0)))
    gains = analysis.compare(callback.evaluation, best, 10, by_class=True)["difference"]
    assert gains == pytest.approx(best.per_class()["ap"] - callback.evaluation.per_class()["ap"])


def test_pooled_classes_keep_mistakes_off_the_diagonal():
    confusion = analysis.confusion_matrix(evaluate(*scene(0, images=60, classes=8)))
    names, counts = confusion.condensed(2)
    assert counts.trace() == confusion.matrix.trace() and counts.sum() == confusion.matrix.sum()
    assert "background" not in {*confusion.mistakes()["target"], *confusion.mistakes()["predicted"]}
    assert len(names) == len(counts)
