"""Where in its image each detection and target lies, whatever its shape."""

from __future__ import annotations

import numpy as np

from torchmap.arrays.backend import to_numpy
from torchmap.geometry import shapes_of
from torchmap.geometry.boxes import upright_bounds
from torchmap.geometry.keypoints import Keypoints
from torchmap.results.evaluation import Evaluation
from torchmap.results.tables import BoxColumn
from torchmap.structures import Batch, Objects


def bounds_of(objects: Objects, batch: Batch, result: Evaluation) -> np.ndarray:
    """The low and the high corner around each row's box, or else its keypoints; NaN for neither."""
    if result.view.iou_type == "keypoints":
        shapes = shapes_of(objects, batch, "keypoints", result.options)
        assert isinstance(shapes, Keypoints)
        return to_numpy(shapes.bounds).T
    if objects.boxes is None:
        return np.full((len(objects), 4), np.nan)
    return to_numpy(upright_bounds(objects.boxes, result.options.box_format))


def box_column(bounds: np.ndarray, digits: int) -> BoxColumn:
    with np.errstate(over="ignore"):
        return BoxColumn(zip(*bounds.round(digits).T.tolist()), bounds.shape[1])
