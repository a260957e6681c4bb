"""Exact, fast detection mAP for PyTorch and Lightning.

Names load on first use: torch, torchmetrics and Lightning each take seconds to import, and files
are scored without them. The command sets NumPy up before that is imported.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from torchmap.errors import InputError, LimitError, TorchmapWarning

__version__ = "0.3.0"
__all__ = [  # not `io`, which would shadow the standard library's
    "COCOeval",
    "CocoEvaluator",
    "Evaluation",
    "InputError",
    "LimitError",
    "MeanAveragePrecision",
    "MeanAveragePrecisionCallback",
    "Protocol",
    "TorchmapWarning",
    "TrainerMetrics",
    "adapters",
    "analysis",
    "batched_nms",
    "box_iou",
    "evaluate",
    "load",
    "plots",
]
_PACKAGES = ("adapters", "analysis", "io", "plots", "protocols")
_MODULE_OF = {
    "COCOeval": "integrations.coco",
    "CocoEvaluator": "integrations.references",
    "TrainerMetrics": "integrations.huggingface",
    "Evaluation": "results.evaluation",
    "MeanAveragePrecision": "metric",
    "MeanAveragePrecisionCallback": "integrations.lightning.callback",
    "Protocol": "protocols",
    "batched_nms": "ops",
    "box_iou": "ops",
    "evaluate": "functional",
    "load": "stored.run",
}

if TYPE_CHECKING:
    from torchmap import adapters, analysis, plots
    from torchmap import io as io
    from torchmap import protocols as protocols
    from torchmap.functional import evaluate
    from torchmap.integrations.coco import COCOeval
    from torchmap.integrations.huggingface import TrainerMetrics
    from torchmap.integrations.lightning.callback import MeanAveragePrecisionCallback
    from torchmap.integrations.references import CocoEvaluator
    from torchmap.metric import MeanAveragePrecision
    from torchmap.ops import batched_nms, box_iou
    from torchmap.protocols import Protocol
    from torchmap.results.evaluation import Evaluation
    from torchmap.stored.run import load
else:  # hidden from type checkers, which would otherwise accept any name

    def __getattr__(name: str) -> object:
        if name in _MODULE_OF:
            return getattr(import_module(f"torchmap.{_MODULE_OF[name]}"), name)
        if name in _PACKAGES:
            return import_module(f"torchmap.{name}")
        raise AttributeError(f"module 'torchmap' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_PACKAGES})
