"""Intervals hold what they should, and raise few false alarms."""

import numpy as np
import pytest
from support.folders import coco_content, file_scene
from support.scenes import fed, pred, scene, target

from torchmap import InputError, analysis, evaluate, load
from torchmap.analysis.estimates import Estimate
from torchmap.analysis.lookalikes import Lookalikes

BOXES = np.array([[200 * n, 0, 200 * n + 100, 100] for n in range(4)], float)


def long_tail(images=400, classes=400, skill=1.0, strays=20, seed=0):
    """Three targets an image, each found as likely as its image's `skill`, and stray detections."""
    labels = np.random.default_rng(0).integers(0, classes, (images, 3))
    rng, preds = np.random.default_rng([1, seed]), []
    for present, chance in zip(labels, np.broadcast_to(skill, images)):
        found = np.flatnonzero(rng.random(3) < chance)
        preds.append(
            {
                "boxes": BOXES[[*found, *[3] * strays]],
                "scores": np.append(rng.random(len(found)), 0.7 * rng.random(strays)),
                "labels": np.append(present[found], rng.integers(0, classes, strays)),
            }
        )
    return preds, [{"boxes": BOXES[:3], "labels": present} for present in labels]


def holds_zero(low, high):
    return (low <= 0) & (high >= 0)


@pytest.mark.parametrize("freedom, t", [(1, 12.706), (4, 2.776), (49, 2.010), (10**5, 1.960)])
def test_students_t_against_its_tables(freedom, t):
    estimate = Estimate(np.array([t]), np.ones(1), np.array([freedom]))
    assert estimate.interval(0.95).ravel() == pytest.approx([0, 2 * t], abs=3e-3)
    assert estimate.chance_above_zero() == pytest.approx(0.975, abs=2e-4)


@pytest.mark.parametrize(
    "options",
    [{}, {"protocol": "voc"}, {"interpolation": "uninterpolated", "matching": "best-overlap"}],
)
def test_the_bootstrap_equals_evaluating_resampled_inputs(options, device):
    (first, targets), rng = scene(3, ties=False), np.random.default_rng(7)
    second = [p | {"scores": 1 - p["scores"]} for p in first]
    a, b = (fed(preds, targets, device=device, **options).evaluate() for preds in (first, second))
    draws = []
    for _ in range(12):
        half = np.flatnonzero(rng.permutation(12) % 2)
        sides = [([p[i] for i in half], [targets[i] for i in half]) for p in (first, second)]
        draws.append([evaluate(*side, **options).scalars()["map"] for side in sides])
    draws = np.array(draws)
    for table, centre, values in [
        (analysis.bootstrap(a, 12, seed=7, level=0.8), "value", draws[:, 0]),
        (analysis.compare(a, b, 12, seed=7, level=0.8), "difference", draws[:, 1] - draws[:, 0]),
    ]:
        margin = 1.363 * values.std(ddof=1)  # Student's t at 0.9, with 11 degrees of freedom
        assert table["high"][0] - table[centre][0] == pytest.approx(margin, rel=0.01)
        assert table[centre][0] - table["low"][0] == pytest.approx(margin, rel=0.01)

    picks = rng.integers(12, size=12)
    again = evaluate([first[i] for i in picks], [targets[i] for i in picks], **options)
    copies = np.bincount(picks, minlength=12)
    assert analysis.resampled(a, copies) == pytest.approx(again.scalars(), abs=1e-12)


@pytest.mark.parametrize("classes", [5, 400])
def test_intervals_hold_the_mean_of_data_sets_of_that_size(classes):
    population = evaluate(*scene(1, 3000, classes, ties=False), area_ranges={})
    rng = np.random.default_rng(0)
    samples = [analysis.subset(population, rng.choice(3000, 50, replace=False)) for _ in range(100)]
    tables = [analysis.bootstrap(sample, 25, metrics=["map"]) for sample in samples]
    value, low, high = (np.array([t[key][0] for t in tables]) for key in ("value", "low", "high"))
    assert ((low <= value) & (value <= high)).all()
    assert 0.9 <= ((low <= value.mean()) & (value.mean() <= high)).mean() < 1


def test_a_comparison_needs_the_same_targets_and_rules():
    with pytest.raises(InputError, match="same images and targets"):
        analysis.compare(evaluate(*scene(0)), evaluate(*scene(1)))
    with pytest.raises(InputError, match="different rules"):
        analysis.compare(evaluate(*scene(0)), evaluate(*scene(0), protocol="voc"))


@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize("level", [0.6, 0.95])
def test_b_wins_and_the_interval_are_one_estimate(level, by_class):
    a = evaluate(*long_tail(classes=60, skill=0.6, strays=0))
    b = evaluate(*long_tail(classes=60, skill=0.85, strays=3, seed=1))
    table = analysis.compare(a, b, level=level, by_class=by_class)
    assert (table["low"] > 0).any() or (table["high"] < 0).any()
    assert ((table["low"] > 0) == (table["b_wins"] > (1 + level) / 2)).all()
    assert ((table["high"] < 0) == (table["b_wins"] < (1 - level) / 2)).all()
    assert analysis.compare(a, a, by_class=by_class)["b_wins"][0] == pytest.approx(0.5)


def test_b_wins_follows_the_whole_where_its_halves_favour_the_other_model():
    """Confident strays cost less in half of the images, if the classes are rare."""
    few, targets = long_tail(classes=1000, skill=0.6, strays=0)
    most, _ = long_tail(classes=1000, skill=0.85, strays=3)
    for image in most:
        image["scores"] = np.append(image["scores"][:-3] / 2, [0.9] * 3)
    table = analysis.compare(evaluate(few, targets), evaluate(most, targets), metrics=["map"])
    assert table["high"][0] < 0 and table["b_wins"][0] < 0.025


