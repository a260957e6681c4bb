"""Upright 3D boxes, against MONAI and plain loops."""

import math

import numpy as np
import pytest
import torch
from monai.apps.detection.metrics.coco import COCOMetric
from monai.apps.detection.metrics.matching import matching_batch
from monai.data import box_utils
from support import references
from support.replay import loader, replay, trainer
from support.scenes import assert_same, fed, padded, solid_scene, with_ids
from torchvision import tv_tensors

import torchmap
from torchmap import InputError, analysis, batched_nms, box_iou, evaluate, io, load

OPTIONS = {"box_format": "xyzxyz"}


def iou(a, b, extra=0):
    def volume(low, high):
        return math.prod(max(far - near + extra, 0) for near, far in zip(low, high))

    shared = volume(map(max, a[:3], b[:3]), map(min, a[3:], b[3:]))
    return shared / (volume(a[:3], a[3:]) + volume(b[:3], b[3:]) - shared) if shared else 0.0


@pytest.mark.parametrize("box_format", ["xyzxyz", "xyzwhd", "cccwhd"])
def test_iou_in_every_format(box_format, device):
    sides = [torch.cat([image["boxes"] for image in side]) for side in solid_scene(0)]
    given = [box_utils.convert_box_mode(side, "xyzxyz", box_format).to(device) for side in sides]
    found = box_iou(*given, box_format).cpu()
    assert found.tolist() == [[iou(a, b) for b in sides[1].tolist()] for a in sides[0].tolist()]
    np.testing.assert_allclose(found, box_utils.box_iou(*sides), atol=1e-6)


@pytest.mark.parametrize("threshold", [0.1, 0.5])
def test_nms(threshold, device):
    (image,), _ = solid_scene(1, images=1, detections=400)
    boxes, labels, kept = image["boxes"].tolist(), image["labels"].tolist(), []
    for row in image["scores"].argsort(descending=True, stable=True).tolist():
        if all(labels[k] != labels[row] or iou(boxes[k], boxes[row]) <= threshold for k in kept):
            kept.append(row)
    given = (image[key].to(device) for key in ("boxes", "scores", "labels"))
    assert batched_nms(*given, threshold, **OPTIONS).tolist() == kept != list(range(len(boxes)))


@pytest.mark.parametrize("seed", range(4))
def test_against_a_plain_loop(seed, device):
    """With enough pairs that they are pruned by their footprints."""
    preds, targets = solid_scene(seed, classes=1, objects=30, detections=90)
    targets = [image | {"difficult": image.pop("iscrowd")} for image in targets]
    for threshold in (0.1, 0.5):
        options = {"protocol": "voc", "iou_thresholds": [threshold]}
        result = fed(preds, targets, device=device, **OPTIONS, **options).evaluate()
        outcomes = references.ranked_outcomes(
            preds, targets, 0, threshold, "voc", overlap=lambda a, b: iou(a, b, extra=1)
        )
        expected = references.average_precision(*outcomes, "continuous")
        assert 0 < result.scalars()["map"] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_against_monais_metric(seed):
    preds, targets = solid_scene(seed, images=30, ties=False)
    for image in preds + targets:  # its IoU is in float32, so none may lie on a threshold
        image["boxes"][:, 3:] += torch.linspace(0.1, 0.9, len(image["boxes"]))[:, None]
        image.pop("iscrowd", None)
    metric = COCOMetric(list("abc"), iou_list=[0.1], max_detection=[100], verbose=False)
    columns = [(preds, "boxes"), (preds, "labels"), (preds, "scores")]
    columns += [(targets, "boxes"), (targets, "labels")]
    arrays = ([image[key].numpy() for image in side] for side, key in columns)
    values, _ = metric(matching_batch(box_utils.box_iou, metric.iou_thresholds, *arrays))
    result = evaluate(preds, targets, iou_thresholds=metric.iou_thresholds, **OPTIONS)
    expected = values["mAR_IoU_0.10_0.50_0.05_MaxDet_100"]
    assert result.scalars()["mar_100"] == pytest.approx(expected, abs=1e-6)
    expected = values["mAP_IoU_0.10_0.50_0.05_MaxDet_100"]
    assert result.scalars()["map"] == pytest.approx(expected, abs=2e-3)  # its recall is float32


