"""What a metric has been given so far, and the form in which that is stored."""

from __future__ import annotations

import json
from collections.abc import Mapping
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmap.arrays.backend import (
    CPU,
    Device,
    beside,
    block_size,
    device_named,
    moved,
    preferred,
    workplace,
)
from torchmap.engine.selection import select
from torchmap.errors import InputError, Warner
from torchmap.geometry import scored_fields
from torchmap.inputs.batch import Ids, read_batch
from torchmap.inputs.fields import Images
from torchmap.inputs.intake import Intake
from torchmap.inputs.joining import join_batches
from torchmap.options import Options
from torchmap.results.scored import Scored
from torchmap.scoring.ranks import Ranks
from torchmap.scoring.steps import Contents, score
from torchmap.structures import Batch, ImageId

FORMAT_VERSION = 1


class State:
    """Batches of flat columns, on the device that they came from: an accelerator, if any did."""

    def __init__(self, options: Options, warn_once: Warner | None = None) -> None:
        self.options = options
        self.warn_once = warn_once or Warner()
        self.updates = 0
        self.device: Device | None = None
        self._selected: list[Batch] = []
        self._waiting: list[Batch] = []
        self._waiting_rows = 0
        self._ids: list[Ids] = []
        self._intake: Intake | None = None

    def __len__(self) -> int:
        return sum(map(len, self._ids))

    def emptied(self) -> State:
        """A new state for the same metric."""
        return State(self.options, self.warn_once)

    def change_option(self, name: str, value: Any) -> None:
        options = self.options.changed(name, value)
        if len(self) and _signature(options) != _signature(self.options):
            raise InputError(
                f"{name} decides what update() keeps, so it cannot change to {value!r} once there "
                "are images. Call reset() first."
            )
        self._drain()
        self.options, self._intake = options, None

    def read(self, preds: Images, target: Images) -> tuple[Batch, Ids]:
        return read_batch(preds, target, self.options, self.warn_once)

    def update(self, preds: Images, target: Images) -> None:
        if self._intake is not None and (ids := self._intake.take(preds, target)) is not None:
            self.updates += 1
            self._ids.append(ids)
            if self.options.nms_iou_threshold is not None:
                self._thin_if_due(self._intake.rows)
        else:
            batch, ids = self.read(preds, target)
            self.add(batch, ids)
            self._intake = (
                Intake.after(preds, target, batch) if batch.device == self.device else None
            )

    def add(self, batch: Batch, ids: Ids) -> None:
        self.updates += 1
        self._drain()
        if not len(ids):
            return
        self._ids.append(ids)
        if (device := batch.device) != self.device:
            if (home := preferred(device, self.device)) != self.device:
                self.move_to(home)
            if home != device:
                batch = batch.as_tensors(home)
        self._waiting.append(batch)
        if self.options.nms_iou_threshold is not None or batch.mask_overlaps is not None:
            self._waiting_rows += len(batch.detections) + len(batch.mask_overlaps or ())
            self._thin_if_due()

    def _drain(self) -> None:
        if self._intake is not None:
            self._waiting_rows += self._intake.rows
            self._intake.drain(self._waiting, self.options)

    def _thin_if_due(self, more_rows: int = 0) -> None:
        """NMS and empty overlaps wait until their memory matters: thinning has a fixed cost."""
        if 2 * (self._waiting_rows + more_rows) >= block_size(self.device or CPU):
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
        return join_batches(batches or [self.read([], [])[0]], self.options.box_format)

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
        return Contents(batch, self._id_list(), list(map(len, self._ids)))

    def score(self) -> Scored:
        """The result of this process alone."""
        return score(self.contents, self.options, self.warn_once)

    @torch.compiler.disable
    def score_once(self, preds: Images, target: Images, device: Device | None) -> Scored:
        self.add(*self.read(preds, target))
        if device is not None:
            self.move_to(device)
        return self.score()

    def score_with_ranks(self, group: Any, device: object, **facts: Any) -> Scored:
        """The result of all ranks. `device` is this rank's; `facts` are the rest of `Ranks`."""
        own = device_named(device)
        ranks = Ranks(group, self.device or own, preferred(own, self.device), **facts)
        return score(self.contents, self.options, self.warn_once, ranks)

    def _id_list(self) -> list[ImageId]:
        """The ids, with those that are still on a device fetched in one wait."""
        tensors = [ids for ids in self._ids if isinstance(ids, Tensor)]
        tensors = [moved(ids, tensors[0].device).long() for ids in tensors]
        fetched = iter(torch.cat(tensors).tolist() if tensors else ())
        parts = (islice(fetched, len(ids)) if isinstance(ids, Tensor) else ids for ids in self._ids)
        return list(chain.from_iterable(parts))

    def move_to(self, device: object) -> None:
        self._drain()
        self.device, self._intake = device_named(device) if self._ids else None, None
        self._selected = [batch.as_tensors(self.device) for batch in self._selected]
        self._waiting = [batch.as_tensors(self.device) for batch in self._waiting]

    def dump(self) -> dict[str, Tensor]:
        """The state as plain tensors: a JSON `header`, and each `table.column`."""
        if self.options.nms_iou_threshold is not None or "masks" in scored_fields(self.options):
            self._select()
        return _stored(self._all(), self._id_list(), list(map(len, self._ids)), self.options)

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        """Add the images of a `dump()`."""
        try:
            header = json.loads(tensors["header"].byte().cpu().numpy().tobytes())
            _check_header(header, self.options)
            if missing := set(header.get("columns", ())) - tensors.keys():
                raise ValueError(f"it lacks {min(missing)}")
            batch = Batch.from_flat(
                {
                    k: v.to(device_named(v.device), copy=True)
                    for k, v in tensors.items()
                    if k != "header"
                },
                len(header["ids"]),
            )
            _check_whole(batch, header["ids"], like=self.read([], [])[0])
        except InputError:
            raise
        except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"This is not a whole torchmap state, but a damaged one: {error!r}."
            ) from None
        self.add(batch, header["ids"])
        if header["ids"]:
            ids = iter(self._ids.pop())
            self._ids += [list(islice(ids, n)) for n in header.get("updates", [1] * len(batch))]

    def __getstate__(self) -> tuple[Options, dict[str, Tensor], int]:
        return self.options, self.dump(), self.updates

    def __setstate__(self, stored: tuple[Options, dict[str, Tensor], int]) -> None:
        options, tensors, updates = stored
        State.__init__(self, options)
        self.load(tensors)
        self.updates = updates


