"""Train a tiny detector on generated shapes, and watch its mAP rise. Under a minute on two cores.

python examples/shapes.py [--epochs N]
"""

import argparse
import logging
import warnings

import lightning
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader
from torchvision.ops import generalized_box_iou_loss, sigmoid_focal_loss

from torchmap import MeanAveragePrecisionCallback

SIZE, STRIDE, CLASSES = 64, 8, ["square", "disc", "cross"]
Sample = tuple[Tensor, dict[str, Tensor]]
Batch = tuple[Tensor, list[dict[str, Tensor]]]


def draw() -> Sample:
    """A noisy picture of one to three shapes."""
    image, count = 0.2 * torch.rand(3, SIZE, SIZE), int(torch.randint(1, 4, ()))
    labels, radii = torch.randint(len(CLASSES), (count,)), 6 + 12 * torch.rand(count, 1)
    centres = radii + (SIZE - 2 * radii) * torch.rand(count, 2)
    pixels = torch.arange(SIZE) + 0.5
    for label, radius, (x, y) in zip(labels, radii, centres):
        dx, dy = (pixels - x).abs() / radius, (pixels[:, None] - y).abs() / radius
        square = torch.maximum(dx, dy) < 1
        mask = (square, dx**2 + dy**2 < 1, square & (torch.minimum(dx, dy) < 0.3))[label]
        image[:, mask] = 0.3 + 0.7 * torch.rand(3, 1)
    return image, {"boxes": torch.cat([centres - radii, centres + radii], 1), "labels": labels}


def collate(samples: list[Sample]) -> Batch:
    images, targets = zip(*samples)
    return torch.stack(images), list(targets)


class Detector(lightning.LightningModule):
    """Each cell of an 8 x 8 grid predicts class scores and a box, so NMS has work to do."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs, stride in [(3, 16, 2), (16, 32, 2), (32, 64, 2), *[(64, 64, 1)] * 2]:
            layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
        self.net = nn.Sequential(*layers, nn.Conv2d(64, len(CLASSES) + 4, 1))
        steps = torch.arange(STRIDE / 2, SIZE, STRIDE)
        self.register_buffer("cells", torch.cartesian_prod(steps, steps).flip(1))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits, sides = self.net(images).flatten(2).mT.split([len(CLASSES), 4], -1)
        sides = STRIDE * functional.softplus(sides + 1)
        return logits - 3, torch.cat([self.cells - sides[..., :2], self.cells + sides[..., 2:]], -1)

    def training_step(self, batch: Batch) -> Tensor:
        images, targets = batch
        logits, boxes = self(images)
        wanted, wanted_boxes = torch.zeros_like(logits), torch.zeros_like(boxes)
        for index, target in enumerate(targets):  # the cells near a shape's centre answer for it
            centres = (target["boxes"][:, :2] + target["boxes"][:, 2:]) / 2
            distance, nearest = torch.cdist(self.cells, centres).min(1)
            classes = functional.one_hot(target["labels"][nearest], len(CLASSES))
            wanted[index] = classes * (distance < STRIDE)[:, None]
            wanted_boxes[index] = target["boxes"][nearest]
        near = wanted.any(-1)
        class_loss = sigmoid_focal_loss(logits, wanted, reduction="sum") / near.sum()
        return class_loss + generalized_box_iou_loss(boxes[near], wanted_boxes[near], "mean")

    def validation_step(self, batch: Batch) -> dict[str, object]:
        images, targets = batch
        logits, boxes = self(images)
        scores, labels = logits.sigmoid().max(-1)
        return {"preds": {"boxes": boxes, "scores": scores, "labels": labels}, "target": targets}

    def on_train_epoch_end(self) -> None:
        logged = self.trainer.callback_metrics
        values = "  ".join(f"{key} {logged[key]:.3f}" for key in ("val_map", "val_map_50"))
        self.print(f"epoch {self.current_epoch + 1:2}  {values}")

    def configure_optimizers(self) -> object:
        optimizer = torch.optim.AdamW(self.parameters())
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--images", type=int, default=3000, help="to train on")
    args = parser.parse_args()
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", module="lightning")
    torch.manual_seed(0)
    train, val = ([draw() for _ in range(count)] for count in (args.images, 300))

    callback = MeanAveragePrecisionCallback(
        nms_iou_threshold=0.5, class_metrics=True, class_names=CLASSES
    )
    trainer = lightning.Trainer(
        callbacks=[callback],
        max_epochs=args.epochs,
        devices=1,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )
    trainer.fit(
        Detector(),
        DataLoader(train, 32, shuffle=True, collate_fn=collate),
        DataLoader(val, 32, collate_fn=collate),
    )
    print(f"\n{callback.evaluation}")


if __name__ == "__main__":
    main()
