"""`compute_metrics` for Hugging Face's `Trainer`."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Literal, Unpack
from weakref import WeakSet

import torch

from torchmap import adapters
from torchmap.adapters.families import Activation, reading_of
from torchmap.epoch.state import State
from torchmap.errors import InputError, Warner, one_of
from torchmap.integrations.keys import class_keys
from torchmap.options import Arguments, parse_options
from torchmap.results.evaluation import Evaluation
from torchmap.results.summary import recall_key
from torchmap.scoring.ranks import is_distributed

_FRAMES = ("canvas", "image")


class TrainerMetrics:
    """Gives `map`, `map_50` and the rest, and `map_<class>` and `mar_100_<class>`.

    `Trainer` gathers a detector's labels as if each tensor had a row for each image. That cuts
    objects off the last batch, merges images unless `eval_do_concat_batches=False`, and fails on
    several processes. `attach()` takes each batch before that. In one process, this object attaches
    itself when it sees such damage, and repeats that one evaluation.

    Args:
        processor: The image processor that made the labels.
        boxes_of: What the predicted boxes are fractions of: the padded "canvas", as for a model
            that was trained on this processor's labels, or the "image", as for a pretrained DETR.
            The default is the canvas, unless the image fits decisively better.
        activation: "softmax" or "sigmoid", if not as the processor's own post-processing has it.
            It must be stated for a family that `adapters.huggingface_preds` does not know.
        top_k: Likewise, the number of (query, class) pairs that a sigmoid head keeps.
        **options: Those of the metric. `class_names` defaults to the model's `id2label`.

    Attributes:
        evaluation: The last result.
    """

    def __init__(
        self,
        processor: Any,
        *,
        boxes_of: Literal["canvas", "image"] | None = None,
        activation: Activation | None = None,
        top_k: int | None = None,
        **options: Unpack[Arguments],
    ) -> None:
        reading_of(processor, activation=activation, top_k=top_k)  # refuse before any training
        options.setdefault("class_metrics", True)
        self.processor, self.options = processor, parse_options(**options)
        self.frames = _FRAMES if boxes_of is None else (one_of("boxes_of", boxes_of, _FRAMES),)
        self.evaluation: Evaluation | None = None
        self._as_preds = partial(
            adapters.huggingface_preds, processor=processor, activation=activation, top_k=top_k
        )
        self._warn_once = Warner()
        self._followed: WeakSet[Any] = WeakSet()
        self._attached: WeakSet[Any] = WeakSet()
        self.reset()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_followed": None, "_attached": None}  # a copy knows no trainer

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _followed=WeakSet(), _attached=WeakSet())

    def attach(self, trainer: Any) -> None:
        """Become the trainer's `compute_metrics`, and take batches before it gathers them.

        Call this before training on several processes.
        """
        step = trainer.prediction_step

        def collecting_step(*args: Any, **kwargs: Any) -> Any:
            loss, outputs, labels = step(*args, **kwargs)
            if outputs is not None and labels is not None and trainer.compute_metrics is self:
                self._add(outputs, labels)
                if is_distributed():  # something that can be gathered
                    labels = torch.zeros(len(labels), device=trainer.args.device)
            return loss, outputs, labels

        self._follow(trainer)
        trainer.compute_metrics = self
        if trainer not in self._attached:
            trainer.prediction_step = collecting_step
            self._attached.add(trainer)

    def _follow(self, trainer: Any) -> None:
        """Start each of the trainer's evaluations afresh, since the last may not have ended."""
        loop = trainer.evaluation_loop

        def fresh_loop(*args: Any, **kwargs: Any) -> Any:
            self.reset()
            return loop(*args, **kwargs)

        if trainer not in self._followed:
            trainer.evaluation_loop = fresh_loop
            self._followed.add(trainer)
            self.reset()

    def __call__(self, prediction: Any, compute_result: bool = True) -> dict[str, float]:
        trainer, loop = _calling_loop()
        if trainer is not None:
            self._follow(trainer)
        is_attached = trainer in self._attached
        if not is_attached:
            try:
                self._add_gathered(prediction, trainer, compute_result)
            except BaseException:  # a caller other than Trainer gives no sign of starting again
                self.reset()
                raise
        if not compute_result:
            return {}
        states, damage = self._states, self._damage
        self.reset()
        if damage is None:
            self._use(states, trainer, across_ranks=is_attached and is_distributed())
        elif trainer is not None and "dataloader" in loop:
            self.attach(trainer)
            trainer.evaluation_loop(
                loop["dataloader"], "Evaluation", False, loop.get("ignore_keys")
            )
        else:
            raise InputError(f"{damage} Call attach(trainer) on this object before evaluating.")
        return dict(self._values)

    def reset(self) -> None:
        """Forget the batches so far. Inside a `Trainer`, each evaluation begins with this."""
        # Unless the user has said which, predictions are read both ways. One of them may be wrong.
        warners = self._warn_once, Warner(silent=True)
        self._states = {
            frame: State(self.options, warn_once=w) for frame, w in zip(self.frames, warners)
        }
        self._damage: str | None = None
        self._largest_batch = 0

    def _add_gathered(self, prediction: Any, trainer: Any, is_last: bool) -> None:
        outputs, labels = prediction.predictions, prediction.label_ids
        is_one_batch = not labels or isinstance(labels[0], Mapping)
        batches = [(outputs, labels)] if is_one_batch else list(zip(outputs, labels))
        if trainer is not None:
            self._largest_batch = trainer.args.eval_batch_size * trainer.args.world_size
        for number, (outputs, labels) in enumerate(batches, 1):
            heads, images = _heads(outputs), len(labels)
            self._largest_batch = max(self._largest_batch, images)
            is_short = is_last and number == len(batches) and images < self._largest_batch
            if heads is None or len(heads["logits"]) != images:
                self._damage = "Trainer handed over other numbers of labels and predictions."
            elif is_short and any(_may_be_cut(label, images) for label in labels):
                self._damage = f"Trainer cuts each image of the last batch to {images} objects."
            elif self._damage is None:
                self._add(outputs, labels)

    def _add(self, outputs: Any, labels: Sequence[Mapping[str, Any]]) -> None:
        if (heads := _heads(outputs)) is None:
            raise InputError("The model's outputs hold no `logits` followed by `pred_boxes`.")
        targets = adapters.huggingface_targets(labels, processor=self.processor)
        for frame, state in self._states.items():
            sizes: Any = [label["orig_size"] for label in labels]
            if frame == "canvas":
                sizes = adapters.huggingface_canvases(labels, processor=self.processor)
            state.update(self._as_preds(heads, sizes), targets)

    def _use(self, states: dict[str, State], trainer: Any, across_ranks: bool) -> None:
        names = getattr(getattr(trainer and trainer.model, "config", None), "id2label", None)
        results = []
        for state in states.values():
            if names and not state.options.class_names:
                state.change_options(class_names=names)
            results.append(
                state.score_with_ranks(None, trainer.args.device) if across_ranks else state.score()
            )
        usual, other = (result.scalars()["map"] for result in (results[0], results[-1]))
        has_targets = usual >= 0
        if has_targets and other > 1.2 * usual + 0.01:
            self._warn_once(
                "frame",
                f"The predicted boxes fit as fractions of the image (mAP {other:.3f}), and not of "
                f"the padded canvas ({usual:.3f}), so they are read that way. State it with "
                "boxes_of='image'.",
            )
            results.reverse()
        self.evaluation, self._values = results[0], _values(results[0])


