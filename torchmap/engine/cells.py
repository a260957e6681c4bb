"""A cell is one class in one image. Only rows of the same cell are ever compared."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from torchmap.primitives import distinct

_WIDEST_SPAN = 1 << 16  # labels spread wider than this are renumbered


def number_cells(images: Sequence[Tensor], labels: Sequence[Tensor]) -> list[Tensor]:
    """For several tables, a common number for each row's (image, label), ordered by image."""
    ends = [end for column in labels if column.shape[0] for end in column.aminmax()]
    bounds = torch.stack(ends).tolist() if ends else [0]
    low, span = min(bounds), max(bounds) - min(bounds) + 1
    if span > _WIDEST_SPAN:
        classes = distinct(torch.cat(list(labels)))
        labels = [torch.searchsorted(classes, column) for column in labels]
        low, span = 0, classes.shape[0]
    return [(label - low).add_(image, alpha=span) for image, label in zip(images, labels)]