def test_size_ranges_are_volumes_and_must_be_given():
    cubes = [{"boxes": [[0, 0, 0, 10, 10, 10], [50, 0, 0, 54, 4, 4]], "labels": [0, 0]}]
    found = [{"boxes": [[0, 0, 0, 10, 10, 10]], "labels": [0], "scores": [1]}]
    scalars = evaluate(found, cubes, **OPTIONS).scalars()
    assert scalars["map_small"] == scalars["mar_large"] == -1 and scalars["mar_100"] == 0.5
    ranges = {"tiny": (0, 500), "big": (500, 1e9)}
    scalars = evaluate(found, cubes, area_ranges=ranges, **OPTIONS).scalars()
    assert (scalars["mar_tiny"], scalars["mar_big"]) == (0, 1)
    metric = fed(found, cubes, **OPTIONS)
    metric.area_ranges.update(ranges)  # which must not make volumes of COCO's areas
    assert metric.evaluate().scalars() == scalars


@pytest.mark.parametrize("unit", [1 / 1024, 1 / 64])
def test_any_unit_will_do(unit):
    """Metres are no fractions of an image, and a volume below 1 is no placeholder."""
    sides = solid_scene(0)
    preds, targets = ([i | {"boxes": i["boxes"] * unit} for i in side] for side in sides)
    targets = [t | {"area": (t["boxes"][:, 3:] - t["boxes"][:, :3]).prod(1)} for t in targets]
    assert_same(evaluate(preds, targets, **OPTIONS), evaluate(*sides, **OPTIONS))


def test_through_the_callback_storage_and_the_analyses(tmp_path):
    preds, targets = solid_scene(2, images=30)
    options = OPTIONS | {"nms_iou_threshold": 0.6}
    result = evaluate(preds, targets, **options)
    assert_same(evaluate(padded(preds), padded(targets), **options), result)
    callback = torchmap.MeanAveragePrecisionCallback(**options)
    trainer(callback).validate(replay(), loader(preds, targets), verbose=False)
    assert_same(callback.evaluation, result)
    result.save(tmp_path / "run.npz")
    assert_same(load(tmp_path / "run.npz"), result)

    # With one depth for all, the analyses have to give what they give for the footprints.
    flat = [[i | {"boxes": i["boxes"][:, [0, 1, 3, 4]]} for i in side] for side in (preds, targets)]
    for image in preds + targets:
        image["boxes"][:, 2], image["boxes"][:, 5] = 0, 8
    solid, flat = evaluate(preds, targets, **OPTIONS), evaluate(*flat)
    for view in (
        analysis.error_breakdown,
        analysis.best_f1,
        analysis.worst_images,
        lambda each: analysis.nms_sweep(each, [0.3, 0.6])["map"],
        lambda each: analysis.label_errors(each)["image_id"],
    ):
        assert str(view(solid)) == str(view(flat))


def test_what_is_2d_refuses(tmp_path):
    preds, targets = map(with_ids, solid_scene(0))
    result, dataset = evaluate(preds, targets, **OPTIONS), {"images": [], "annotations": []}
    boxes = tv_tensors.BoundingBoxes([[0, 0, 5, 5]], format="XYXY", canvas_size=(9, 9))
    for attempt in (
        lambda: io.write_coco(result, tmp_path / "results.json"),
        lambda: evaluate(preds, dataset, **OPTIONS),
        lambda: evaluate([], dataset, **OPTIONS),
        lambda: evaluate(result, targets),
        lambda: evaluate(preds[:1], [{"boxes": boxes, "labels": [0]}], **OPTIONS),
        lambda: evaluate(preds, targets, iou_type=("bbox", "segm"), **OPTIONS),
    ):
        with pytest.raises(InputError, match="3D"):
            attempt()
    with pytest.raises(InputError, match="Check box_format"):
        evaluate(preds, targets)
