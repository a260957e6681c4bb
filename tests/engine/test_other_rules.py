"""Pascal VOC, LVIS, and the choices of matching and interpolation."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import references
from support.scenes import assert_same, fed, lvis_scene, pred, scene, target

from torchmap import InputError, Protocol, TorchmapWarning, evaluate
from torchmap.protocols import PROTOCOLS


def voc_scene(seed, **sizes):
    preds, targets = scene(seed, **sizes)
    for image in targets:
        image["difficult"] = image.pop("iscrowd")
    return preds, targets


@pytest.mark.parametrize("interpolation", ["101-point", "11-point", "continuous", "uninterpolated"])
@pytest.mark.parametrize("matching", ["voc", "best-overlap"])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.filterwarnings("ignore:The cap of")
def test_against_plain_loops(seed, matching, interpolation, device):
    preds, targets = voc_scene(seed, classes=2, objects=12)
    thresholds, caps = [0.1, 0.5, 0.8], [2, 7]
    result = fed(
        preds,
        targets,
        device=device,
        protocol="voc",
        matching=matching,
        interpolation=interpolation,
        iou_thresholds=thresholds,
        max_detection_thresholds=caps,
    ).evaluate()
    for label in (0, 1):
        aps = []
        for t, threshold in enumerate(thresholds):
            for m, cap in enumerate(caps):
                hits, total = references.ranked_outcomes(
                    preds, targets, label, threshold, matching, cap
                )
                assert result.recall[t, label, 0, m] == pytest.approx(sum(hits) / total, abs=1e-12)
            aps.append(references.average_precision(hits, total, interpolation))
        assert result.per_class()["ap"][label] == pytest.approx(np.mean(aps), abs=1e-12)


@pytest.mark.parametrize("protocol, interpolation", [("voc", "continuous"), ("voc07", "11-point")])
def test_voc_defaults(protocol, interpolation):
    preds, targets = voc_scene(9, classes=1, detections=300)
    expected = references.average_precision(
        *references.ranked_outcomes(preds, targets, 0, 0.5, "voc"), interpolation
    )
    result = evaluate(preds, targets, protocol=protocol)
    assert result.scalars().keys() == {"map", "map_50", "mar"}
    assert result.scalars()["map"] == pytest.approx(expected, abs=1e-12)
    assert (
        "Pascal VOC" in str(result)
        and interpolation in str(result)
        and "0.95" not in str(result).split("\n")[0]
    )


@pytest.mark.parametrize("seed", range(10))
def test_against_the_lvis_tool(seed, tmp_path, device):
    preds, targets = lvis_scene(seed)
    options = {
        "protocol": "lvis",
        "max_detection_thresholds": [20],
        "class_frequencies": list("rcfrcf"),
    }
    result = fed(preds, targets, device=device, **options).evaluate()
    reference = references.lvis(preds, targets, tmp_path, 20)
    for name in ("precision", "recall"):
        np.testing.assert_allclose(
            getattr(result, name)[..., 0], reference.eval[name], rtol=0, atol=1e-12
        )
    np.testing.assert_allclose(
        list(result.scalars().values()), list(reference.results.values()), atol=1e-12
    )


def test_lvis_needs_its_lists():
    with pytest.raises(InputError, match=r"target\[0\] has no 'neg_category_ids'"):
        evaluate(*scene(0), protocol="lvis")


def test_difficult_targets_count_under_coco_rules():
    truth = [target([[0, 0, 50, 50], [60, 60, 90, 90]], difficult=[0, 1])]
    found = [pred([[0, 0, 50, 50]], [0.9])]
    with pytest.warns(TorchmapWarning, match="protocol='voc'"):
        assert evaluate(found, truth).scalars()["mar_100"] == 0.5
    assert evaluate(found, truth, protocol="voc").scalars()["mar"] == 1


def test_voc_matching_turns_to_a_crowd_last():
    truth = [target([[0, 0, 200, 200], [0, 0, 100, 90]], iscrowd=[1, 0])]
    assert (
        evaluate([pred([[0, 0, 100, 100]], [0.9])], truth, matching="voc").scalars()["map_50"] == 1
    )


def test_a_protocol_of_ones_own():
    rules = Protocol("Mine", iou_thresholds=(0.5,), area_ranges=(), max_detections=())
    result = evaluate(*scene(0), protocol=rules)
    assert str(result).startswith("Mine rules")
    assert torch.equal(
        result.precision[0, :, :, 0, 0], evaluate(*scene(0)).precision[0, :, :, 0, -1]
    )


@pytest.mark.parametrize("seed", range(3))
def test_ultralytics_counts_a_repeated_target_once(seed, device):
    preds, targets = scene(seed, objects=12)
    once = []
    for image in targets:
        rows = list(zip(image["labels"].tolist(), image["boxes"].tolist()))
        first = [place for place, row in enumerate(rows) if row not in rows[:place]]
        once.append({key: column[first] for key, column in image.items()})
    twice = [{key: torch.cat([column, column]) for key, column in t.items()} for t in targets]
    as_given = replace(PROTOCOLS["ultralytics"], drops_repeated_targets=False)
    result = fed(preds, twice, device=device, protocol="ultralytics").evaluate()
    assert_same(result, evaluate(preds, once, protocol=as_given))
