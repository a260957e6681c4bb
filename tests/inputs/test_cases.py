"""Worked examples, and inputs that other tools get wrong."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support.scenes import assert_same, fed, padded, pred, scene, target, with_ids
from torchvision import tv_tensors
from torchvision.ops import box_convert
from torchvision.transforms.v2 import SanitizeBoundingBoxes

from torchmap import InputError, MeanAveragePrecision, TorchmapWarning, evaluate

NAN, INF, BOX = torch.nan, torch.inf, [10, 10, 50, 50]


def mean_ap(preds, targets, **options):
    return fed(preds, targets, **options).evaluate().scalars()["map"]


def row_of_boxes(count):
    return [[20 * i, 0, 20 * i + 10, 10] for i in range(count)]


def test_four_objects_six_detections():
    targets = [target([BOX, [60, 60, 90, 90]]), target([[20, 20, 60, 60], [70, 20, 95, 45]])]
    first = [[12, 12, 52, 52], [58, 58, 88, 88], [70, 10, 95, 40], [11, 11, 49, 49]]
    preds = [
        pred(first, [0.95, 0.8, 0.7, 0.5]),
        pred([[22, 18, 58, 62], [21, 19, 59, 61]], [0.9, 0.6]),
    ]
    result = evaluate(preds, targets)
    expected = [0.7525] * 6 + [0.5050, 0.1683, 0.1683, 0]
    np.testing.assert_allclose(result.precision[:, :, 0, 0, -1].mean(1), expected, atol=5e-5)
    assert result.scalars()["map"] == pytest.approx(0.5356, abs=5e-5)
    preds[0]["scores"][2] = 0.99
    assert evaluate(preds, targets).scalars()["map_50"] == pytest.approx(0.5644, abs=5e-5)


def test_uninterpolated_ap():
    boxes = row_of_boxes(11)
    found = [boxes[i] for i in (0, 1, 2, 8, 3, 4, 9, 5, 10, 10)]
    preds, targets = [pred(found, list(range(10, 0, -1)))], [target(boxes[:8])]
    assert mean_ap(preds, targets, interpolation="uninterpolated") == pytest.approx(
        0.6729, abs=5e-5
    )


def test_iou_exactly_on_a_threshold():
    assert mean_ap([pred([[0, 0, 10, 6]], [0.9])], [target([[0, 0, 10, 10]])]) == pytest.approx(0.3)


def test_recall_exactly_on_a_threshold():
    assert mean_ap([pred(row_of_boxes(3), [1] * 3)], [target(row_of_boxes(5))]) == pytest.approx(
        61 / 101
    )


def test_ap_uses_the_largest_cap():
    boxes = row_of_boxes(150)
    assert (
        mean_ap([pred(boxes, [1] * 150)], [target(boxes)], max_detection_thresholds=[1, 10, 300])
        == 1
    )


@pytest.mark.parametrize(
    "box", [[NAN] * 4, [10, 10, NAN, 50], [50, 50, 10, 10], [10, 10, INF, INF], [-INF, 10, 50, 50]]
)
def test_a_malformed_prediction_is_a_false_positive(box):
    for preds, expected in ([pred([box], [0.9])], 0), ([pred([box, BOX], [0.9, 0.8])], 0.5):
        with pytest.warns(TorchmapWarning, match="false positives") as caught:
            result = fed(preds, [target([BOX])]).compute()
        assert len(caught) == 1
        assert result["map"] == result["map_medium"] == expected


@pytest.mark.parametrize("options", [{}, {"nms_iou_threshold": 0.5}, {"score_threshold": 0.1}])
@pytest.mark.parametrize("nan", [NAN, -NAN])
def test_a_nan_score_is_left_out(options, nan, device):
    targets = with_ids([target([BOX])] * 3, [70, 71, 72])
    preds = [pred([BOX], [0.5]), pred([BOX, BOX], [nan, 0.4]), pred([BOX], [nan])]
    with pytest.warns(TorchmapWarning, match=r"2 of 4 .*NaN score.*image_id 71") as caught:
        assert mean_ap(preds, targets, device=device, **options) == pytest.approx(67 / 101)
    assert len(caught) == 1


@pytest.mark.parametrize("box_format", ["cxcywh", "xywh", "xyxy"])
def test_the_oversized_boxes_of_an_untrained_head_are_not_pixels(box_format):
    raw = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))
    boxes = torch.cat([raw[:, :2].sigmoid(), (3 * raw[:, 2:]).exp()], 1)
    boxes = box_convert(boxes, "cxcywh", box_format)
    preds, targets = [pred(boxes.tolist(), [0.5] * 50)], [target([[0.1, 0.1, 0.2, 0.2]])]
    scalars = evaluate(preds, targets, box_format=box_format).scalars()
    assert scalars["map"] >= 0 and scalars["map_small"] == -1


@pytest.mark.filterwarnings("ignore:.*NaN")
def test_a_diverged_model_ends_no_run():
    noise = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))
    around = torch.cat([0.5 - (noise[:, :2] + 2).exp(), 0.5 + (noise[:, 2:] + 2).exp()], 1)
    targets = [target([[0.1, 0.1, 0.2, 0.2]])]
    for boxes in (100 * noise, around):
        assert mean_ap([pred(boxes.tolist(), [0.5] * 50)], targets) == 0
    assert mean_ap([pred([[NAN] * 4], [NAN]) | {"labels": torch.tensor([NAN])}], targets) == 0
    with pytest.raises(InputError, match="in pixels"):
        mean_ap([pred([[0, 0, 10, 10]], [1])], targets)


def test_an_image_id_may_be_a_path():
    targets = with_ids([target([BOX])] * 2, [Path("b.jpg"), Path("a.jpg")])
    assert fed([pred([BOX], [1])] * 2, targets, 1).evaluate().image_ids == ["a.jpg", "b.jpg"]


def test_fields_that_a_transform_left_behind():
    boxes = tv_tensors.BoundingBoxes([BOX, [5, 5, 5, 5]], format="xyxy", canvas_size=(99, 99))
    truth = target([BOX] * 2, area=[1600, 0]) | {"boxes": boxes}
    _, truth = SanitizeBoundingBoxes()(tv_tensors.Image(torch.zeros(3, 99, 99)), truth)
    with pytest.raises(InputError, match=r"'area'.*SanitizeBoundingBoxes.*labels_getter"):
        evaluate([pred([BOX], [1])], [truth])


@pytest.mark.parametrize(
    "box", [[NAN, 0, 5, 5], [0, 0, INF, 5], [50, 50, 10, 10], [100, 100, 30, 40]]
)
def test_a_malformed_target_is_an_error(box):
    with pytest.raises(InputError, match=r"image 1.*target 'boxes'.*box_format"):
        mean_ap([pred([BOX], [0.5])] * 2, [target([BOX]), target([BOX, box])])


def test_a_huge_target_is_large():
    box = [0, 0, 2e5, 2e5]
    scalars = evaluate([pred([box], [1])], [target([box])]).scalars()
    assert scalars["map"] == scalars["map_large"] == 1


def test_normalized_boxes_have_no_sizes():
    preds, targets = scene(0)
    small = [[i | {"boxes": (i["boxes"] + 40) / 512} for i in side] for side in (preds, targets)]
    result, expected = evaluate(*small), evaluate(preds, targets).scalars()
    for key, value in result.scalars().items():
        assert value == (-1 if key.endswith(("small", "medium", "large")) else expected[key])
    assert (result.precision[..., 1:, :] == -1).all()
    assert evaluate(*small, area_ranges={"tiny": (0, 0.01)}).scalars()["map_tiny"] > 0
    with pytest.raises(InputError, match=r"within 0\.\.1, but the predictions are in pixels"):
        evaluate(preds, small[1])
    with pytest.raises(InputError, match="add one pixel"):
        evaluate(*small, protocol="voc")
    with pytest.warns(TorchmapWarning, match="the targets are in pixels"):
        evaluate(small[0], targets)


@pytest.mark.parametrize("declared", ["xyxy", "xywh", "cxcywh"])
@pytest.mark.parametrize("own", ["xyxy", "xywh", "cxcywh"])
def test_box_formats_and_bounding_boxes(declared, own):
    preds, targets = scene(1)

    def wrap(image):
        boxes = box_convert(image["boxes"], "xyxy", own)
        return image | {"boxes": tv_tensors.BoundingBoxes(boxes, format=own, canvas_size=(9, 9))}

    plain = [p | {"boxes": box_convert(p["boxes"], "xyxy", declared)} for p in preds]
    result = fed(plain, [wrap(t) for t in targets], box_format=declared).evaluate()
    assert_same(result, evaluate(preds, targets))


def test_thresholds_are_found_within_rounding():
    for thresholds in (np.arange(0.5, 1, 0.05), torch.linspace(0.5, 0.95, 10)):
        assert (
            evaluate([pred([BOX], [1])], [target([BOX])], iou_thresholds=thresholds).scalars()[
                "map_75"
            ]
            == 1
        )


def test_half_precision_is_widened_before_converting():
    box = torch.tensor([[600, 600, 10, 10]])
    found = pred([], []) | {
        "boxes": box.bfloat16(),
        "scores": torch.ones(1).half(),
        "labels": torch.zeros(1),
    }
    assert mean_ap([found], [target(box.tolist())], box_format="cxcywh") == 1


def test_inputs_are_copied_and_detached():
    for form in (list, padded):
        preds, targets = scene(0, images=1 if form is list else 4)
        expected, metric = evaluate(preds, targets), MeanAveragePrecision()
        preds, targets = form(preds), form(targets)
        images = [*preds, *targets] if form is list else [preds, targets]
        images[0]["boxes"].requires_grad_()
        metric.update(preds, targets)
        with torch.no_grad():
            for image in images:
                for value in image.values():
                    value.zero_()
        assert not any(value.requires_grad for value in metric.metric_state.values())
        assert_same(metric.evaluate(), expected)


@pytest.mark.parametrize(
    "change",
    [
        lambda k: k + 2**40,
        lambda k: k * 2**61 - 2**62 - 2**61,
        lambda k: k - 2,
        lambda k: k.to(torch.uint8),
        lambda k: k.float(),
        lambda k: k.half()[:, None],
        lambda k: k.tolist(),
        lambda k: k + 2**40 if len(k) else torch.tensor([]),
    ],
)
def test_any_labels(change):
    preds, targets = scene(0, images=30)
    changed = [[i | {"labels": change(i["labels"])} for i in side] for side in (preds, targets)]
    assert_same(fed(*changed).evaluate(), evaluate(preds, targets))


@pytest.mark.parametrize(
    "change", [torch.logit, lambda s: (s * 10).round().long() + 2**40, lambda s: -1 / s.double()]
)
def test_any_scores(change):
    preds, targets = scene(0)
    assert_same(
        evaluate([p | {"scores": change(p["scores"])} for p in preds], targets),
        evaluate(preds, targets),
    )


def test_zero_and_negative_zero_tie():
    assert mean_ap([pred([BOX, [0, 0, 5, 5]], [-0.0, 0.0])], [target([BOX])]) == 1


@pytest.mark.parametrize("shape", [(0,), (0, 4), (1, 0)])
@pytest.mark.parametrize("batch", [1, 3])
def test_empty_images(shape, batch):
    empty = {"boxes": torch.empty(shape), "scores": torch.tensor([]), "labels": torch.tensor([])}
    preds, targets = [empty, pred([BOX], [1]), empty], [empty, target([BOX]), target([BOX])]
    assert mean_ap(preds, targets, batch=batch) == pytest.approx(51 / 101)
    assert mean_ap([empty] * 3, targets, batch=batch) == 0
    assert mean_ap(preds, [empty] * 3, batch=batch) == -1
    assert evaluate([empty], [empty]).precision.shape == (10, 101, 0, 4, 3)


def test_numpy_and_padded_inputs(device):
    preds, targets = scene(4)
    expected = evaluate(preds, targets)
    arrays = [[{k: v.numpy() for k, v in i.items()} for i in side] for side in (preds, targets)]
    assert_same(evaluate(*arrays), expected)
    assert_same(evaluate(preds, arrays[1]), expected)
    batches = [{k: v.to(device) for k, v in padded(side).items()} for side in (preds, targets)]
    for sides in (batches, (batches[0], targets), (preds, batches[1])):
        assert torch.equal(evaluate(*sides).precision, expected.precision)


def test_optional_fields_on_some_images_only():
    preds, targets = scene(4)
    sparse = [
        t if t["iscrowd"].any() else {"boxes": t["boxes"], "labels": t["labels"]} for t in targets
    ]
    for batch in (1, 5):
        assert_same(fed(preds, sparse, batch).evaluate(), evaluate(preds, targets))


@pytest.mark.parametrize(
    "preds, targets, message",
    [
        ([pred([BOX], [1])], [], "1 images and target has 0"),
        ([target([BOX])], [target([BOX])], r"preds\[0\] has no 'scores'"),
        ([pred([BOX], [1])], [{"labels": [0]}], r"target\[0\] has no 'boxes'"),
        (
            [pred([BOX], [1, 1], [0]), pred([BOX, BOX], [1], [0, 0])],
            [target([])] * 2,
            r"preds\[0\]\['scores'\] has shape \(2,\)",
        ),
        (
            [pred([BOX], [1]) | {"boxes": torch.zeros(1, 5)}],
            [target([])],
            "should be .1, 4.. Check box_format",
        ),
        ([pred([BOX], [1]) | {"labels": ["cat"]}], [target([])], "array of numbers"),
        ([pred([BOX], [1])], [target([BOX], iscrowd=[0, 0])], "iscrowd"),
        ([pred([BOX], [1])], [target([BOX], image_id=[1, 2])], "image_id"),
        (pred([BOX], [1]), target([BOX]), "put the dict in a list"),
        ([torch.zeros(1, 6)], [target([BOX])], "torchmap.adapters"),
        (None, [target([BOX])], "preds is a NoneType"),
    ],
)
def test_a_bad_update_names_its_cause_and_changes_nothing(preds, targets, message):
    metric = fed(*scene(0))
    for call in (metric.update, metric):
        with pytest.raises(InputError, match=message):
            call(preds, targets)
    assert metric.update_count == 3
    assert_same(metric.evaluate(), evaluate(*scene(0)))


@pytest.mark.parametrize(
    "key, value, message", [("labels", 0.5, "whole numbers"), ("area", -1.0, "not negative")]
)
def test_other_bad_values(key, value, message):
    with pytest.raises(InputError, match=message):
        evaluate([pred([BOX], [1])], [target([BOX]) | {key: torch.tensor([value])}])


@pytest.mark.parametrize(
    "options",
    [
        {"iou_thresholds": [50]},
        {"iou_thresholds": 0.5},
        {"iou_thresholds": []},
        {"iou_thresholds": {0: 0.7, 1: 0.5}},
        {"rec_thresholds": {0: 0.7, 1: 0.5}},
        {"max_detection_thresholds": {1: 100}},
        {"max_detection_thresholds": "15"},
        {"rec_thresholds": [1, 0]},
        {"max_detection_thresholds": [0]},
        {"box_format": "yxyx"},
        {"iou_type": "mask"},
        {"average": "weighted"},
        {"protocol": "kitti"},
        {"nms_iou_threshold": 2},
        {"area_ranges": {"odd": (9, 1)}},
        {"class_names": "cat"},
        {"class_frequencies": ["x"]},
        {"keypoint_sigmas": [0]},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        MeanAveragePrecision(**options)


def test_an_image_counts_once():
    preds, targets = scene(6)
    named = with_ids(targets, [f"img{i:02}" for i in range(12)])
    assert_same(fed(preds + preds[:4], named + named[:4]).evaluate(), evaluate(preds, targets))


def test_an_id_with_different_targets_identifies_nothing():
    preds, targets = scene(6)
    preds, targets = preds + preds[:1], targets + targets[:1]
    assert_same(
        evaluate(preds, with_ids(targets, [torch.tensor([7])] * 13)), evaluate(preds, targets)
    )
