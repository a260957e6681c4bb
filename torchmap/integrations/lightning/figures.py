"""Send the plots to the loggers that take pictures."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image

from torchmap import plots
from torchmap.results.evaluation import Evaluation


def _to_tensorboard(logger: Any, name: str, figure: Any, step: int) -> None:
    logger.experiment.add_figure(name, figure, step, close=False)


def _to_wandb(logger: Any, name: str, figure: Any, step: int) -> None:
    figure.savefig(picture := io.BytesIO(), format="png")
    logger.log_image(name, [Image.open(picture)], step=step)


def _to_mlflow(logger: Any, name: str, figure: Any, step: int) -> None:
    logger.experiment.log_figure(logger.run_id, figure, f"{name}/step_{step}.png")


_SENDERS: dict[str, Callable[[Any, str, Any, int], None]] = {
    "TensorBoardLogger": _to_tensorboard,
    "WandbLogger": _to_wandb,
    "MLFlowLogger": _to_mlflow,
}


def log_figures(result: Evaluation, prefix: str, loggers: Sequence[Any], step: int) -> None:
    senders = [
        (logger, send)
        for logger in loggers
        for name, send in _SENDERS.items()
        if any(kind.__name__ == name for kind in type(logger).__mro__)  # of either package
    ]
    for kind, part in result.parts.items() if senders else ():
        for name, figure in plots.all_figures(part).items():
            for logger, send in senders:
                send(logger, f"{prefix}/{kind}{name}", figure, step)
