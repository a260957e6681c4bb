"""Read from a data loader which samples a rank will see, and which of them are padding."""

from __future__ import annotations

from collections.abc import Sized
from dataclasses import dataclass
from typing import Any

from torch.utils.data import BatchSampler, DataLoader, DistributedSampler


@dataclass
class Shard:
    """One rank's pass over a `DistributedSampler`.

    Attributes:
        positions: Where each sample stands in the data set, without the padding at the end.
        length: The number of samples, with the padding.
    """

    batch_size: int
    positions: list[int]
    length: int
    seen: int = 0

    def advance(self, images: int) -> list[int] | None:
        """The positions of the next batch's real samples, or `None` if it is not as sampled."""
        start, self.seen = self.seen, self.seen + images
        expected = min(self.batch_size, self.length - start)
        return self.positions[start : self.seen] if images == expected else None


def shard_of(loader: Any) -> Shard | None:
    """The loader's shard, if it batches a sampler whose padding follows the known rule."""
    if not isinstance(loader, DataLoader) or type(loader).__iter__ is not DataLoader.__iter__:
        return None
    batches: Any = loader.batch_sampler
    if batches is not None and type(batches).__iter__ is not BatchSampler.__iter__:
        return None
    sampler = loader.sampler if batches is None else batches.sampler
    if not isinstance(sampler, DistributedSampler):
        return None
    size = len(sampler.dataset)  # type: ignore[arg-type]
    slots = range(sampler.rank, size, sampler.num_replicas)[: len(sampler)]
    if type(sampler).__iter__ is DistributedSampler.__iter__:
        positions = list(sampler)[: len(slots)]
    elif type(sampler).__iter__.__qualname__ == "DistributedSamplerWrapper.__iter__":
        positions = list(slots)  # Lightning's; to iterate it would draw from the user's sampler
    else:
        return None
    return Shard(1 if batches is None else batches.batch_size, positions, len(sampler))


def dataset_size(loader: Any) -> int | None:
    """The number of images, where the loader does the batching."""
    dataset = loader.dataset if getattr(loader, "batch_sampler", None) is not None else None
    return len(dataset) if isinstance(dataset, Sized) else None
