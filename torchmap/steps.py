"""Find the predictions and targets in what a Lightning step returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from torchmap.errors import InputError
from torchmap.inputs import Images

_HALF_TYPES = {"bf16-true": torch.bfloat16, "16-true": torch.float16}


def preds_and_target(outputs: Any, batch: Any, step: str) -> tuple[Images, Images]:
    if isinstance(outputs, Mapping) and "preds" in outputs:
        preds, target = outputs["preds"], _target_in(outputs)
    elif _is_pair(outputs):
        preds, target = outputs
    else:
        is_list = isinstance(outputs, list | tuple) and all(isinstance(o, Mapping) for o in outputs)
        preds, target = outputs if is_list else None, None
    target = _target_in(batch) if target is None else target
    if preds is None or target is None:
        loss = '"loss": loss, ' if step == "training_step" else ""
        got = (
            f"a dict with {list(outputs)}"
            if isinstance(outputs, Mapping)
            else type(outputs).__name__
        )
        raise InputError(
            f"{step} returned {'nothing' if outputs is None else got}, in which the mAP callback "
            f'finds no predictions and targets. End it with `return {{{loss}"preds": preds, '
            '"target": target}`, or give the callback extract=lambda outputs, batch: '
            "(preds, target)."
        )
    return preds, target


def _is_pair(outputs: Any) -> bool:
    """Whether these are the two sides, and not the predictions for two images."""
    if not isinstance(outputs, list | tuple) or len(outputs) != 2:
        return False
    target = outputs[1]
    return isinstance(target, list | tuple) or (
        isinstance(target, Mapping) and "scores" not in target
    )


def _target_in(container: Any) -> Any:
    if isinstance(container, Mapping):
        return container.get("target", container.get("targets"))
    return container[1] if isinstance(container, Sequence) and len(container) > 1 else None


def refuse_rounded_targets(target: Images, precision: str) -> None:
    """True half precision casts every float tensor of the batch before any hook sees it."""
    if (half := _HALF_TYPES.get(precision)) is None:
        return
    images = [target] if isinstance(target, Mapping) else target
    for key in ("boxes", "keypoints", "area"):
        given = (image.get(key) for image in images)
        floats = [v for v in given if isinstance(v, Tensor) and v.is_floating_point() and v.numel()]
        if any(v.dtype == half for v in floats) or (key != "area" and _look_rounded(floats, half)):
            raise InputError(
                f"precision={precision!r} has rounded the targets' {key!r} to {half}, which would "
                "change the mAP. Have the data set return them as NumPy arrays or integer tensors, "
                "which Lightning leaves alone, or use a '-mixed' precision."
            )


def _look_rounded(floats: list[Tensor], half: torch.dtype) -> bool:
    """Whether all values fit `half` exactly, without being small integers that would anyway."""
    if not floats:
        return False
    values = torch.cat([tensor.flatten().float() for tensor in floats])
    small_integers = (values == values.round()) & (values.abs() <= 2 / torch.finfo(half).eps)
    return bool((values.to(half) == values).all() & ~small_integers.all()) and len(values) >= 8
