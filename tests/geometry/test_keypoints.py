import numpy as np
import pytest
import torch
from support.references import assert_arrays_match, pycocotools
from support.scenes import assert_same, fed, keypoint_scene, padded

from torchmap import InputError, TorchmapWarning, evaluate


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.filterwarnings("ignore:For .* targets, .area.")  # they are made up
def test_against_pycocotools(seed, device):
    preds, targets = keypoint_scene(seed, boxes=seed % 2)
    for image in targets[: seed * 2]:
        image["area"] = torch.linspace(500, 12000, len(image["labels"]))
    result = fed(preds, targets, device=device, iou_type="keypoints").evaluate()
    reference = pycocotools(preds, targets, "keypoints")
    assert_arrays_match(result, reference)
    np.testing.assert_allclose(list(result.scalars().values()), reference.stats, rtol=0, atol=1e-12)


def test_another_skeleton():
    preds, targets = keypoint_scene(0, points=3)
    sigmas = np.array([0.02, 0.05, 0.1])
    result = evaluate(preds, targets, iou_type="keypoints", keypoint_sigmas=sigmas)
    assert_arrays_match(result, pycocotools(preds, targets, "keypoints", kpt_oks_sigmas=sigmas))
    with pytest.raises(InputError, match=r"preds\[1\]\['keypoints'\].*keypoint_sigmas"):
        evaluate(preds, targets, iou_type="keypoints")


def test_flat_rows_bare_points_and_padding():
    preds, targets = keypoint_scene(1)
    expected = evaluate(preds, targets, iou_type="keypoints")
    bare = [p | {"keypoints": p["keypoints"][..., :2]} for p in preds]
    flat = [t | {"keypoints": t["keypoints"].flatten(1)} for t in targets]
    assert_same(evaluate(bare, flat, iou_type="keypoints"), expected)
    assert_same(evaluate(padded(bare), padded(flat), iou_type="keypoints"), expected)


def test_nan_points():
    preds, targets = keypoint_scene(1)
    expected = evaluate(preds, targets, iou_type="keypoints")
    for image in targets:
        image["keypoints"][..., 0][image["keypoints"][..., 2] == 0] = torch.nan
    assert_same(evaluate(preds, targets, iou_type="keypoints"), expected)
    preds[0]["keypoints"][0, 0, 0] = torch.nan
    with pytest.warns(TorchmapWarning, match="1 of"):
        evaluate(preds, targets, iou_type="keypoints")
    targets[0]["keypoints"][0, 0] = torch.tensor([torch.nan, 1, 2])
    with pytest.raises(InputError, match=r"image 0.*Labelled keypoints"):
        evaluate(preds, targets, iou_type="keypoints")


def test_beside_boxes_keypoints_keep_their_own_rules():
    inputs = keypoint_scene(0)
    both = evaluate(*inputs, iou_type=("bbox", "keypoints"))
    for iou_type in ("bbox", "keypoints"):
        assert both[iou_type].scalars() == evaluate(*inputs, iou_type=iou_type).scalars()
    assert "keypoints_mar_20" in both.scalars()


def test_a_target_without_an_area_fills_053_of_its_box():
    points = np.array([[[20 + 5 * i, 20 + 3 * i, 2.0] for i in range(17)]])
    preds = [{"keypoints": points + np.array([4, 4, 0]), "labels": [0], "scores": [0.9]}]
    truth = {"keypoints": points, "boxes": [[10, 10, 110, 110]], "labels": [0]}
    result = evaluate(preds, [truth], iou_type="keypoints")
    assert result.scalars()["map"] == result.scalars()["map_medium"] == pytest.approx(0.5)
    assert_same(result, evaluate(preds, [truth | {"area": [5300]}], iou_type="keypoints"))


@pytest.mark.parametrize("box", [{}, {"boxes": [[20, 20, 60, 20]]}])
def test_a_skeleton_needs_a_scale(box):
    line = {"keypoints": [[[20, 20, 2], [60, 20, 2]]], "labels": [0], "scores": [1]} | box
    options = {"iou_type": "keypoints", "keypoint_sigmas": [0.05, 0.05]}
    with pytest.raises(InputError, match="'area'"):
        evaluate([line], [line], **options)
    line = {key: value for key, value in line.items() if key != "boxes"} | {"area": [900]}
    assert evaluate([line], [line], **options).scalars()["map"] == 1
