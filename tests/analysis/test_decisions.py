"""Each analysis that leads to a decision, against a direct recomputation."""

import numpy as np
import pytest
import torch
from support.replay import loader, replay, trainer
from support.scenes import (
    assert_same,
    fed,
    keypoint_scene,
    mask_scene,
    pred,
    scene,
    target,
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


def in_a_row(hits, scores):
    """One class, with a target under each detection that is a hit."""
    boxes = [[20 * n, 0, 20 * n + 10, 10] for n in range(len(hits))]
    truth = target([box for box, hit in zip(boxes, hits) if hit])
    return evaluate([pred(boxes, list(scores))], [truth], max_detection_thresholds=[])


def test_one_detection_assures_no_precision():
    result = in_a_row([True, False], [0.9, 0.8])
    (row,) = analysis.confidence_for(result, precision=0.9).records()
    assert (row["precision"], row["tp"], row["fp"], row["fn"]) == (1, 1, 0, 0)
    assert row["precision_low"] == row["recall_low"] == pytest.approx(0.2065, abs=1e-4)
    for goal in ({"precision": 0.9}, {"recall": 0.9}):
        assert np.isnan(analysis.confidence_for(result, assured=True, **goal)["confidence"]).all()
    with pytest.raises(InputError, match="costs have no bound"):
        analysis.confidence_for(result, miss_cost=2, assured=True)


def test_the_low_end_against_a_published_interval():
    """Newcombe's example of Wilson's interval: 81 of 263 gives 0.2553 to 0.3662."""
    table = analysis.confidence_for(
        in_a_row(np.arange(263) < 81, np.linspace(0.1, 0.9, 263)), recall=1
    )
    assert table["precision_low"][0] == pytest.approx(0.2553, abs=1e-4)


@pytest.mark.parametrize("detections", [200, 1000])
def test_an_assured_precision_holds_in_the_population(detections):
    """Scores are uniform and calibrated, so the true precision from `s` on is (1 + s) / 2."""
    rng, true_precisions = np.random.default_rng(0), []
    for _ in range(200):
        scores = rng.random(detections)
        result = in_a_row(rng.random(detections) < scores, scores)
        tables = (analysis.confidence_for(result, precision=0.8, assured=a) for a in (False, True))
        true_precisions.append([(1 + table["confidence"][0]) / 2 for table in tables])
    plain, assured = np.array(true_precisions).T
    assert (plain < 0.8).mean() > 0.3 and (assured < 0.8).mean() <= 0.05
    assert (assured >= 0.8).mean() > 0.7  # it is seldom out of reach


def test_a_class_means_that_class_under_micro():
    micro, macro = (evaluate(*scene(3), average=average) for average in ("micro", "macro"))
    for thresholds in (analysis.confidence_for(micro, recall=0.3), {0: 0.2, "1": 0.9, 2: 0.5}):
        found, expected = (analysis.operating_point(r, thresholds) for r in (micro, macro))
        assert str(found.per_class) == str(expected.per_class)
    for function in (
        analysis.pr_curve,
        analysis.best_f1,
        analysis.froc,
        analysis.ranked_detections,
    ):
        assert str(function(micro, 0)) == str(function(macro, 0))
    with pytest.raises(InputError, match="no class 'cat'"):
        analysis.operating_point(micro, {0: 0.2, 1: 0.2, 2: 0.2, "cat": 0.2})
    with pytest.raises(InputError, match="no confidence for the class '2'"):
        analysis.operating_point(micro, {0: 0.2, 1: 0.2})


def ranked_hits(result, label):
    rows = analysis.matches(result).records()
    rows = [row for row in rows if label in (None, row["label"])]
    scores = {
        o: np.array([r["score"] for r in rows if r["outcome"] == o]) for o in ("TP", "FP", "FN")
    }
    return scores["TP"], scores["FP"], len(scores["TP"]) + len(scores["FN"])


@pytest.mark.parametrize("label", [None, 1])
@pytest.mark.parametrize("ties", [True, False])
def test_froc_against_a_loop(ties, label):
    result = evaluate(*scene(4, images=100, ties=ties))
    true, false, targets = ranked_hits(result, label)
    cuts = sorted({np.inf, *true, *false}, reverse=True)
    points = [((false >= cut).sum() / 100, (true >= cut).sum() / targets) for cut in cuts]

    def interpolated(rate):
        x, y = max(point for point in points if point[0] <= rate)
        next_x, next_y = min((point for point in points if point[0] > rate), default=(np.inf, y))
        return y + (next_y - y) * (rate - x) / (next_x - x)

    found, rates = analysis.froc(result, label), np.logspace(-2, 0, 9).round(12)
    assert list(zip(found.table["fp_per_image"], found.table["sensitivity"])) == points
    assert found.mean_sensitivity == pytest.approx(
        np.mean([interpolated(2.0**n) for n in range(-3, 4)])
    )
    misses = [1 - max(y for x, y in points if x <= rate) for rate in rates]
    assert found.log_average_miss_rate == pytest.approx(np.exp(np.log(misses).mean()))


@pytest.mark.parametrize("seed", range(3))
def test_froc_against_monai(seed):
    monai = pytest.importorskip("monai.metrics")
    result = evaluate(*scene(seed, images=40, ties=False))
    true, false, targets = ranked_hits(result, None)
    curve, found = monai.compute_froc_curve_data(false, true, targets, 40), analysis.froc(result)
    for key, expected in zip(("fp_per_image", "sensitivity"), curve):
        assert found.table[key][:-1].tolist() == expected[::-1].tolist()  # it omits the last point
    score = monai.compute_froc_score(*curve, eval_thresholds=2.0 ** np.arange(-3, 4))
    assert found.mean_sensitivity == pytest.approx(score)


def test_froc_of_a_perfect_model_and_of_a_class_without_targets():
    result = evaluate([pred([[0, 0, 9, 9]] * 2, [0.9, 0.1], [0, 1])], [target([[0, 0, 9, 9]])])
    assert (
        analysis.froc(result).mean_sensitivity,
        analysis.froc(result).log_average_miss_rate,
    ) == (1, 0)
    assert np.isnan(analysis.froc(result, 1).mean_sensitivity)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("bins", [10, 100])
def test_a_score_on_the_edge_of_a_bin_belongs_to_the_one_above(bins, dtype):
    scores = (torch.arange(bins + 1, dtype=torch.float64) / bins).to(dtype)
    found = pred([[0, 0, 9, 9]] * len(scores), [0] * len(scores)) | {"scores": scores}
    result = evaluate([found], [target([[0, 0, 9, 9]])], max_detection_thresholds=[])
    assert analysis.calibration(result, bins).table["detections"].tolist() == [1] * (bins - 1) + [2]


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
