"""Exact, fast detection mAP for PyTorch and Lightning.

Names load on first use: torchmetrics and Lightning each take seconds to import, and the
command's `--help` needs not even torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from torchmap.errors import InputError, LimitError, TorchmapWarning
from torchmap.protocols import Protocol

if TYPE_CHECKING:
    from torchmap import adapters, analysis, io, plots
    from torchmap.callback import MeanAveragePrecisionCallback
    from torchmap.evaluation import Evaluation
    from torchmap.metric import MeanAveragePrecision
    from torchmap.ops import batched_nms, box_iou
    from torchmap.pipeline import evaluate

__version__ = "0.1.0"
__all__ = [
    "Evaluation",
    "InputError",
    "LimitError",
    "MeanAveragePrecision",
    "MeanAveragePrecisionCallback",
    "Protocol",
    "TorchmapWarning",
    "adapters",
    "analysis",
    "batched_nms",
    "box_iou",
    "evaluate",
    "io",
    "plots",
]

_MODULE_OF = {
    "Evaluation": "evaluation",
    "MeanAveragePrecision": "metric",
    "MeanAveragePrecisionCallback": "callback",
    "batched_nms": "ops",
    "box_iou": "ops",
    "evaluate": "pipeline",
}


def __getattr__(name: str) -> Any:
    if name in _MODULE_OF:
        return getattr(import_module(f"torchmap.{_MODULE_OF[name]}"), name)
    if name in __all__:
        return import_module(f"torchmap.{name}")
    raise AttributeError(f"module 'torchmap' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
