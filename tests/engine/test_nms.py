import pytest
import torch
import torchvision
from support.references import iou
from support.scenes import assert_same, fed, scene

from torchmap import InputError, batched_nms, box_iou, evaluate
from torchmap.epoch import state


def nms_by_class(boxes, scores, labels, threshold):
    """torchvision on each class alone, with scores made distinct in their stable order."""
    order = scores.double().argsort(descending=True, stable=True)
    distinct = -order.argsort().double()
    kept = torch.zeros(len(scores), dtype=torch.bool)
    for label in labels.unique():
        rows = (labels == label).nonzero()[:, 0]
        kept[rows[torchvision.ops.nms(boxes[rows].double(), distinct[rows], threshold)]] = True
    return order[kept[order]]


@pytest.mark.parametrize("threshold", [0, 0.1, 0.25, 0.5, 0.6, 0.9, 1])
@pytest.mark.parametrize("seed", range(4))
def test_keeps_what_torchvision_keeps(seed, threshold, device):
    for image in scene(seed, images=3, objects=30, detections=600)[0]:
        columns = image["boxes"], image["scores"], image["labels"]
        kept = batched_nms(*(column.to(device) for column in columns), threshold)
        assert torch.equal(kept.cpu(), nms_by_class(*columns, threshold))


@pytest.mark.parametrize("oddity", ["negative", "labels", "half", "nan", "infinite", "inverted"])
def test_inputs_that_break_the_coordinate_trick(oddity):
    torch.manual_seed(0)
    corner = torch.rand(200, 2) * 100
    boxes, scores = torch.cat([corner, corner + 20 + torch.rand(200, 2) * 30], 1), torch.rand(200)
    labels = torch.randint(3, (200,))
    if oddity == "negative":
        boxes -= 140
    elif oddity == "labels":
        labels = labels * 2**40 + 20_001
    elif oddity == "half":
        boxes, scores = boxes.half(), scores.half()
    else:
        boxes[scores.argmax(), 2] = {"nan": torch.nan, "infinite": torch.inf, "inverted": -5}[
            oddity
        ]
    assert torch.equal(
        batched_nms(boxes, scores, labels, 0.4), nms_by_class(boxes, scores, labels, 0.4)
    )


def test_worked_example():
    boxes = torch.tensor([[0, 0, 100, 100], [0, 0, 100, 82], [0, 0, 100, 74], [0, 0, 100, 5]])
    assert box_iou(boxes[:1], boxes)[0].tolist() == [1, 0.82, 0.74, 0.05]
    assert batched_nms(
        boxes, torch.tensor([0.95, 0.9, 0.85, 0.8]), torch.zeros(4), 0.5
    ).tolist() == [0, 3]


def test_images_are_kept_apart():
    boxes, images = torch.tensor([[0.0, 0, 9, 9]] * 3), torch.tensor([2**50, 7, 7])
    assert batched_nms(boxes, torch.ones(3), torch.zeros(3), 0.5, images=images).tolist() == [0, 1]


@pytest.mark.parametrize("backlog", [1, 100, 10**6])
def test_the_metric_suppresses_before_the_cap(backlog, monkeypatch, device):
    monkeypatch.setattr(state, "block_size", lambda device: 2 * backlog)
    preds, targets = scene(5, detections=80)
    kept = [nms_by_class(p["boxes"], p["scores"], p["labels"], 0.5) for p in preds]
    thinned = [{key: value[rows] for key, value in p.items()} for p, rows in zip(preds, kept)]
    caps = {"max_detection_thresholds": [2, 5]}
    result = fed(preds, targets, device=device, nms_iou_threshold=0.5, **caps).evaluate()
    assert_same(result, fed(thinned, targets, device=device, **caps).evaluate())


def test_score_threshold_is_inclusive():
    preds, targets = scene(5)
    high = [{key: value[p["scores"] >= 0.7] for key, value in p.items()} for p in preds]
    assert (
        evaluate(preds, targets, score_threshold=0.7).scalars() == evaluate(high, targets).scalars()
    )


def test_pairwise_iou(device):
    boxes = torch.cat([p["boxes"] for p in scene(0)[0]])
    expected = [[iou(a, b) for b in boxes[:9].tolist()] for a in boxes.tolist()]
    assert box_iou(boxes.to(device), boxes[:9].to(device)).tolist() == expected
    assert box_iou(torch.tensor([[1, 1, 5, 4]]), torch.tensor([[3, 2, 7, 6]])).item() == 1 / 6
    assert box_iou(torch.zeros(1, 4), torch.zeros(1, 4)).item() == 0
    assert box_iou(torch.zeros(0, 4), boxes).shape == (0, len(boxes))
    assert box_iou(boxes, torch.zeros(0)).shape == (len(boxes), 0)


def test_bad_arguments():
    boxes, ones = torch.zeros(2, 4), torch.ones(2)
    assert batched_nms(boxes[:0], ones[:0], ones[:0], 0.5).tolist() == []
    with pytest.raises(InputError, match=r"scores must be \(2,\)"):
        batched_nms(boxes, ones[:1], ones, 0.5)
    with pytest.raises(InputError, match="NaN"):
        batched_nms(boxes, ones * torch.nan, ones, 0.5)
    with pytest.raises(InputError, match="between 0 and 1"):
        batched_nms(boxes, ones, ones, 50)