def _stored(
    batch: Batch, ids: list[ImageId], sizes: list[int], options: Options
) -> dict[str, Tensor]:
    like = batch.targets.labels
    tensors = {k: beside(like, v) if k.endswith(".counts") else v for k, v in batch.flat().items()}
    header = {"version": FORMAT_VERSION, "options": _signature(options), "columns": list(tensors)}
    text = bytearray(
        json.dumps(header | {"ids": ids, "updates": sizes}, separators=(",", ":")), "ascii"
    )
    return {"header": beside(batch.targets.labels, np.frombuffer(text, np.uint8))} | tensors


def _check_whole(batch: Batch, ids: list[ImageId], like: Batch) -> None:
    """`like` is an empty batch, which has every column that the options call for."""
    if not all(image_id is None or isinstance(image_id, int | str) for image_id in ids):
        raise ValueError("an image id is neither a number nor a string")
    for table, model in like.tables().items():
        if (rows := getattr(batch, table)) is None:
            raise ValueError(f"it lacks {table}")
        for name, wanted in model.columns().items():
            if (column := getattr(rows, name)) is None:
                raise ValueError(f"it lacks {table}.{name}")
            is_corners = name == "boxes" and column.shape[1:] == (8,)
            fits = column.is_floating_point() == wanted.is_floating_point() or name == "labels"
            if not (fits and (column.shape[1:] == wanted.shape[1:] or is_corners)):
                raise ValueError(f"{table}.{name} has the wrong shape or type")


def _check_header(header: dict[str, Any], options: Options) -> None:
    if header["version"] != FORMAT_VERSION:
        raise InputError(
            f"This state has format version {header['version']}, and this torchmap reads "
            f"version {FORMAT_VERSION}. Upgrade torchmap."
        )
    for name, ours in _signature(options).items():
        if (theirs := header["options"][name]) != ours:
            raise InputError(
                f"This state was collected with {name}={theirs!r}, but the metric has "
                f"{name}={ours!r}. Create the metric with the same options."
            )


def _signature(options: Options) -> dict[str, Any]:
    """The options that decide what is stored. The others may change freely."""
    bands = {"band_width": options.band_width, "lowest IoU threshold": options.band_floor}
    rules = options.rules
    return {
        "box_format": options.box_format,
        "iou_type": sorted(options.iou_types),
        "nms_iou_threshold": options.nms_iou_threshold,
        "score_threshold": options.score_threshold,
        "protocol flags": [*rules.ignored_by],
        "federated protocol": [*rules.class_lists] if rules.verified else rules.federated,
        "number of keypoint_sigmas": len(options.keypoint_sigmas),
    } | (bands if "boundary" in options.iou_types else {})
