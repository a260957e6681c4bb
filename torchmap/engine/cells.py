"""A cell is one class in one image. Only rows of the same cell are ever compared."""

from __future__ import annotations

from collections.abc import Sequence

from torchmap.backend import Array, bounds, concat, search
from torchmap.primitives import distinct

_WIDEST_SPAN = 1 << 16  # labels spread wider than this are renumbered


def number_cells(images: Sequence[Array], labels: Sequence[Array]) -> list[Array]:
    """For several tables, a common number for each row's (image, label), ordered by image."""
    ends = [end for pair in bounds([column for column in labels if len(column)]) for end in pair]
    low = min(ends, default=0)
    span = max(ends, default=0) - low + 1
    if span > _WIDEST_SPAN:
        classes = distinct(concat(labels))
        labels, low, span = [search(classes, column) for column in labels], 0, len(classes)
    return [image * span + (label - low) for image, label in zip(images, labels)]
