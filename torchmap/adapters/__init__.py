"""Turn other libraries' outputs and targets into what `update()` takes, in pixels."""

from torchmap.adapters.detr import detr_targets
from torchmap.adapters.huggingface import (
    huggingface_canvases,
    huggingface_preds,
    huggingface_targets,
)
from torchmap.adapters.ultralytics import ultralytics_preds, ultralytics_targets

__all__ = [
    "detr_targets",
    "huggingface_canvases",
    "huggingface_preds",
    "huggingface_targets",
    "ultralytics_preds",
    "ultralytics_targets",
]
