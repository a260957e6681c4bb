"""What `compute()` returns: torchmetrics' keys, as float32 tensors."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from torch import Tensor

from torchmap.arrays.backend import Device, moved
from torchmap.results.arrays import iou_matrices
from torchmap.results.evaluation import Evaluation
from torchmap.results.summary import UNDEFINED, class_means, recall_key


class Computed(dict[str, Any]):
    """Lists what can be logged, and answers `[]`, `get`, `pop` and `del` for the rest.

    So `log_dict` takes it as it is, and code that first pops torchmetrics' vectors runs too.
    """

    def __init__(self, listed: Any = (), unlisted: Mapping[str, Any] | None = None) -> None:
        super().__init__(listed)
        self._unlisted = dict(unlisted or {})

    def __missing__(self, key: str) -> Any:
        return self._unlisted[key]

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(key, self._unlisted.get(key, default))

    def pop(self, key: str, *default: Any) -> Any:
        if key in self._unlisted:
            default = (self._unlisted.pop(key),)
        return super().pop(key, *default)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def copy(self) -> Computed:
        return Computed(self, self._unlisted)

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Computed:
        return Computed(deepcopy(dict(self), memo), deepcopy(self._unlisted, memo))

    def __reduce__(self) -> tuple[Any, ...]:
        """Saved as a type that `torch.load` accepts with `weights_only=True`."""
        return OrderedDict, (), None, None, iter(self.items())


def as_computed(result: Evaluation, device: Device) -> Computed:
    options, scalars = result.options, result.scalars()
    vectors: dict[str, np.ndarray] = {}
    for prefix, part in result.parts.items():
        keys = "map", "map_50", recall_key(part.rules.caps[-1])
        if options.class_metrics or not options.micro:
            classes, means = part.by_class.labels, class_means(part.by_class.averages, part.rules)
            columns = [means["ap"], means.get("ap_50", means["ap"] * np.nan), means["ar"]]
        else:  # as in torchmetrics, classes are scored apart only on request
            classes = np.array(result.listed_classes, np.int64)
            columns = [np.full(len(classes), UNDEFINED)] * len(keys)
        vectors |= {f"{prefix}{key}_per_class": column for key, column in zip(keys, columns)}

    values = np.concatenate([list(scalars.values()), *vectors.values()]).astype(np.float32)
    flat = moved(np.fmax(values, UNDEFINED), device)
    first, *others = flat.split([len(scalars), *map(len, vectors.values())])
    listed: dict[str, Any] = dict(zip(scalars, first.unbind()))
    unlisted: dict[str, Tensor] = dict(zip(vectors, others))
    unlisted["classes"] = moved(classes.copy(), device)
    for prefix, part in result.parts.items() if options.extended_summary else ():
        listed[f"{prefix}ious"] = iou_matrices(part.inputs, part.view, part.options)
        scores = part.scores  # first, since it brings the precision
        arrays = {"precision": part.precision, "recall": part.recall, "scores": scores}
        listed |= {prefix + name: moved(v.contiguous(), device) for name, v in arrays.items()}
    if options.class_metrics:
        listed |= {key: unlisted.pop(key) for key in vectors if "map_50_" not in key}
    if options.class_metrics or options.extended_summary:
        listed["classes"] = unlisted.pop("classes")
    return Computed(listed, unlisted)
