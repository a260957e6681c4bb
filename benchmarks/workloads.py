"""Seeded synthetic validation epochs, shaped like a real detector's output.

Class frequencies are long-tailed, objects of one class cluster and overlap, and every image
holds a full quota of detections: hits, duplicates, wrong classes and background.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from pycocotools import mask as mask_tools

Image = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Shape:
    images: int
    classes: int
    objects: float  # mean per image
    detections: int  # per image
    max_det: int = 100
    size: float = 70.0  # median object side, in pixels
    canvas: float = 640.0


SHAPES = {
    "small": Shape(200, 5, 4.0, 30),  # a fine-tuning validation set
    "coco": Shape(5_000, 80, 7.3, 100),  # COCO val2017
    "dense": Shape(1_000, 1, 150.0, 300, max_det=300, size=45.0, canvas=1200.0),  # shelves, crowds
    "longtail": Shape(5_000, 1_203, 12.0, 300, max_det=300),  # LVIS vocabulary
    "large": Shape(50_000, 80, 7.3, 100),  # ten times COCO
    "street": Shape(1_500, 10, 22.0, 120, size=40.0, canvas=1280.0),
    "aerial": Shape(600, 15, 70.0, 500, max_det=500, size=24.0, canvas=1024.0),
    "sparse": Shape(20_000, 20, 2.5, 12, size=140.0, canvas=500.0),
    "indoor": Shape(3_000, 37, 9.0, 60, size=110.0, canvas=800.0),
    # Never used for tuning. Once one of them is, move it up and add another.
    "documents": Shape(2_500, 11, 13.0, 100, size=150.0, canvas=1000.0),
    "cells": Shape(800, 3, 60.0, 200, max_det=200, size=32.0, canvas=900.0),
    "wildlife": Shape(8_000, 150, 1.8, 50, size=160.0, canvas=1000.0),
}


def _corners(centre: np.ndarray, sides: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.hstack([centre - sides / 2, centre + sides / 2]).astype(np.float32))


def _image(shape: Shape, weights: np.ndarray, rng: np.random.Generator) -> tuple[Image, Image]:
    dense = shape.objects > 50
    n = int(rng.poisson(shape.objects) if dense else rng.geometric(1 / shape.objects))
    present = rng.choice(shape.classes, size=min(n, 1 + rng.poisson(2.5)), p=weights)
    group = np.minimum(rng.geometric(0.45, n) - 1, len(present) - 1)
    labels = present[group]
    side = shape.size * np.exp(rng.normal(0, 0.3 if dense else 0.95, (n, 1)))
    sides = np.clip(side * np.exp(rng.normal(0, 0.3, (n, 2))), 3, shape.canvas)
    if dense:
        centre = rng.uniform(0, shape.canvas, (n, 2))
    else:
        centre = rng.uniform(0, shape.canvas, (len(present), 2))[group] + rng.normal(0, 60, (n, 2))

    d = shape.detections
    source = np.concatenate([np.arange(n), rng.integers(0, n, d)])[:d]
    first = np.arange(d) < n
    background = ~first & (rng.random(d) < 0.35)
    noise = np.where(first, 0.055, 0.2) * np.exp(rng.normal(0, 0.55, d))
    noise = np.minimum(noise, 0.8)[:, None]
    det_centre = centre[source] + rng.normal(0, 1, (d, 2)) * noise * sides[source]
    det_centre[background] = rng.uniform(0, shape.canvas, (int(background.sum()), 2))
    det_sides = sides[source] * np.exp(rng.normal(0, 1, (d, 2)) * noise)
    wrong = rng.random(d) < np.where(first, 0.1, 0.5)
    det_labels = np.where(wrong, rng.choice(shape.classes, size=d, p=weights), labels[source])
    logits = np.where(first, 0.6, -2.6) - 3 * noise[:, 0] + rng.normal(0, 1.2, d)
    scores = 1 / (1 + np.exp(-logits))
    order = np.argsort(-scores)

    pred = {
        "boxes": _corners(det_centre[order], det_sides[order]),
        "scores": torch.from_numpy(scores[order].astype(np.float32)),
        "labels": torch.from_numpy(det_labels[order].astype(np.int64)),
    }
    target = {
        "boxes": _corners(centre, sides),
        "labels": torch.from_numpy(labels.astype(np.int64)),
        "iscrowd": torch.from_numpy((rng.random(n) < (0 if dense else 0.012)).astype(np.int64)),
    }
    return pred, target


def epoch(shape: Shape, seed: int = 0) -> tuple[list[Image], list[Image]]:
    """Predictions and targets, one dict per image, boxes as float32 xyxy."""
    rng = np.random.default_rng(seed)
    weights = 1 / np.arange(1, shape.classes + 1) ** 1.05
    weights /= weights.sum()
    pairs = [_image(shape, weights, rng) for _ in range(shape.images)]
    return [p for p, _ in pairs], [t for _, t in pairs]


def with_lvis_lists(targets: list[Image], classes: int, seed: int) -> list[dict[str, object]]:
    """About eight negative classes for each image, and a tenth of its own not exhaustive."""
    rng, listed = np.random.default_rng(seed), []
    for target in targets:
        present = np.unique(target["labels"])
        negative = np.setdiff1d(rng.integers(0, classes, 8), present)
        partial = present[rng.random(len(present)) < 0.1]
        lists = {
            "neg_category_ids": negative.tolist(),
            "not_exhaustive_category_ids": partial.tolist(),
        }
        listed.append(target | {"iscrowd": target["iscrowd"] * 0} | lists)
    return listed


def with_keypoints(images: list[Image], seed: int) -> list[Image]:
    """One skeleton, stretched over each box."""
    skeleton = torch.rand(17, 2, generator=torch.Generator().manual_seed(seed))
    posed = []
    for image in images:
        low, high = image["boxes"][:, None].split(2, -1)
        points = low + skeleton * (high - low)
        posed.append(image | {"keypoints": torch.nn.functional.pad(points, (0, 1), value=2.0)})
    return posed


def rotated(images: list[Image], seed: int) -> list[Image]:
    """cxcywhr boxes, turned by an angle that follows the class, give or take five degrees."""
    generator, turned = torch.Generator().manual_seed(seed), []
    for image in images:
        low, high = image["boxes"].split(2, -1)
        angle = 23.0 * image["labels"] + 5 * torch.randn(len(low), generator=generator)
        turned.append(
            image | {"boxes": torch.cat([(low + high) / 2, high - low, angle[:, None]], 1)}
        )
    return turned


def in_3d(images: list[Image]) -> list[Image]:
    """xyzxyz boxes without crowds, as deep as they are wide, at a depth that follows the place."""
    solid = []
    for image in images:
        x1, y1, x2, y2 = image["boxes"].T
        depth = (y1 + y2) / 4
        boxes = torch.stack([x1, y1, x1 + depth, x2, y2, x2 + depth], 1)
        solid.append({k: v for k, v in image.items() if k != "iscrowd"} | {"boxes": boxes})
    return solid


def with_dense_masks(images: list[Image], height: int = 480, width: int = 640) -> list[Image]:
    """The ellipse inside each box, in place of the box."""
    drawn = []
    for image in images:
        x1, y1, x2, y2 = image["boxes"].T[..., None]
        x = (2 * torch.arange(width) - x1 - x2) / (x2 - x1)
        y = (2 * torch.arange(height) - y1 - y2) / (y2 - y1)
        masks = x[:, None, :] ** 2 < 1 - y[:, :, None] ** 2
        drawn.append(
            {key: value for key, value in image.items() if key != "boxes"} | {"masks": masks}
        )
    return drawn


def ellipse_rle(box: list[float], side: int = 640) -> dict[str, object]:
    """The ellipse inside an xywh box, as compressed RLE."""
    x, y, width, height = box
    turn = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    outline = np.stack([x + width * (1 + np.cos(turn)) / 2, y + height * (1 + np.sin(turn)) / 2], 1)
    (rle,) = mask_tools.frPyObjects([outline.ravel().tolist()], side, side)
    return {"size": rle["size"], "counts": rle["counts"].decode()}
