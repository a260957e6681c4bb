"""Mistakes get one warning, and healthy data gets none: the suite turns warnings into errors."""

import math

import pytest
import torch
from support.scenes import fed, mask_scene, pred, scene, target

from torchmap import InputError, MeanAveragePrecision, Protocol, TorchmapWarning, evaluate

PREDS, TARGETS = scene(2, images=60, ties=False)
SHELF = (torch.arange(150.0)[:, None] * 20 + torch.tensor([0, 0, 15, 15])).tolist()


def changed(images, key, change):
    return [image | {key: change(image[key])} for image in images]


def turned(images, widest):
    generator = torch.Generator().manual_seed(0)

    def turn(boxes):
        angle = widest * torch.rand(len(boxes), 1, generator=generator)
        return torch.cat([boxes[:, :2], boxes[:, 2:] - boxes[:, :2], angle], 1)

    return changed(images, "boxes", turn)


def with_area(images, area):
    return [i | {"area": area((i["boxes"][:, 2:] - i["boxes"][:, :2]).prod(1))} for i in images]


MASKS = mask_scene(0)
FAINT = changed(MASKS[1], "masks", lambda masks: masks / 255)
MISTAKES = {
    "larger than their box": (PREDS, with_area(TARGETS, lambda a: 1.5 * a), {}),
    "placeholder": (PREDS, with_area(TARGETS, torch.zeros_like), {}),
    "1 or less": (PREDS, with_area(TARGETS, torch.ones_like), {}),
    "masks are empty": (MASKS[0], FAINT, {"iou_type": "segm"}),
    "marked 'ignore'": (PREDS, [t | {"ignore": t["labels"] == 1} for t in TARGETS], {}),
    "marked 'difficult'": (PREDS, [t | {"difficult": t["labels"] == 1} for t in TARGETS], {}),
    "max_detection_thresholds` to 150": ([pred(SHELF, [1] * 150)], [target(SHELF)], {}),
    "within 0..1": (changed(PREDS, "boxes", lambda b: (b / 150).clamp(0, 1)), TARGETS, {}),
    "1 above": (changed(PREDS, "labels", lambda k: k + 1), TARGETS, {}),
    "1 below": (PREDS, changed(TARGETS, "labels", lambda k: k + 1), {}),
    "neighbour's name": (PREDS, TARGETS, {"class_names": ["a", "b"]}),
    "radians": (turned(PREDS, math.pi), turned(TARGETS, math.pi), {"box_format": "xywhr"}),
    "scores are 1": (changed(PREDS, "scores", torch.ones_like), TARGETS, {}),
    "bfloat16": (PREDS, changed(TARGETS, "boxes", torch.Tensor.bfloat16), {}),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_once_at_the_callers_line(message, device):
    *sides, options = MISTAKES[message]
    sides = [[{k: v.to(device) for k, v in image.items()} for image in side] for side in sides]
    metric = MeanAveragePrecision(**options)
    with pytest.warns(TorchmapWarning, match=message) as caught:
        for _ in range(2):
            metric.update(*sides)
            metric.compute()
            metric.reset()
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("seed", range(8))
def test_an_untrained_model_raises_nothing(seed):
    guesses, _ = scene(100 + seed, images=60, classes=1 + seed, ties=False)
    for preds in (guesses, changed(guesses, "labels", lambda k: k * 0 + seed % 3)):
        assert evaluate(preds, TARGETS).notes == ()
    assert evaluate(turned(PREDS, 90), turned(TARGETS, 90), box_format="xywhr").notes == ()


def test_sound_areas_and_flags_raise_nothing():
    for area in (lambda a: a, lambda a: a / 20 + 1.5, lambda a: a + 2 * a.sqrt()):
        assert evaluate(PREDS, with_area(TARGETS, area)).notes == ()
    assert evaluate(PREDS, with_area(TARGETS, torch.zeros_like), protocol="voc").notes == ()
    assert evaluate(PREDS, [t | {"ignore": t["iscrowd"]} for t in TARGETS]).notes == ()


def test_the_cap_is_mentioned_only_where_it_hides_targets():
    labels = [n % 2 for n in range(150)]
    assert evaluate([pred(SHELF, [1] * 150, labels)], [target(SHELF, labels)]).scalars()["map"] == 1
    metric = fed([pred(SHELF, [1] * 150)], [target(SHELF)])
    metric.warn_on_many_detections = False
    assert metric.compute()["map"] == pytest.approx(67 / 101)


def test_stand_ins_for_images_without_objects():
    assert evaluate(PREDS[:1], [target([[0, 0, 1, 1]])]).scalars()["map_small"] == 0
    bare = [{"image_id": i} | (t if len(t["labels"]) else {}) for i, t in enumerate(TARGETS)]
    assert fed(PREDS, bare, batch=1).evaluate().scalars() == evaluate(PREDS, TARGETS).scalars()
    with pytest.raises(InputError, match="no 'labels'"):
        evaluate(PREDS[:1], [{"image_id": 0, "classes": [1]}])


@pytest.mark.parametrize(
    "rules",
    [
        {"matching": "COCO"},
        {"interpolation": "101"},
        {"iou_thresholds": (50,)},
        {"max_detections": (0,)},
        {"ignored_by": "iscrowd"},
        {"ignored_by": ("occluded",)},
        {"reusable_by": ("difficult",)},
        {"area_ranges": (("odd", 9, 1),)},
    ],
    ids=str,
)
def test_a_protocol_is_checked(rules):
    with pytest.raises(InputError, match=next(iter(rules))):
        Protocol("Mine", **rules)


def test_a_protocol_means_what_the_options_mean():
    rules = Protocol("Mine", interpolation="11-point", max_detections=[50, 1])
    options = {"interpolation": "11-point", "max_detection_thresholds": [1, 50]}
    assert fed(PREDS, TARGETS, protocol=rules).compute() == fed(PREDS, TARGETS, **options).compute()
    copy = MeanAveragePrecision(iou_type="keypoints", protocol=Protocol("Mine"))
    assert copy.max_detection_thresholds == [20] and "small" not in copy.area_ranges
