import numpy as np
import pytest
import torch
from references import assert_arrays_match, pycocotools
from scenes import assert_same, fed, padded, scene

from torchmap import InputError, TorchmapWarning, evaluate


def keypoint_scene(seed, points=17, boxes=True):
    """A fixed skeleton in every box, with noise. Some targets label no point at all."""
    rng = np.random.default_rng(seed)
    skeleton = rng.random((points, 2))
    preds, targets = scene(seed, classes=2, detections=50)
    for image in preds + targets:
        corners = image["boxes"].numpy()[:, None]
        xy = corners[..., :2] + skeleton * (corners[..., 2:] - corners[..., :2])
        xy += rng.normal(0, 1, xy.shape) * rng.choice([0, 1, 4], (len(xy), 1, 1))
        labelled = rng.integers(0, 3, (len(xy), points, 1)) * (rng.random((len(xy), 1, 1)) < 0.8)
        image["keypoints"] = torch.tensor(np.concatenate([xy, labelled], -1), dtype=torch.float32)
        if not boxes and "scores" in image:
            del image["boxes"]
    return preds, targets


@pytest.mark.parametrize("seed", range(8))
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
