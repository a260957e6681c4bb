import pytest
import torch

from torchmap import InputError, adapters, evaluate

BOXES = torch.tensor([[[0.5, 0.5, 0.5, 0.25], [0.25, 0.25, 0.125, 0.125]]])
PIXELS = [[100, 75, 300, 125], [75, 37.5, 125, 62.5]]  # on an image 200 high and 400 wide


def test_huggingface_softmax_leaves_out_the_last_class():
    outputs = {"logits": torch.tensor([[[1.0, 3, 4], [6, 1, 1]]]).log(), "pred_boxes": BOXES}
    preds = adapters.huggingface_preds(outputs, [torch.tensor([200, 400])], activation="softmax")
    assert preds["boxes"].tolist() == [PIXELS] and preds["labels"].tolist() == [[1, 0]]
    assert preds["scores"][0].tolist() == pytest.approx([3 / 8, 6 / 8])


def test_huggingface_sigmoid_takes_the_best_pairs():
    outputs = {"logits": torch.tensor([[[0.1, 0.7], [0.8, 0.9]]]).logit(), "pred_boxes": BOXES}
    preds = adapters.huggingface_preds(outputs, (200, 400), activation="sigmoid", top_k=3)
    assert preds["boxes"].tolist() == [[PIXELS[1], PIXELS[1], PIXELS[0]]]
    assert preds["labels"].tolist() == [[1, 0, 1]]


def test_huggingface_targets_return_to_the_original_size():
    label = {
        "boxes": BOXES[0],
        "class_labels": torch.tensor([1, 0]),
        "area": torch.tensor([400, 40]),
    }
    label |= {
        "orig_size": torch.tensor([200, 400]),
        "size": torch.tensor([400, 800]),
        "image_id": torch.tensor([9]),
    }
    (target,) = adapters.huggingface_targets([label])
    assert target["boxes"].tolist() == PIXELS and target["area"].tolist() == [100, 10]
    with pytest.raises(InputError, match="orig_size"):
        adapters.huggingface_targets([{"boxes": BOXES[0], "class_labels": [1, 0]}])


def test_ultralytics_rows_and_flat_targets():
    flat = torch.cat([torch.tensor([[2.0, 7], [0, 3]]), BOXES[0]], 1)
    rows = [[[*PIXELS[1], 0.9, 3]], [], [[*PIXELS[0], 0.8, 7]], []]
    preds = adapters.ultralytics_preds([torch.tensor(image) for image in rows])
    for form in (flat, {"batch_idx": flat[:, 0], "cls": flat[:, 1:2], "bboxes": flat[:, 2:]}):
        targets = adapters.ultralytics_targets(form, (200, 400), batch_size=4)
        assert [t["boxes"].tolist() for t in targets] == [[PIXELS[1]], [], [PIXELS[0]], []]
        assert evaluate(preds, targets).scalars()["map"] == 1
    with pytest.raises(InputError, match="batch of 2"):
        adapters.ultralytics_targets(flat, (200, 400), batch_size=2)
    with pytest.raises(InputError, match=r"\(N, 6\)"):
        adapters.ultralytics_preds([torch.zeros(3, 7)])
