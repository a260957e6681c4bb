"""Log mAP from a Lightning `Trainer`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Unpack

import lightning.pytorch
import numpy as np
import pytorch_lightning
import torch
import torchmetrics

from torchmap import analysis
from torchmap.align.classes import CategoryIds
from torchmap.arrays.backend import moved
from torchmap.epoch.loader_pass import LoaderPass
from torchmap.epoch.state import State
from torchmap.errors import InputError, one_of
from torchmap.inputs.fields import Images
from torchmap.integrations.keys import class_keys
from torchmap.integrations.lightning.internals import loader_names, loaders_of, restart_evaluation
from torchmap.integrations.lightning.steps import (
    half_type_of,
    preds_and_target,
    refuse_rounded_targets,
)
from torchmap.options import Arguments, parse_options
from torchmap.results.evaluation import Evaluation
from torchmap.results.summary import UNDEFINED
from torchmap.scoring.ranks import refuse_other_ranks

_STEPS = {"train": "training_step", "val": "validation_step", "test": "test_step"}


class MeanAveragePrecisionCallback(lightning.pytorch.Callback, pytorch_lightning.Callback):  # type: ignore[misc]
    """Scores validation and test, and logs `val_map`, `val_map_50` and the rest.

    A step returns `{"preds": ..., "target": ...}`, a `(preds, target)` pair, or a list of
    predictions while the batch is `(images, targets)`. Undefined values are not logged.

    Args:
        train: Also score training: `True` for each epoch, or a number of batches for a window.
        extract: For any other step output: takes `(outputs, batch)`, returns `(preds, target)`.
        name: Goes into the keys, as in `val_<name>_map`, to tell two callbacks apart.
        key_style: "val_map", or "val/map" for loggers that group keys by "/".
        name_loaders: If the loaders are a dict, put its keys in place of their numbers.
        prog_bar: Show mAP on the progress bar.
        best_f1: Also log the best F1 at IoU 0.5, with its precision, recall and confidence.
        log_figures: Send the plots to TensorBoard, Weights & Biases and MLflow after each
            validation and test.
        save_best: Keep the validation with the highest mAP in this `.npz` file, for
            `torchmap.load`. With several loaders or IoU types, the first decides.
        ground_truth: Take the targets from an annotation file, as the metric does. A step then
            returns only predictions, whose `image_id`s may also be in the batch's targets.
        category_ids: The file's category id or name for each label, where they differ.
        gather_inputs: Under several ranks, also gather what the report and analyses need.
        process_group: The ranks to combine. The default is all.
        **options: Those of `MeanAveragePrecision`. `class_metrics=True` logs `val_ap_<class>`.

    Attributes:
        evaluation: The last validation or test result.
        evaluations: The last result under each prefix of the keys, such as "val" or "test_1".
    """

    def __init__(
        self,
        *,
        train: bool | int = False,
        extract: Callable[[Any, Any], tuple[Images, Images]] | None = None,
        name: str = "",
        key_style: Literal["val_map", "val/map"] = "val_map",
        name_loaders: bool = False,
        prog_bar: bool = True,
        best_f1: bool = False,
        log_figures: bool = False,
        save_best: str | None = None,
        ground_truth: Any = None,
        category_ids: CategoryIds | None = None,
        gather_inputs: bool = False,
        process_group: Any = None,
        **options: Unpack[Arguments],
    ) -> None:
        if not isinstance(train, int) or train < 0:
            raise InputError(f"train must be True, False or a number of batches; got {train!r}.")
        if log_figures:
            import torchmap.plots  # noqa: F401  (fail now, and not after an epoch, if it cannot load)
        self._empty = State.of(parse_options(**options), ground_truth, category_ids)
        self.options = self._empty.options
        self.key_style = one_of("key_style", key_style, ("val_map", "val/map"))
        self.name_loaders, self.prog_bar, self.best_f1 = name_loaders, prog_bar, best_f1
        self.train, self.extract, self.name = train, extract, name
        self.log_figures, self.process_group = log_figures, process_group
        self.gather_inputs = gather_inputs or log_figures or save_best is not None
        self.save_best, self._best = save_best, UNDEFINED
        self.evaluation: Evaluation | None = None
        self.evaluations: dict[str, Evaluation] = {}
        self._passes: dict[str, dict[int, LoaderPass]] = {stage: {} for stage in _STEPS}
        self._tested: list[str] = []
        self._half_type: torch.dtype | None = None
        self._saw_first_batch = False

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        others = (c for c in trainer.callbacks if isinstance(c, MeanAveragePrecisionCallback))
        if any(other is not self and other.name == self.name for other in others):
            raise InputError("Two mAP callbacks would log the same keys. Give one a name=.")

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._passes["train"], self._saw_first_batch = {}, False

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        self._passes["val"] = {}
        restart_evaluation(trainer)

    def on_test_start(self, trainer: Any, pl_module: Any) -> None:
        self._passes["test"], self._tested = {}, []

    def on_test_end(self, trainer: Any, pl_module: Any) -> None:
        for prefix in self._tested if trainer.test_loop.verbose else ():
            pl_module.print(f"\n{self._key(prefix, '').rstrip('_/')}: {self.evaluations[prefix]}")

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if self.train:
            self._saw_first_batch |= batch_idx == 0
            if outputs or not pl_module.automatic_optimization:  # else the step skipped the batch
                self._add("train", 0, trainer, outputs, batch)
            if self.train is not True and (batch_idx + 1) % self.train == 0:
                self._log_window(trainer, pl_module)

    def on_validation_batch_end(
        self,
        trainer: Any,
        pl_module: Any,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._add("val", dataloader_idx, trainer, outputs, batch)

    def on_test_batch_end(
        self,
        trainer: Any,
        pl_module: Any,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._add("test", dataloader_idx, trainer, outputs, batch)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if self.train is True and self._saw_first_batch:
            self._log_epoch("train", trainer, pl_module)
        elif self.train is True:
            # The run was resumed within this epoch. Monitors need their key; loggers get nothing.
            for key in [*State(self.options).score().scalars(), *["best_f1"] * self.best_f1]:
                trainer.callback_metrics[self._key("train", key)] = torch.tensor(UNDEFINED)
        elif self.train:
            self._log_window(trainer, pl_module)
        self._passes["train"] = {}

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._log_epoch("val", trainer, pl_module)

    def on_test_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._log_epoch("test", trainer, pl_module)

    def _pass(self, stage: str, index: int, trainer: Any) -> LoaderPass:
        passes = self._passes[stage]
        if index not in passes:
            refuse_other_ranks(trainer.world_size > 1)
            is_part = trainer.sanity_checking or (stage == "train" and self.train is not True)
            loader, state = loaders_of(trainer, stage)[index], self._empty.emptied(is_part)
            passes[index] = LoaderPass(state, loader, self.process_group)
            self._half_type = half_type_of(trainer)
        return passes[index]

    def _add(self, stage: str, index: int, trainer: Any, outputs: Any, batch: Any) -> None:
        if self.extract is None:
            preds, target = preds_and_target(
                outputs, batch, _STEPS[stage], self._empty.truth is None
            )
        else:
            preds, target = self.extract(outputs, batch)
        this_pass = self._pass(stage, index, trainer)
        if self._half_type is not None and self._empty.truth is None:
            refuse_rounded_targets(target, batch, self._half_type)
        this_pass.add(preds, target)

    def _evaluate(self, stage: str, index: int, trainer: Any, pl_module: Any) -> Evaluation:
        gather_inputs = self.gather_inputs and stage != "train"
        return self._pass(stage, index, trainer).score(pl_module.device, gather_inputs)

    def _log_epoch(self, stage: str, trainer: Any, pl_module: Any) -> None:
        count = len(loaders_of(trainer, stage))
        names = loader_names(trainer, stage) if self.name_loaders else {}
        words = class_keys(range(count), names)
        for index in range(count):
            result = self._evaluate(stage, index, trainer, pl_module)
            if trainer.sanity_checking:  # scored all the same, so that errors show early
                continue
            prefix = f"{stage}_{words[index]}" if count > 1 or names else stage
            self.evaluations[prefix] = result
            self._log(pl_module, result, prefix)
            if self.save_best and stage == "val" and index == 0 and trainer.state.fn == "fit":
                self._save_if_best(Path(self.save_best), result, trainer, pl_module)
            if stage == "test":
                self._tested.append(prefix)
            if stage != "train":
                self.evaluation = self.evaluations[prefix]
                if self.log_figures and trainer.is_global_zero:
                    from torchmap.integrations.lightning.figures import log_figures

                    title = "_".join(filter(None, (prefix, self.name)))
                    log_figures(result, title, trainer.loggers, trainer.global_step)
        self._passes[stage] = {}

    def _save_if_best(self, path: Path, result: Evaluation, trainer: Any, pl_module: Any) -> None:
        if (value := next(iter(result.scalars().values()))) > self._best:
            self._best, when = value, f"epoch {trainer.current_epoch}, step {trainer.global_step}"
            if trainer.is_global_zero:
                path.parent.mkdir(parents=True, exist_ok=True)
                replace(result, about={"model": f"{type(pl_module).__name__} at {when}"}).save(path)

    @property
    def state_key(self) -> str:
        """Unique even for two callbacks of one name, which `setup` refuses more clearly."""
        return f"{type(self).__qualname__}({self.save_best or id(self)})"

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best} if self.save_best else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._best = state_dict["best"]

    def _log(self, pl_module: Any, result: Evaluation, prefix: str) -> None:
        values = self._values(result, prefix)
        headline = [self._key(prefix, f"{kind}map") for kind in result.parts if self.prog_bar]
        when = {"on_step": False, "on_epoch": True, "batch_size": 1, "add_dataloader_idx": False}
        tensors = moved(np.array(list(values.values()), np.float32), pl_module.device)
        for key, value in zip(values, tensors):
            pl_module.log(key, _Final(value), key in headline, metric_attribute=key, **when)

    def _log_window(self, trainer: Any, pl_module: Any) -> None:
        result = self._evaluate("train", 0, trainer, pl_module)
        if result.image_ids:
            self.evaluations["train"] = result
            values = self._values(result, "train")
            trainer.callback_metrics.update(
                {k: torch.tensor(v, dtype=torch.float32) for k, v in values.items()}
            )
            for logger in trainer.loggers:  # `log()` would reach them only every log_every_n_steps
                logger.log_metrics(values, step=trainer.global_step)

    def _values(self, result: Evaluation, prefix: str) -> dict[str, float]:
        values = {key: value for key, value in result.scalars().items() if value != UNDEFINED}
        for kind, part in result.parts.items():
            if self.best_f1:
                best = analysis.best_f1(part)
                found = {key: getattr(best, key) for key in ("f1", "precision", "recall")}
                found["confidence"] = math.nan if best.confidence is None else best.confidence
                values |= {f"{kind}best_{key}": value for key, value in found.items()}
            if self.options.class_metrics:
                table = part.per_class()
                labels, aps = table["label"].tolist(), table["ap"].tolist()
                words = class_keys(labels, self.options.class_names)
                values |= {f"{kind}ap_{words[label]}": ap for label, ap in zip(labels, aps)}
        return {self._key(prefix, k): v for k, v in values.items() if not math.isnan(v)}

    def _key(self, prefix: str, key: str) -> str:
        named = f"{self.name}_{key}" if self.name else key
        return f"{prefix}/{named}" if self.key_style == "val/map" else f"{prefix}_{named}"


class _Final(torchmetrics.Metric):
    """A value that every rank holds already.

    Lightning takes a metric's word for it. A plain number it would either reduce, at the cost of
    two collectives for each key, or warn about.
    """

    def __init__(self, value: torch.Tensor) -> None:
        super().__init__(sync_on_compute=False)
        self.value = value
        self.update()

    def update(self) -> None:
        """Only marks the metric as updated."""

    def compute(self) -> torch.Tensor:
        return self.value
