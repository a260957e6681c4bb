"""Explain an `Evaluation`. Everything here reads the engine's matches, so it agrees with the AP.

Where a function takes `iou`, the default is 0.5, or the lowest threshold if 0.5 is not among them.
"""

from torchmap.analysis.confusion import ConfusionMatrix, confusion_matrix
from torchmap.analysis.detections import matches, ranked_detections
from torchmap.analysis.groups import slices
from torchmap.analysis.images import per_image, subset, worst_images
from torchmap.analysis.labels import label_errors
from torchmap.analysis.nms import nms_sweep
from torchmap.analysis.operating import OperatingPoint, best_f1, operating_point, pr_curve
from torchmap.analysis.protocols import reconcile
from torchmap.analysis.sensitivity import Froc, froc
from torchmap.analysis.thresholds import Calibration, calibration, confidence_for
from torchmap.analysis.tide import error_breakdown
from torchmap.analysis.uncertainty import bootstrap, compare, resampled
from torchmap.results.tables import Table

__all__ = [
    "Calibration",
    "ConfusionMatrix",
    "Froc",
    "OperatingPoint",
    "Table",
    "best_f1",
    "bootstrap",
    "calibration",
    "compare",
    "confidence_for",
    "confusion_matrix",
    "error_breakdown",
    "froc",
    "label_errors",
    "matches",
    "nms_sweep",
    "operating_point",
    "per_image",
    "pr_curve",
    "ranked_detections",
    "reconcile",
    "resampled",
    "slices",
    "subset",
    "worst_images",
]
