import json

import numpy as np
import pytest
from support import ROOT
from support.processes import python
from support.scenes import pred, scene, target

from torchmap import analysis, evaluate
from torchmap.protocols import PROTOCOLS


def test_inside_ultralytics(tmp_path):
    offline = {
        "YOLO_OFFLINE": "true",
        "YOLO_AUTOINSTALL": "false",
        "YOLO_CONFIG_DIR": str(tmp_path),
    }
    output = python(
        "-m", "support.in_ultralytics", tmp_path, PYTHONPATH=str(ROOT / "tests"), **offline
    )
    found = json.loads(output.splitlines()[-1])
    theirs, ours = np.array(found["maps"]).swapaxes(0, 1)
    np.testing.assert_allclose(ours, theirs, atol=1e-9)
    assert found["ones"] == pytest.approx(dict.fromkeys(found["ones"], 1), abs=1e-5)


def test_a_perfect_class_gets_0_995(device):
    box = [[0, 0, 10, 10]]
    result = evaluate([pred(box, [1])], [target(box)], protocol="ultralytics", device=device)
    assert result.scalars()["map"] == pytest.approx(0.995)


@pytest.mark.parametrize("goal", ["coco", "voc", "voc07", "ultralytics"])
@pytest.mark.parametrize("start", PROTOCOLS)
@pytest.mark.filterwarnings("ignore:.* are marked .difficult.")
def test_reconcile_arrives_and_adds_up(start, goal):
    preds, targets = scene(2, detections=60)
    lists = {"neg_category_ids": [0], "not_exhaustive_category_ids": [1]}
    targets = [t | lists | {"difficult": t["labels"] == 2} for t in targets]
    first, last = (evaluate(preds, targets, protocol=name) for name in (start, goal))
    steps = analysis.reconcile(first, goal)
    assert [steps["map"][0], steps["map"][-1]] == [first.scalars()["map"], last.scalars()["map"]]
    assert steps["change"][1:].sum() == pytest.approx(steps["map"][-1] - steps["map"][0])


@pytest.mark.parametrize("seed", range(5))
def test_the_trapezoid_against_a_plain_curve(seed):
    result = evaluate(*scene(seed, 30, classes=1, ties=False), protocol="ultralytics")
    rows = analysis.matches(result)
    found = rows["outcome"] != "FN"
    hits = np.cumsum((rows["outcome"][found] == "TP")[np.argsort(-rows["score"][found])])
    recall = hits / (hits[-1] + (~found).sum())
    precision = [1, *(hits / np.arange(1, len(hits) + 1)), 0, 0]
    envelope = [max(precision[place:]) for place in range(len(precision))]
    grid = np.linspace(0, 1, 101)
    heights = np.interp(grid, [0, *recall, recall[-1], 1], envelope)
    assert result.scalars()["map_50"] == pytest.approx(np.trapezoid(heights, grid), abs=1e-9)
