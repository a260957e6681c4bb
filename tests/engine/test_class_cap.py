"""LVIS's fixed AP, against the lvis package on results that were cut beforehand."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import references
from support.scenes import assert_same, fed, lvis_scene, with_ids

from torchmap import InputError, TorchmapWarning, analysis, evaluate, load
from torchmap.protocols import PROTOCOLS

CAP = 25
RULES = replace(PROTOCOLS["lvis-fixed"], class_cap=CAP)
OPTIONS = {"protocol": RULES, "class_frequencies": list("rcfrcf")}


def cut(preds, cap=CAP):
    """Each class's highest scores. Of equal ones, the earlier stay."""
    rows = [
        (-score, image, row, label)
        for image, found in enumerate(preds)
        for row, (score, label) in enumerate(
            zip(found["scores"].tolist(), found["labels"].tolist())
        )
    ]
    kept, seen = [[] for _ in preds], []
    for _, image, row, label in sorted(rows):
        seen.append(label)
        kept[image] += [row] * (seen.count(label) <= cap)
    assert sum(map(len, kept)) < len(rows)
    return [{k: v[sorted(rows)] for k, v in found.items()} for found, rows in zip(preds, kept)]


@pytest.mark.parametrize("seed", range(8))
def test_against_the_lvis_tool(seed, tmp_path, device):
    preds, targets = lvis_scene(seed)
    result = fed(preds, targets, device=device, **OPTIONS).evaluate()
    reference = references.lvis(cut(preds), targets, tmp_path, -1)
    for name in ("precision", "recall"):
        np.testing.assert_allclose(getattr(result, name)[..., 0], reference.eval[name], atol=1e-12)
    expected = list(reference.results.values())
    np.testing.assert_allclose(list(result.scalars().values()), expected, atol=1e-12)


def test_ties_at_the_cap_go_by_image_id():
    preds, targets = lvis_scene(0)
    backwards = evaluate(preds[::-1], with_ids(targets)[::-1], **OPTIONS)
    assert_same(backwards, evaluate(preds, targets, **OPTIONS))


def test_the_analyses_and_a_saved_run_hold_to_the_cap(tmp_path):
    preds, targets = lvis_scene(1)
    result, expected = evaluate(preds, targets, **OPTIONS), evaluate(cut(preds), targets, **OPTIONS)
    for view in (analysis.error_breakdown, analysis.confusion_matrix, analysis.operating_point):
        assert str(view(result)) == str(view(expected))
    result.save(tmp_path / "run.npz")
    assert_same(load(tmp_path / "run.npz"), expected)
    steps = analysis.reconcile(result, "lvis")
    assert steps["map"][-1] == evaluate(preds, targets, protocol="lvis").scalars()["map"]


def test_ten_thousand_for_a_class_and_none_for_an_image():
    boxes = torch.arange(10_001.0)[:, None] * 20 + torch.tensor([0, 0, 9, 9])
    lists = {"neg_category_ids": [], "not_exhaustive_category_ids": []}
    found = [{"boxes": boxes, "labels": [0] * 10_001, "scores": torch.linspace(1, 0, 10_001)}]
    for rows, recall in (([9_999], 1), ([10_000], 0)):
        truth = [{"boxes": boxes[rows], "labels": [0]} | lists]
        assert evaluate(found, truth, protocol="lvis-fixed").scalars()["mar"] == recall
    with pytest.warns(TorchmapWarning, match="class 0 has 10,001"):
        evaluate(found, [found[0] | lists], protocol="lvis-fixed")
    with pytest.raises(InputError, match="goes by score"):
        evaluate(found, truth, protocol="lvis-fixed", matching="best-overlap")


def test_any_positive_whole_number_is_a_cap():
    def scored(cap):
        return evaluate(*lvis_scene(0), protocol=replace(RULES, class_cap=cap))

    assert_same(scored(sys.maxsize), scored(None))
    assert_same(scored(np.int64(CAP)), scored(float(CAP)))
    for cap in (0, 2.5, np.inf, np.nan, "all", [CAP]):
        with pytest.raises(InputError, match="class_cap must be a positive whole number, or None"):
            scored(cap)
