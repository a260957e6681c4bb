"""Seeded inputs that are full of ties, and helpers to feed them."""

import numpy as np
import torch
from torchvision.ops import box_convert

from torchmap import MeanAveragePrecision


def pred(boxes, scores, labels=None, **more):
    labels = [0] * len(scores) if labels is None else labels
    return target(boxes, labels, **more) | {"scores": torch.tensor(scores, dtype=torch.float32)}


def target(boxes, labels=None, **more):
    labels = [0] * len(boxes) if labels is None else labels
    image = {"boxes": torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4)}
    image["labels"] = torch.tensor(labels, dtype=torch.int64)
    return image | {key: torch.tensor(value) for key, value in more.items()}


def scene(seed, images=12, classes=3, objects=8, detections=25, ties=True):
    """xyxy boxes on a coarse grid, so that IoUs tie and land on thresholds and size limits."""
    rng = np.random.default_rng(seed)
    preds, targets = [], []
    for _ in range(images):
        n, d = (
            int(rng.integers(0, most + 1) * (rng.random() > 0.1)) for most in (objects, detections)
        )
        corner, sides = (
            rng.integers(-2, 6, (n + d, 2)) * 16,
            rng.choice([8, 32, 40, 96, 120], (n + d, 2)),
        )
        boxes, labels = np.hstack([corner, corner + sides]), rng.integers(0, classes, n + d)
        for row in range(1, n + d):  # most boxes are near copies of a target
            if n and rng.random() < (0.3 if row < n else 0.8):
                source = rng.integers(0, min(row, n))
                boxes[row] = boxes[source] + rng.choice([0, 0, 0, 4, -4, 8], 4)
                boxes[row, 2:] = np.maximum(boxes[row, 2:], boxes[row, :2])
                labels[row] = labels[source] if rng.random() < 0.8 else labels[row]
        scores = rng.integers(1, 10, d) / 10 if ties else rng.random(d)
        preds.append(pred(boxes[n:].tolist(), scores.tolist(), labels[n:].tolist()))
        crowd = (rng.random(n) < 0.15).astype(np.int64)
        targets.append(target(boxes[:n].tolist(), labels[:n].tolist(), iscrowd=crowd))
    return preds, targets


def with_ids(targets, ids=None):
    return [t | {"image_id": i} for t, i in zip(targets, ids or range(len(targets)))]


def to_device(images, device):
    return [{k: v.to(device) if torch.is_tensor(v) else v for k, v in i.items()} for i in images]


def fed(preds, targets, batch=5, device="cpu", **options):
    metric = MeanAveragePrecision(**options)
    for start in range(0, len(preds), batch):
        metric.update(
            *(to_device(side[start : start + batch], device) for side in (preds, targets))
        )
    return metric


def padded(images):
    """One dict of (B, N, ...) tensors, whose padding holds rubbish."""
    most = max(len(image["labels"]) for image in images)
    batch = {"valid": torch.stack([torch.arange(most) < len(i["labels"]) for i in images])}
    for key, example in images[0].items():
        rubbish = torch.nan if example.is_floating_point() and key != "masks" else 1
        batch[key] = example.new_full((len(images), most, *example.shape[1:]), rubbish)
        batch[key][batch["valid"]] = torch.cat([image[key] for image in images])
    return batch


def assert_same(result, expected):
    """Two evaluations agree to the last bit."""
    assert result.scalars() == expected.scalars()
    assert torch.equal(result.precision, expected.precision)
    assert torch.equal(result.recall, expected.recall)


class Counting(MeanAveragePrecision):
    """A subclass with state of its own."""

    def __init__(self):
        super().__init__()
        self.add_state("images", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, preds, target):
        super().update(preds, target)
        self.images += len(preds)

    def compute(self):
        return super().compute() | {"images": int(self.images)}


def mask_scene(seed, keep_boxes=False):
    """Boxes drawn on a canvas, with holes; some masks are empty and some are full."""
    rng = np.random.default_rng(seed)
    preds, targets = scene(seed, images=8, detections=15)
    for image in preds + targets:
        masks = np.zeros((len(image["labels"]), 130, 150), bool)
        for mask, (x1, y1, x2, y2) in zip(masks, image["boxes"].clamp(min=0).long().tolist()):
            mask[y1:y2, x1:x2] = True
            if rng.random() < 0.3:
                mask &= rng.random(mask.shape) < 0.9
            if rng.random() < 0.1:
                mask[:] = rng.random() < 0.5
        image["masks"] = torch.from_numpy(masks)
        if not keep_boxes:
            del image["boxes"]
    return preds, targets


def keypoint_scene(seed, points=17, boxes=True):
    """A fixed skeleton in every box, with noise. Some targets label no point at all."""
    rng = np.random.default_rng(seed)
    skeleton = rng.random((points, 2))
    preds, targets = scene(seed, classes=2, detections=50)
    for image in preds + targets:
        image["boxes"][:, 2:].clamp_(min=image["boxes"][:, :2] + 4)  # a skeleton needs a scale
        corners = image["boxes"].numpy()[:, None]
        xy = corners[..., :2] + skeleton * (corners[..., 2:] - corners[..., :2])
        xy += rng.normal(0, 1, xy.shape) * rng.choice([0, 1, 4], (len(xy), 1, 1))
        labelled = rng.integers(0, 3, (len(xy), points, 1)) * (rng.random((len(xy), 1, 1)) < 0.8)
        image["keypoints"] = torch.tensor(np.concatenate([xy, labelled], -1), dtype=torch.float32)
        if not boxes and "scores" in image:
            del image["boxes"]
    return preds, targets


def rotated_scene(seed):
    """cxcywhr boxes in general position."""
    generator = torch.Generator().manual_seed(seed)
    preds, targets = scene(seed, classes=2)
    for image in preds + targets:
        boxes = box_convert(image["boxes"].double(), "xyxy", "cxcywh")
        boxes = torch.cat([boxes, 37.0 * image["labels"][:, None] + 11 * seed], 1)
        image["boxes"] = boxes + 3 * torch.rand(
            boxes.shape, generator=generator, dtype=torch.float64
        )
    return preds, targets


def solid_scene(seed, **sizes):
    """xyzxyz boxes, whose depths lie on a coarse grid too."""
    generator = torch.Generator().manual_seed(seed)
    preds, targets = scene(seed, **sizes)
    for image in preds + targets:
        near, depth = 4 * torch.randint(2, (2, len(image["labels"]), 1), generator=generator)
        low, high = image["boxes"][:, :2], image["boxes"][:, 2:]
        image["boxes"] = torch.cat([low, near, high, near + depth + 16], 1)
    return preds, targets


def lvis_scene(seed):
    """Six classes, with the lists of those that each image was checked for."""
    rng = np.random.default_rng(seed)
    preds, targets = scene(seed, images=15, classes=6, detections=40)
    for image in targets:
        image["ignore"] = image.pop("iscrowd")
        image["neg_category_ids"] = [
            k for k in range(6) if k not in image["labels"] and rng.random() < 0.5
        ]
        image["not_exhaustive_category_ids"] = [k for k in range(6) if rng.random() < 0.2]
    return preds, targets
