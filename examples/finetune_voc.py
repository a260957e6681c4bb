"""Fine-tune a torchvision detector on a VOC-style folder, and keep its best checkpoint.

python examples/finetune_voc.py FOLDER

The folder holds Annotations/, JPEGImages/, and train.txt and val.txt in ImageSets/Main/.
"""

import argparse
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision.io import decode_image
from torchvision.models import detection

from torchmap import MeanAveragePrecisionCallback
from torchmap.io import Annotations, read_ground_truth


class VocImages(Dataset):
    def __init__(self, folder: Path, truth: Annotations, split: str) -> None:
        self.folder, self.truth = folder, truth
        self.stems = (folder / "ImageSets" / "Main" / f"{split}.txt").read_text().split()
        self.index = {image.stem: index for index, image in enumerate(truth.images)}

    def __len__(self) -> int:
        return len(self.stems)

    def __getitem__(self, item: int) -> tuple[Tensor, dict[str, Tensor]]:
        stem, boxes = self.stems[item], self.truth.boxes
        # torchvision refuses to train on empty boxes, and keeps label 0 for the background.
        rows = (self.truth.image == self.index[stem]) & (boxes[:, 2:] > boxes[:, :2]).all(1)
        target = {
            "boxes": torch.tensor(boxes[rows], dtype=torch.float32),
            "labels": torch.tensor(self.truth.category[rows] + 1),
        }
        return decode_image(str(self.folder / "JPEGImages" / f"{stem}.jpg"), "RGB") / 255, target


class Detector(lightning.LightningModule):
    def __init__(self, classes: int, pretrained: bool) -> None:
        super().__init__()
        self.model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(
            weights="DEFAULT" if pretrained else None, weights_backbone=None
        )
        features = self.model.roi_heads.box_predictor.cls_score.in_features
        predictor = detection.faster_rcnn.FastRCNNPredictor(features, classes + 1)
        self.model.roi_heads.box_predictor = predictor

    def training_step(self, batch: Any) -> Tensor:
        return sum(self.model(*batch).values())

    def validation_step(self, batch: Any) -> list[dict[str, Tensor]]:
        return self.model(batch[0])  # the callback finds the targets in the batch

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), 3e-4)


def collate(samples: list[Any]) -> tuple[Any, ...]:
    return tuple(zip(*samples))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batches", type=int, help="at most this many in an epoch")
    parser.add_argument("--from-scratch", action="store_true", help="download no weights")
    args = parser.parse_args()
    lightning.seed_everything(0)

    truth = read_ground_truth(args.folder / "Annotations")
    names = dict(enumerate((category.name for category in truth.categories), 1))
    train, val = (
        DataLoader(VocImages(args.folder, truth, split), 4, split == "train", collate_fn=collate)
        for split in ("train", "val")
    )
    callback = MeanAveragePrecisionCallback(class_metrics=True, class_names=names)
    best = ModelCheckpoint(monitor="val_map", mode="max", filename="{epoch}-{val_map:.3f}")
    trainer = lightning.Trainer(
        callbacks=[callback, best],
        max_epochs=args.epochs,
        limit_train_batches=args.batches,
        limit_val_batches=args.batches,
    )
    trainer.fit(Detector(len(names), not args.from_scratch), train, val)
    if trainer.is_global_zero:
        print(f"{callback.evaluation}\n\nBest checkpoint: {best.best_model_path}")


if __name__ == "__main__":
    main()
