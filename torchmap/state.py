"""What a metric has been given so far, and the form in which that is stored."""

from __future__ import annotations

import json
from collections.abc import Mapping
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmap.backend import beside, preferred, with_float64
from torchmap.engine.selection import select
from torchmap.errors import InputError
from torchmap.inputs import Ids, Images, join_batches, read_batch
from torchmap.options import Options
from torchmap.structures import Batch, ClassList, Detections, ImageId, Pairs, Targets

FORMAT_VERSION = 1
_NMS_BACKLOG = 1 << 16  # candidates that wait, since NMS costs less for many images at once
_TABLES = {
    "detections": Detections,
    "targets": Targets,
    "negative": ClassList,
    "not_exhaustive": ClassList,
    "mask_overlaps": Pairs,
}


class State:
    """Batches of flat columns, on the device that they came from: an accelerator, if any did."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.updates = 0
        self.device: torch.device | None = None
        self._selected: list[Batch] = []
        self._waiting: list[Batch] = []
        self._waiting_rows = 0
        self._ids: list[Ids] = []

    def __len__(self) -> int:
        return sum(map(len, self._ids))

    def update(self, preds: Images, target: Images) -> None:
        self.add(*read_batch(preds, target, self.options))

    def add(self, batch: Batch, ids: Ids) -> None:
        self.updates += 1
        if not len(ids):
            return
        self._ids.append(ids)
        if (device := batch.device) != self.device:
            if (home := preferred(device, self.device)) != self.device:
                self.move_to(home)
            if home != device:
                batch = batch.as_tensors(home)
        self._waiting.append(batch)
        if self.options.nms_iou_threshold is not None:
            self._waiting_rows += len(batch.detections)
            if self._waiting_rows >= _NMS_BACKLOG:
                self._select()

    def extend(self, other: State) -> None:
        """Add the images of a state with the same options, as one update."""
        self.add(other._join(other._selected + other._waiting), other._id_list())

    def _select(self) -> None:
        if self._waiting:
            batch = self._join(self._waiting)
            self._selected.append(select(batch.for_engine(), self.options).as_tensors())
            self._waiting, self._waiting_rows = [], 0

    def _join(self, batches: list[Batch]) -> Batch:
        return join_batches(
            batches or [read_batch([], [], self.options)[0]], self.options.box_format
        )

    def contents(self) -> tuple[Batch, list[ImageId]]:
        """All rows that are to be scored, as one batch, and each image's id."""
        self._select()
        batch = self._join(self._selected)
        self._selected = [batch] if self._selected else []
        return batch.for_engine(), self._id_list()

    def _id_list(self) -> list[ImageId]:
        """The ids, with those that are still on a device fetched in one wait."""
        tensors = [ids for ids in self._ids if isinstance(ids, Tensor)]
        tensors = [ids.to(tensors[0].device).long() for ids in tensors]
        fetched = iter(torch.cat(tensors).tolist() if tensors else ())
        parts = (islice(fetched, len(ids)) if isinstance(ids, Tensor) else ids for ids in self._ids)
        return list(chain.from_iterable(parts))

    def move_to(self, device: torch.device) -> None:
        self.device = with_float64(device) if self._ids else None
        self._selected = [batch.as_tensors(self.device) for batch in self._selected]
        self._waiting = [batch.as_tensors(self.device) for batch in self._waiting]

    def dump(self) -> dict[str, Tensor]:
        """The state as plain tensors: a JSON `header`, and each `table.column`."""
        if self.options.nms_iou_threshold is not None:
            self._select()
        batch = self._join(self._selected + self._waiting)
        header = {"version": FORMAT_VERSION, "options": self._signature(), "ids": self._id_list()}
        text = bytearray(json.dumps(header, separators=(",", ":")), "ascii")
        tensors = {"header": beside(batch.targets.labels, np.frombuffer(text, np.uint8))}
        for table, rows in batch.tables().items():
            columns = {"counts": beside(rows.first_column, rows.counts), **rows.columns()}
            tensors |= {f"{table}.{name}": column for name, column in columns.items()}
        return tensors

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        """Add the images of a `dump()`."""
        try:
            header = json.loads(tensors["header"].byte().cpu().numpy().tobytes())
            self._check_header(header)
            tables: dict[str, dict[str, Any]] = {}
            for key in tensors.keys() - {"header"}:
                table, name = key.split(".")
                column = tensors[key].to(with_float64(tensors[key].device), copy=True)
                tables.setdefault(table, {})[name] = (
                    column.cpu().numpy() if name == "counts" else column
                )
            batch = Batch(**{table: _TABLES[table](**columns) for table, columns in tables.items()})
            for rows in batch.tables().values():
                sizes = {column.shape[0] for column in rows.columns().values()}
                if sizes != {rows.counts.sum()} or len(rows.counts) != len(header["ids"]):
                    raise ValueError("its columns differ in length")
        except InputError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"This is not a whole torchmap state: {error!r}.") from None
        self.add(batch, header["ids"])

    def _check_header(self, header: dict[str, Any]) -> None:
        if header["version"] != FORMAT_VERSION:
            raise InputError(
                f"This state has format version {header['version']}, and this torchmap reads "
                f"version {FORMAT_VERSION}. Upgrade torchmap."
            )
        for name, ours in self._signature().items():
            if (theirs := header["options"][name]) != ours:
                raise InputError(
                    f"This state was collected with {name}={theirs!r}, but the metric has "
                    f"{name}={ours!r}. Create the metric with the same options."
                )

    def _signature(self) -> dict[str, Any]:
        """The options that decide what is stored. The others may change freely."""
        options = self.options
        return {
            "box_format": options.box_format,
            "iou_type": sorted(options.iou_types),
            "nms_iou_threshold": options.nms_iou_threshold,
            "score_threshold": options.score_threshold,
            "protocol flags": [*options.rules.ignored_by],
            "federated protocol": options.rules.federated,
            "number of keypoint_sigmas": len(options.keypoint_sigmas),
        }

    def __getstate__(self) -> tuple[Options, dict[str, Tensor], int]:
        return self.options, self.dump(), self.updates

    def __setstate__(self, stored: tuple[Options, dict[str, Tensor], int]) -> None:
        options, tensors, updates = stored
        State.__init__(self, options)
        self.load(tensors)
        self.updates = updates
