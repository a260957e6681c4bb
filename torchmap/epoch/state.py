"""What a metric, a callback or an evaluator has been given so far."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, chain, islice, pairwise
from typing import Any

import torch
from torch import Tensor

from torchmap.align.classes import CategoryIds
from torchmap.align.truth import GroundTruth
from torchmap.arrays.backend import (
    CPU,
    Device,
    block_size,
    device_named,
    moved,
    preferred,
    workplace,
)
from torchmap.engine.selection import of_classes, select
from torchmap.epoch.alike import AlikeBatches
from torchmap.errors import InputError, Warner
from torchmap.geometry import scored_fields
from torchmap.inputs.batch import Ids, batch_of, detections_in, ids_in, read_batch, read_fields
from torchmap.inputs.fields import Images
from torchmap.inputs.sides import join_batches, with_alike_boxes
from torchmap.options import Options
from torchmap.results.evaluation import Evaluation
from torchmap.scoring.ranks import Ranks
from torchmap.scoring.steps import Contents, score
from torchmap.structures import Batch, ImageId

_BLOCKS_TO_THIN, _BLOCKS_TO_JOIN = 0.5, 16


class State:
    """Batches of flat columns, on the device that they came from: an accelerator, if any did.

    Attributes:
        truth: Where the targets come from, if not with each batch.
        is_part: Whether it is known to hold only a part of the data, such as one batch.
        chosen_labels: The classes to score, if not all.
    """

    def __init__(
        self,
        options: Options,
        truth: GroundTruth | None = None,
        warn_once: Warner | None = None,
        is_part: bool = False,
    ) -> None:
        self.options, self.truth, self.is_part = options, truth, is_part
        self.warn_once = warn_once or Warner()
        self.chosen_labels: Sequence[int] | None = None
        self._thins = _is_thinned(options)
        self.updates = 0
        self.device: Device | None = None
        self._selected: list[Batch] = []
        self._waiting: list[Batch] = []
        self._waiting_rows = 0
        self._ids: list[Ids] = []
        self._alike: AlikeBatches | None = None

    @classmethod
    def of(cls, options: Options, ground_truth: Any, category_ids: CategoryIds | None) -> State:
        """An empty state, with the targets and the facts of an annotation file if there is one."""
        if ground_truth is None and category_ids is not None:
            raise InputError("`category_ids` maps labels to an annotation file, but there is none.")
        if ground_truth is None:
            return cls(options)
        truth = GroundTruth.for_tensors(ground_truth, options, category_ids)
        return cls(truth.settle(options), truth)

    def __len__(self) -> int:
        return sum(self.update_sizes)

    @property
    def update_sizes(self) -> list[int]:
        return list(map(len, self._ids))

    def emptied(self, is_part: bool = False) -> State:
        """A new state for the same metric."""
        return State(self.options, self.truth, self.warn_once, is_part)

    def change_options(self, **arguments: Any) -> None:
        options = self.options.changed(**arguments)
        if len(self) and options.what_is_kept() != self.options.what_is_kept():
            raise InputError(
                f"{', '.join(arguments)} decides what update() keeps, so it cannot change once "
                "there are images. Call reset() first."
            )
        self._drain()
        self.options, self._alike, self._thins = options, None, _is_thinned(options)

    def read(self, preds: Images, target: Images | None) -> tuple[Batch, Ids]:
        """With a ground truth, `target` only names the images, unless `preds` do."""
        if self.truth is None:
            if target is None:
                raise InputError("update() needs the targets, unless the metric has ground_truth.")
            return read_batch(preds, target, self.options, self.warn_once)
        fields = read_fields(preds, "preds", self.options)
        ids = ids_in(preds, target)
        if len(ids) != len(fields.counts):
            raise InputError(f"preds has {len(fields.counts)} images and target has {len(ids)}.")
        places, names = self.truth.find(ids)
        targets = self.truth.targets_at(places, self.options, fields.device)
        return batch_of(detections_in(fields, self.options), targets, self.options), names

    def update(self, preds: Images, target: Images | None = None) -> None:
        if self._alike is not None and (ids := self._alike.take(preds, target)) is not None:
            self.updates += 1
            self._ids.append(ids)
            self._select_if_due(self._alike.rows)
        else:
            batch, ids = self.read(preds, target)
            self.add(batch, ids)
            is_home = batch.device == self.device
            self._alike = AlikeBatches.after(preds, target, batch, self.truth) if is_home else None

    def add(self, batch: Batch, ids: Ids, update_sizes: Sequence[int] | None = None) -> None:
        """`update_sizes` tells how the images had arrived, if not all at once."""
        self.updates += 1
        self._drain()
        if not len(ids):
            return
        ends = [0, *accumulate(update_sizes or [len(ids)])]
        self._ids += [ids[start:stop] for start, stop in pairwise(ends)]
        if (device := batch.device) != self.device:
            if (home := preferred(device, self.device)) != self.device:
                self.move_to(home)
            if home != device:
                batch = batch.as_tensors(home)
        self._waiting.append(batch)
        self._waiting_rows += len(batch.detections) + len(batch.mask_overlaps or ())
        self._select_if_due()

    def _drain(self) -> None:
        if self._alike is not None:
            self._waiting_rows += self._alike.rows
            self._alike.drain(self._waiting, self.options)

    def _select_if_due(self, more_rows: int = 0) -> None:
        """Selecting has a fixed cost, so it waits until memory matters.

        That is soon if it drops most rows. Otherwise it only joins small batches, whose scattered
        memory the allocator would never hand on to the large arrays of `compute()`.
        """
        blocks = (self._waiting_rows + more_rows) / block_size(self.device or CPU)
        if blocks >= (_BLOCKS_TO_THIN if self._thins else _BLOCKS_TO_JOIN):
            self._select()

    def _all(self) -> Batch:
        self._drain()
        return self._join(self._selected + self._waiting)

    def extend(self, other: State) -> None:
        """Add the images of a state with the same options, as one update."""
        self.add(other._all(), other._id_list())

    def _select(self) -> None:
        self._drain()
        if self._waiting:
            batch = self._join(self._waiting)
            self._selected.append(select(batch.for_engine(), self.options).as_tensors())
            self._waiting, self._waiting_rows = [], 0

    def _join(self, batches: list[Batch]) -> Batch:
        return join_batches(batches or [self._nothing()], self.options.box_format)

    def _nothing(self) -> Batch:
        return read_batch([], [], self.options, self.warn_once)[0]

    def contents(self) -> Contents:
        """All rows that are to be scored, as one batch."""
        self._drain()
        rows = sum(len(b.detections) + len(b.targets) for b in self._selected + self._waiting)
        if self.device and workplace(self.device, rows) != self.device:
            batch = select(self._all().for_engine(CPU), self.options)  # the state stays where it is
        else:
            self._select()
            self._selected = [self._join(self._selected)] if self._selected else []
            batch = self._join(self._selected).for_engine()
        if self.chosen_labels is not None:
            batch = of_classes(batch, self.chosen_labels)
        alike = with_alike_boxes(batch, self.options.box_format, self.truth is not None)
        if self.truth is not None and (
            note := self.truth.describe_lost_rotation(alike, self.options)
        ):
            self.warn_once("rotation", note)
        return Contents(alike, self._id_list(), self.update_sizes)

    def score(self, ranks: Ranks | None = None) -> Evaluation:
        """The result of this process alone, or of all `ranks`."""
        categories = () if self.truth is None else self.truth.labels.tolist()
        is_part = self.is_part or self.chosen_labels is not None
        categories = self.chosen_labels or categories
        result = score(self.contents, self.options, self.warn_once, ranks, categories, is_part)
        return result if self.truth is None else self.truth.described(result)

    def score_with_ranks(self, group: Any, device: object, **facts: Any) -> Evaluation:
        """`device` is this rank's; `facts` are the rest of `Ranks`."""
        here = device_named(device)
        return self.score(Ranks(group, self.device or here, preferred(here, self.device), **facts))

    @torch.compiler.disable
    def score_once(self, preds: Images, target: Images | None, device: Device | None) -> Evaluation:
        self.add(*self.read(preds, target))
        if device is not None:
            self.move_to(device)
        return self.score()

    def _id_list(self) -> list[ImageId]:
        """The ids, with those that are still on a device fetched in one wait."""
        tensors = [ids for ids in self._ids if isinstance(ids, Tensor)]
        tensors = [moved(ids, tensors[0].device).long() for ids in tensors]
        fetched = iter(torch.cat(tensors).tolist() if tensors else ())
        parts = (islice(fetched, len(ids)) if isinstance(ids, Tensor) else ids for ids in self._ids)
        return list(chain.from_iterable(parts))

    def move_to(self, device: object) -> None:
        self._drain()
        self.device, self._alike = device_named(device) if self._ids else None, None
        self._selected = [batch.as_tensors(self.device) for batch in self._selected]
        self._waiting = [batch.as_tensors(self.device) for batch in self._waiting]

    def to_store(self) -> Contents:
        """All rows as tensors, less those that NMS drops and the overlaps that are empty."""
        if self._thins:
            self._select()
        return Contents(self._all(), self._id_list(), self.update_sizes)


def _is_thinned(options: Options) -> bool:
    """Whether most rows are dropped: those that NMS suppresses, or the overlaps that are empty."""
    return options.nms_iou_threshold is not None or "masks" in scored_fields(options)