def _heads(outputs: Any) -> dict[str, Any] | None:
    """The class logits and the boxes, which `Trainer` passes without their names."""
    parts = list(outputs.values() if isinstance(outputs, Mapping) else outputs)
    for logits, boxes in pairwise(parts):
        if getattr(logits, "ndim", 0) == 3 and getattr(boxes, "shape", ()) == (
            *logits.shape[:2],
            4,
        ):
            return {"logits": logits, "pred_boxes": boxes}
    return None


def _may_be_cut(label: Mapping[str, Any], rows: int) -> bool:
    return len(label["boxes"]) == rows or len(label["orig_size"]) < 2


def _calling_loop() -> tuple[Any, Mapping[str, Any]]:
    """The `Trainer` that called us and its loop's arguments, since it passes no word of itself."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "evaluation_loop" and "self" in frame.f_locals:
            return frame.f_locals["self"], dict(frame.f_locals)
        frame = frame.f_back
    return None, {}


def _values(result: Evaluation) -> dict[str, float]:
    values = result.scalars()
    if result.options.class_metrics:
        table, recall = result.per_class(), recall_key(result.rules.caps[-1])
        taken = [key.removeprefix("map_") for key in values]
        keys = class_keys(table["label"].tolist(), result.options.class_names, taken)
        for row in table.records():
            if not math.isnan(row["ap"]):
                key = keys[row["label"]]
                values |= {f"map_{key}": row["ap"], f"{recall}_{key}": row["ar"]}
    return values
