"""Score generated detections batch by batch, and print the table."""

import torch
from torch import Tensor

from torchmap import MeanAveragePrecision

Image = dict[str, Tensor]


def make_image(image_id: int) -> tuple[Image, Image]:
    """Some objects, and two guesses at each. The closer a guess, the higher it tends to score."""
    generator = torch.Generator().manual_seed(image_id)
    count = 1 + image_id % 7
    corner, sides = torch.rand(2, count, 2, generator=generator)
    boxes = torch.cat([400 * corner, 400 * corner + 10 + 200 * sides**2], 1)
    labels = torch.randint(3, (count,), generator=generator)
    error, luck = torch.randn(2, 2 * count, 4, generator=generator)
    pred = {
        "boxes": boxes.repeat(2, 1) + 3 * error.clamp(-1.5, 1.5),
        "scores": (luck[:, 0] + 2 - error.norm(dim=1)).sigmoid(),
        "labels": labels.repeat(2),
    }
    return pred, {"boxes": boxes, "labels": labels, "image_id": torch.tensor(image_id)}


if __name__ == "__main__":
    metric = MeanAveragePrecision(nms_iou_threshold=0.5)
    for start in range(0, 101, 16):
        preds, target = zip(*map(make_image, range(101)[start : start + 16]))
        metric.update(preds, target)
    print(metric.evaluate())