@pytest.mark.parametrize("classes", [60, 200, 1000])
def test_equal_models_seldom_differ_in_a_rare_class(classes):
    a, b = (evaluate(*long_tail(400, classes, 0.5, 0, seed), protocol="voc") for seed in (1, 2))
    table = analysis.compare(a, b, by_class=True)
    assert holds_zero(table["low"], table["high"]).mean() >= 0.9


def test_one_image_proves_no_gain():
    found, truth = pred(BOXES.tolist(), [0.9] * 4), target(BOXES.tolist())
    a, b = evaluate([pred([], [])], [truth]), evaluate([found], [truth])
    row = analysis.compare(a, b).records()[0]
    assert [row[key] for key in ("difference", "low", "high")] == [1, -1, 1]
    assert row["b_wins"] == pytest.approx(0.5)


@pytest.mark.parametrize("few", [1, 5, 6])
@pytest.mark.parametrize("metric", ["map_small", "mar_small", "map_rare"])
def test_a_figure_rests_only_on_its_own_targets(metric, few, device):
    """Of 40 targets, a few are small and rare. One model finds all, and the other none."""
    lists = {"neg_category_ids": [], "not_exhaustive_category_ids": []}
    boxes = [[[0, 0, 9, 9]]] * few + [[[0, 0, 200, 200]]] * (40 - few)
    targets = [target(box, [int(n >= few)]) | lists for n, box in enumerate(boxes)]
    found = [image | {"scores": np.ones(1)} for image in targets]
    options = {"protocol": "lvis", "class_frequencies": {0: "rare", 1: "frequent"}}
    a, b = (
        fed(preds, targets, device=device, **options).evaluate()
        for preds in ([pred([], [])] * 40, found)
    )
    assert analysis.compare(a, b, metrics=["map", metric])["low"].tolist() == [
        1,
        1 if few > 5 else -1,
    ]
    assert analysis.bootstrap(b, metrics=["map", metric])["low"].tolist() == [1, int(few > 5)]
    assert analysis.slices(b, {"few": range(few)})["low"] == int(few > 5)


def test_groups_must_be_a_dict_or_a_field():
    with pytest.raises(InputError, match=r"groups must be a dict.*got a list"):
        analysis.slices(evaluate(*scene(0)), ["day", "night"] * 6)


@pytest.mark.parametrize("size", [4, 80, 300])
@pytest.mark.parametrize(
    "inputs",
    [
        {},
        {"classes": 4},
        {"skill": 0.1},
        {"skill": np.arange(400) % 2, "strays": 2},
        {"skill": np.arange(400) % 2, "strays": 2, "classes": 4},
    ],
    ids=["rare classes", "common classes", "weak model", "uneven and rare", "uneven and common"],
)
def test_random_groups_do_not_differ_from_the_whole(inputs, size):
    rng, result = np.random.default_rng(1), evaluate(*long_tail(**inputs), iou_thresholds=[0.5])
    table = analysis.slices(result, {n: rng.choice(400, size, replace=False) for n in range(60)})
    assert holds_zero(table["gap_low"], table["gap_high"]).mean() >= 0.88


@pytest.mark.parametrize("classes", [4, 400])
@pytest.mark.parametrize("size", [40, 200])
def test_a_harder_group_is_found(classes, size, device):
    sides = long_tail(classes=classes, skill=np.where(np.arange(400) < size, 0.6, 0.9), strays=5)
    result = fed(*sides, batch=400, device=device).evaluate()
    groups = {"harder": range(size), "rest": range(size, 400), "all": range(400), "none": []}
    harder, rest, whole, empty = analysis.slices(result, groups).records()
    assert harder["gap_high"] < 0 < rest["gap"]
    assert whole["gap_low"] <= whole["gap"] == 0 <= whole["gap_high"]
    assert empty["images"] == 0 and np.isnan(empty["gap"])
    alone = analysis.bootstrap(analysis.subset(result, range(size))).records()[0]
    assert [harder[key] for key in ("map", "low", "high")] == pytest.approx(
        [alone[key] for key in ("value", "low", "high")]
    )


def test_a_group_is_not_harder_for_holding_a_hard_class():
    preds, targets = long_tail(classes=8, strays=0)
    for image in preds:
        image["boxes"][(image["labels"] == 0) & (image["scores"] > 0.2)] += 60
    group = [number for number, image in enumerate(targets) if (image["labels"] == 0).any()]
    (row,) = analysis.slices(evaluate(preds, targets), {"with class 0": group}).records()
    assert row["gap"] == pytest.approx(0, abs=1e-9)


def test_lookalikes_against_scoring_such_images():
    preds, targets = scene(2, 60, classes=6, ties=False)
    result, rng = evaluate(preds, targets), np.random.default_rng(0)
    holds = np.array([((t["labels"] == 2) & (t["iscrowd"] == 0)).any() for t in targets])
    decks = (np.flatnonzero(holds), 3), (np.flatnonzero(~holds), 20)
    groups = (np.concatenate([rng.choice(*deck, False) for deck in decks]) for _ in range(300))
    scored = [analysis.subset(result, group).per_class() for group in groups]
    expected = [table["ap"][table["label"] == 2].item() for table in scored]
    drawn = [
        Lookalikes(result, n).class_aps(np.array([2]), np.array([3]), 23, 50) for n in range(9)
    ]
    assert np.mean(drawn) == pytest.approx(np.mean(expected), abs=np.std(expected) / 5)
    assert np.std(drawn) == pytest.approx(np.std(expected), rel=0.2)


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
