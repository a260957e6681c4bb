"""Give every rank what each has worked out, or the error that one of them met."""

from __future__ import annotations

import contextlib
import io
import pickle
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from torchmap.arrays.backend import CPU, Device, to_numpy
from torchmap.errors import InputError


def is_distributed(group: Any = None) -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size(group) > 1


def is_first_rank(group: Any = None) -> bool:
    return not is_distributed(group) or dist.get_rank(group) == 0


def refuse_other_ranks(announced: bool) -> None:
    """Raise if there are other processes that `torch.distributed` cannot reach.

    Args:
        announced: Whether the framework says that there are other processes.
    """
    xla = sys.modules.get("torch_xla.runtime")
    announced = announced or (xla is not None and xla.world_size() > 1)
    if announced and not (dist.is_available() and dist.is_initialized()):
        raise InputError(
            "There are several processes, but torch.distributed is not initialized (as under XLA), "
            "so each would score its own share of the images alone. Initialize a gloo process "
            "group, or gather the inputs yourself and give the metric sync_on_compute=False."
        )


@dataclass(frozen=True)
class Ranks:
    """How this process takes part in a distributed evaluation.

    Attributes:
        device: Where the joined outcomes go.
        sender: The device that the collectives use.
        gather_inputs: Whether to send the inputs too, for the analyses that need them.
        summary_only: Whether AP and recall are all that will be read, so that no rank needs all
            outcomes.
        positions: Where this rank's images stand in the data set, if that is known.
        dataset_size: The number of images in the data set, if that is known.
    """

    group: Any
    device: Device
    sender: Device
    gather_inputs: bool = False
    summary_only: bool = False
    positions: Sequence[int] | None = None
    dataset_size: int | None = None

    def gather[Share](self, work: Callable[[], Share]) -> list[Share]:
        """Every rank's result of `work`, with its arrays in NumPy, in two collectives.

        A rank that fails still takes part, so that none is left waiting and all raise alike.
        """
        cause = None
        try:
            payload = pack(work())
        except Exception as error:
            cause = error
            known = isinstance(error, InputError)
            kind, text = (type(error), str(error)) if known else (RuntimeError, repr(error))
            payload = pack(kind(f"On rank {dist.get_rank()}: {text}"))
        payloads: list[Any] = [None] * dist.get_world_size(self.group)
        on_gpu = self.sender.startswith("cuda")
        with torch.cuda.device(self.sender) if on_gpu else contextlib.nullcontext():
            dist.all_gather_object(payloads, payload, group=self.group)
        shares = [pickle.loads(payload) for payload in payloads]
        for share in shares:
            if isinstance(share, Exception):
                raise share from cause
        return shares

    @property
    def number(self) -> int:
        return dist.get_rank(self.group)

    def exchange[Share](self, parts: Sequence[Share]) -> list[Share]:
        """Send each rank its part, and return what each has sent here, in two collectives."""
        backends = dist.get_backend_config(self.group).split(",")  # "cpu:gloo,cuda:nccl"
        kinds = [backend.partition(":")[0] for backend in backends]
        device = CPU if CPU in kinds else kinds[0] if self.sender == CPU else self.sender
        payloads = list(map(pack, parts))
        sizes = torch.tensor(list(map(len, payloads)), device=device)
        dist.all_to_all_single(incoming := torch.empty_like(sizes), sizes, group=self.group)
        sent = torch.frombuffer(bytearray().join(payloads), dtype=torch.uint8).to(device)
        received = sent.new_empty(sum(counts := incoming.tolist()))
        dist.all_to_all_single(received, sent, counts, sizes.tolist(), group=self.group)
        return [pickle.loads(part.numpy().data) for part in received.cpu().split(counts)]


def pack(share: object) -> bytes:
    buffer = io.BytesIO()
    _NarrowingPickler(buffer, protocol=pickle.HIGHEST_PROTOCOL).dump(share)
    return buffer.getvalue()


class _NarrowingPickler(pickle.Pickler):
    """Sends each integer array in the narrowest type that holds its values."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Tensor | np.ndarray):
            return NotImplemented
        sent = array = to_numpy(value)
        if array.dtype.kind == "i" and array.size and array.min() >= 0:
            sent = array.astype(np.min_scalar_type(array.max()))
        return _restore, (sent.tobytes(), sent.dtype.str, array.shape, array.dtype.str)


def _restore(data: bytes, sent_as: str, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    return np.frombuffer(data, sent_as).reshape(shape).astype(dtype)
