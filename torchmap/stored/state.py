"""A metric's state as plain tensors, for `state_dict()`, `merge_state()` and pickles."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from torchmap.arrays.backend import device_named, to_numpy, to_tensor
from torchmap.epoch.state import State
from torchmap.errors import InputError
from torchmap.stored import ground_truth
from torchmap.stored.form import packed, refusing_damage, unpacked


def dump(state: State, with_truth: bool = False) -> dict[str, Tensor]:
    batch, ids, update_sizes = state.to_store()
    facts: dict[str, Any] = {"image_ids": ids, "update_sizes": update_sizes}
    columns: dict[str, Any] = {}
    if with_truth and state.truth is not None:
        facts["ground_truth"], columns = ground_truth.taken_apart(state.truth)
    return packed(batch, state.options, facts, {k: to_tensor(v) for k, v in columns.items()})


def load(tensors: Mapping[str, Tensor], into: State | None = None) -> State:
    """Add the images of a `dump()` to a state, or make a new one of it."""
    with refusing_damage("This torchmap state"):
        copies = {k: v.to(device_named(v.device), copy=True) for k, v in tensors.items()}
        batch, options, header = unpacked(copies)
        if sum(header["update_sizes"]) != len(batch):
            raise ValueError("its updates do not add up to its images")
        if into is None:
            into = State(options)
            if "ground_truth" in header:
                columns = {k: to_numpy(v) for k, v in copies.items() if k.startswith("truth.")}
                into.truth = ground_truth.put_together(header["ground_truth"], columns)
    stored = options.what_is_kept()
    for name, value in into.options.what_is_kept().items():
        if stored.get(name) != value:
            raise InputError(
                f"This state was collected with {name}={stored.get(name)!r}, but the metric has "
                f"{name}={value!r}. Create the metric with the same options."
            )
    into.add(batch, header["image_ids"], header["update_sizes"])
    return into
