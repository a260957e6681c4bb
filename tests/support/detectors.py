"""A Hugging Face detector that replays known boxes, and its data."""

import torch
import torch.distributed as dist
import transformers
from PIL import Image

from support.scenes import scene

SIDE = 320
PROCESSORS = {
    "padded": lambda: transformers.DetrImageProcessor(
        size={"max_height": SIDE, "max_width": SIDE}, pad_size={"height": SIDE, "width": SIDE}
    ),
    "stretched": lambda: transformers.RTDetrImageProcessor(size={"height": SIDE, "width": SIDE}),
}
SIZES = [(400, 640), (640, 320)]  # they resize without rounding
QUERIES, CLASSES = 30, 3


def data(images=11):
    """Predictions and targets in pixels, with `QUERIES` predictions in each image."""
    preds, targets = scene(8, images, detections=QUERIES, ties=False)
    generator = torch.Generator().manual_seed(0)
    for pred, target in zip(preds, targets):
        del target["iscrowd"]
        target["boxes"] = (target["boxes"] + 40) * 1.013 + torch.tensor([0, 0, 1, 1])
        more = QUERIES - len(pred["labels"])
        pred["boxes"] = torch.cat(
            [(pred["boxes"] + 40) * 1.011, torch.tensor([[1.0, 1, 9, 9]] * more).view(-1, 4)]
        )
        pred["labels"] = torch.cat([pred["labels"], torch.zeros(more).long()])
        pred["scores"] = 0.2 + torch.rand(QUERIES, generator=generator) * 0.7
    return preds, targets


class Replay(torch.nn.Module):
    def __init__(self, preds, kind, of_canvas):
        super().__init__()
        self.config = transformers.PretrainedConfig(
            id2label=dict(enumerate(["cat", "small", "a/b"]))
        )
        self.weight, self.heads = torch.nn.Parameter(torch.zeros(1)), []
        for index, pred in enumerate(preds):
            chances = torch.nn.functional.one_hot(pred["labels"], CLASSES) * pred["scores"][:, None]
            logits = torch.cat([chances, 1 - pred["scores"][:, None]], 1).log()
            height, width = (640, 640) if of_canvas else SIZES[index % 2]
            low, high = (pred["boxes"] / torch.tensor([width, height] * 2)).split(2, 1)
            boxes = torch.cat([(low + high) / 2, high - low], 1)
            self.heads.append((logits if kind == "padded" else chances.logit(), boxes))

    def forward(self, pixel_values, labels):
        logits, boxes = map(torch.stack, zip(*(self.heads[label["image_id"]] for label in labels)))
        logits, boxes = logits.to(self.weight.device), boxes.to(self.weight.device)
        loss = self.weight.sum()
        return {"loss": loss, "loss_dict": {"all": loss}, "logits": logits, "pred_boxes": boxes}


def trainer_for(metrics, kind, folder, of_canvas=None, images=11, **arguments):
    preds, targets = data(images)
    samples = []
    for index, target in enumerate(targets):
        boxes = torch.cat(
            [target["boxes"][:, :2], target["boxes"][:, 2:] - target["boxes"][:, :2]], 1
        )
        objects = [
            {"bbox": box, "area": box[2] * box[3], "category_id": label}
            for box, label in zip(boxes.tolist(), target["labels"].tolist())
        ]
        picture = Image.new("RGB", SIZES[index % 2][::-1])
        inputs = metrics.processor(
            picture, {"image_id": index, "annotations": objects}, return_tensors="pt"
        )
        samples.append(inputs["labels"][0])
    settings = {
        "use_cpu": not (dist.is_initialized() and dist.get_backend() == "nccl"),  # it has no CPU
        "report_to": [],
        "disable_tqdm": True,
        "remove_unused_columns": False,
    }
    return transformers.Trainer(
        Replay(preds, kind, kind == "padded" if of_canvas is None else of_canvas),
        transformers.TrainingArguments(
            folder, per_device_eval_batch_size=4, label_names=["labels"], **settings, **arguments
        ),
        lambda labels: {"pixel_values": torch.zeros(len(labels), 1), "labels": labels},
        eval_dataset=samples,
        compute_metrics=metrics,
    )
