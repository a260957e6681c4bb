"""Collect one pass over a data loader, less its sampler's padding, for any framework."""

from __future__ import annotations

from typing import Any

from torchmap.epoch.samplers import dataset_size, shard_of
from torchmap.epoch.state import State
from torchmap.inputs.fields import Images
from torchmap.results.evaluation import Evaluation
from torchmap.scoring.ranks import is_distributed


class LoaderPass:
    """The batches of one loader. `group` holds the ranks that share it; `None` means all."""

    def __init__(self, state: State, loader: Any, group: Any) -> None:
        self.state, self.group = state, group
        self.positions: list[int] = []
        loader = loader if is_distributed(group) else None
        self.shard, self.dataset_size = shard_of(loader), dataset_size(loader)

    def add(self, preds: Images, target: Images | None) -> None:
        if self.shard is None:
            self.state.update(preds, target)
            return
        batch, ids = self.state.read(preds, target)
        real = self.shard.advance(len(ids))
        if real is None:
            self.shard = None
        else:
            self.positions += real
            if len(real) < len(ids):
                batch, ids = batch.of_images(slice(0, len(real))), ids[: len(real)]
        self.state.add(batch, ids)

    def score(self, device: object, gather_inputs: bool) -> Evaluation:
        """The result of all ranks for what has been added since the last call."""
        state, positions = self.state, None if self.shard is None else self.positions
        self.state, self.positions = state.emptied(state.is_part), []
        if not is_distributed(self.group):
            return state.score()
        facts = {"positions": positions, "dataset_size": self.dataset_size}
        return state.score_with_ranks(self.group, device, gather_inputs=gather_inputs, **facts)
