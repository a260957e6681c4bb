"""Fit a `State` into `torchmetrics.Metric`. Every use of that class's private names is here.

The state is not registered with the base class, which would cast it with the model, sync it
tensor by tensor, and let a `MetricCollection` share it between unlike metrics. What a subclass
registers with `add_state` is handled as the base class would.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, wraps
from threading import RLock
from typing import Any, Self

import torch
from torch import Tensor
from torchmetrics import Metric

from torchmap.align.truth import GroundTruth
from torchmap.epoch.state import State
from torchmap.stored import earlier
from torchmap.stored.state import dump, load

earlier.provide_names()


class StateMetric(Metric):
    """A metric whose `state` is reset, kept for each batch, moved, saved and merged."""

    state: State
    _lock: RLock
    _saves_state = False

    @torch.compiler.disable
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Add a batch as `update()` does, and return the result for that batch alone."""
        with self._lock:
            before = {name: getattr(self, name) for name in self._defaults}
            total, syncs, batch = self.state, self.sync_on_compute, self.state.emptied(is_part=True)
            self._set(state=batch, sync_on_compute=self.dist_sync_on_step, **self._initial_values())
            self._count_updates()
            try:
                self.update(*args, **kwargs)
                self._set(_forward_cache=self.compute())
                of_batch = {name: getattr(self, name) for name in before}
            finally:
                self._set(state=total, sync_on_compute=syncs, **before)
                self._count_updates()
            if self.full_state_update:  # a subclass whose update depends on what came before
                self.update(*args, **kwargs)
            else:
                total.extend(batch)
                self._set(**of_batch)
                self._count_updates()
                self._reduce_states(before)
            return self._forward_cache

    def reset(self) -> None:
        with self._lock:
            super().reset()
            self.state = self.state.emptied()

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the images of another metric, or of its `metric_state`, after this one's."""
        given = incoming_state
        incoming: dict[str, Any] = given.metric_state if isinstance(given, Metric) else given
        with self._lock:
            load({k: v for k, v in incoming.items() if k not in self._defaults}, into=self.state)
            self._count_updates()
            self._reduce_states(incoming)

    @property
    def metric_state(self) -> dict[str, Any]:
        with self._lock:
            return dump(self.state) | super().metric_state

    def persistent(self, mode: bool = False) -> None:
        """Choose whether `state_dict()` holds the state. As in torchmetrics, it starts off."""
        super().persistent(mode)
        self._saves_state = mode

    def _plot_scalars(self, results: Any, ax: Any) -> Any:
        return self._plot(results, ax)

    def _set(self, **attributes: Any) -> None:
        vars(self).update(attributes)  # Module.__setattr__ would be a tenth of an update

    def _count_updates(self) -> None:
        vars(self)["_update_count"] = self.state.updates

    def _initial_values(self) -> dict[str, Any]:
        return {
            name: default.clone().to(getattr(self, name).device) if torch.is_tensor(default) else []
            for name, default in self._defaults.items()
        }

    def _wrap_update(self, update: Callable[..., Any]) -> Callable[..., Any]:
        self._set(_lock=RLock())  # this runs whenever a metric is made, copied or unpickled
        return wraps(update)(partial(self._update_alone, update))

    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        """Unlike the base class's, it keeps no result: that would hang the ranks that lack it."""
        return wraps(compute)(partial(self._compute_synced, compute))

    @torch.compiler.disable
    def _update_alone(self, update: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        with self._lock:
            (torch.no_grad()(update) if self._defaults else update)(*args, **kwargs)
            self._count_updates()

    @torch.compiler.disable
    def _compute_synced(self, compute: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            if not self._defaults or self._is_synced:
                return compute(*args, **kwargs)
            self.sync(should_sync=self.sync_on_compute)
            try:
                result = compute(*args, **kwargs)
            finally:
                self.unsync(should_unsync=self._is_synced)
            return result.clone() if isinstance(result, Tensor) else result

    def __getstate__(self) -> dict[str, Any]:
        """The state goes in the stored form, so that a pickle names none of our other classes."""
        with self._lock:
            attributes = super().__getstate__() | {"_forward_cache": None}
            del attributes["_lock"], attributes["state"]
            return attributes | {"_stored": dump(self.state, with_truth=True)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        if "_stored" in attributes:
            state = load(attributes.pop("_stored"))
        else:
            tensors, truth = earlier.upgraded_metric(attributes)
            state = load(tensors)
            state.truth = truth and GroundTruth(*truth)
        state.updates = attributes["_update_count"]
        super().__setstate__(attributes | {"state": state})

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._saves_state:
            destination.update(
                {f"{prefix}state.{k}": v.clone() for k, v in dump(self.state).items()}
            )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        keys = [key for key in state_dict if key.startswith(f"{prefix}state.")]
        if keys:
            tensors = {key.removeprefix(f"{prefix}state."): state_dict.pop(key) for key in keys}
            self.state = load(tensors, into=self.state.emptied())
            self._count_updates()
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _apply(self, fn: Callable[[Tensor], Tensor], exclude_state: Sequence[str] = "") -> Self:
        super()._apply(fn)
        if (device := self.state.device) is not None:  # follow a move, but never a cast
            self.state.move_to(fn(torch.empty(0, dtype=torch.int64, device=device)).device)
        return self
