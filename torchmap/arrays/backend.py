"""The array calls that the engine makes, each in the form that suits its device.

The engine is written once, with operators and the calls that NumPy and torch spell alike. On an
accelerator its arrays are tensors. On the CPU they are NumPy views of the same memory, whose calls
cost a quarter as much and leave the threads free to work on separate blocks of images. Torch is
imported only once there is a tensor, so files are scored without it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import import_module
from threading import current_thread
from typing import TYPE_CHECKING, Any

import numpy as np

from torchmap.arrays.packed_sort import packed_argsort

if TYPE_CHECKING:
    from torch import Tensor

type Array = Any  # a NumPy array or a tensor
type Device = str  # as torch spells it, such as "cuda:0"

CPU = "cpu"
_MOST_THREADS = 4  # more would only queue for the interpreter
_FEW_ROWS = 1 << 15  # below this, an array call is over before another thread wakes
_FEW_FOR_A_DEVICE = 1 << 15
_THREAD_NAME = "torchmap"
_SCAN_WIDTH = 1024


# Like torch, the engine divides by zero and compares NaNs on purpose.
quietly = np.errstate(all="ignore")


def _torch() -> Any:
    return sys.modules.get("torch") or import_module("torch")


def uses_numpy(device: Device) -> bool:
    return device == CPU


def block_size(device: Device) -> int:
    """Rows to handle at a time: what suits a CPU's cache, or enough to fill an accelerator."""
    return 1 << 17 if uses_numpy(device) else 1 << 22


def block_count(rows: int, device: Device) -> int:
    """Into how many blocks to split `rows`: one, or a number that two threads share evenly."""
    size = block_size(device)
    return 1 if rows <= size // 2 else 2 * max(1, round(rows / size / 2))


def device_named(device: object) -> Device:
    """Where to keep the data of a device: on it, unless it is Apple's MPS, which has no float64."""
    name = str(device)
    return CPU if name.startswith((CPU, "mps")) else name


def preferred(*devices: Device | None) -> Device:
    """The first accelerator among the devices, or else the CPU."""
    return next((device for device in devices if device is not None and device != CPU), CPU)


def workplace(device: Device, rows: int) -> Device:
    """Where to score `rows` that lie on `device`. For a few, one copy to the host costs less than
    the hundreds of launches and the waits."""
    return CPU if rows < _FEW_FOR_A_DEVICE else device


def in_parallel[Item, Result](
    work: Callable[[Item], Result],
    items: Sequence[Item],
    device: Device,
    rows: int | None = None,
) -> list[Result]:
    """`work` on each item, in as many threads as `torch.get_num_threads()` allows on the CPU.

    If each item goes over only a few `rows`, threads would spend their time taking turns.
    """
    threads = min(_MOST_THREADS, _threads() if uses_numpy(device) else 1)
    in_pool = current_thread().name.startswith(_THREAD_NAME)
    if min(threads, len(items)) < 2 or in_pool or (rows is not None and rows < _FEW_ROWS):
        return [work(item) for item in items]
    return list(_pool(threads, os.getpid()).map(work, items))


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Threads that stay, with their memory. A forked process needs its own."""
    return ThreadPoolExecutor(threads, _THREAD_NAME)


def _threads() -> int:
    return _torch().get_num_threads() if "torch" in sys.modules else os.cpu_count() or 1


# Crossing over


def namespace(array: Array) -> Any:
    return np if type(array) is np.ndarray else _torch()


def device_of(array: Array) -> Device:
    return CPU if type(array) is np.ndarray else str(array.device)


def to_tensor(array: Array) -> Tensor:
    return _torch().from_numpy(array) if type(array) is np.ndarray else array


def to_numpy(array: Array) -> np.ndarray:
    return array if type(array) is np.ndarray else array.cpu().numpy()


def to_host(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """Several tensors of one device in NumPy, for a single wait."""
    torch = _torch()
    pieces = [t.contiguous().as_strided([t.numel()], [1]).view(torch.uint8) for t in tensors]
    fetched = np.split(to_numpy(torch.cat(pieces)), np.cumsum([len(p) for p in pieces])[:-1])
    return [
        piece.copy().view(str(like.dtype).removeprefix("torch.")).reshape(like.shape)
        for piece, like in zip(fetched, tensors)
    ]


def moved(array: Array, device: object) -> Tensor:
    """The array as a tensor on `device`. An upload does not wait.

    Pageable memory is staged at once, so its owner may go on to change it. Pinned memory would be
    read later, so it is copied first. MPS stages nothing, and has to wait.
    """
    tensor = to_tensor(array)
    if device_named(device) == CPU:
        return tensor.to(device)  # type: ignore[call-overload]
    if tensor is array and tensor.is_cpu and tensor.is_pinned():
        tensor = tensor.clone()
    return tensor.to(device, non_blocking=True)  # type: ignore[call-overload]


def to_engine(array: Array, device: Device | None = None) -> Array:
    """The array as the engine works on it, on its own device or another."""
    device = device or device_of(array)
    return to_numpy(array) if uses_numpy(device) else moved(array, device)


def beside(like: Array, values: np.ndarray) -> Array:
    """Host values as an array of the same kind and device as `like`."""
    return values if type(like) is np.ndarray else moved(values, like.device)


# Making arrays. Types are given by name.


def cast(array: Array, dtype: str, copy: bool = False) -> Array:
    if type(array) is np.ndarray:
        return array.astype(dtype, copy=copy)
    return array.to(getattr(_torch(), dtype), copy=copy)


def columns_of(rows: Array, dtype: str) -> Array:
    """A `(columns, N)` copy of `(N, columns)` rows, with each column in one piece."""
    if type(rows) is np.ndarray:
        return rows.T.astype(dtype, order="C")
    return rows.T.to(getattr(_torch(), dtype), memory_format=_torch().contiguous_format, copy=True)


def zeros(like: Array, shape: int | tuple[int, ...], dtype: str = "int64") -> Array:
    if type(like) is np.ndarray:
        return np.zeros(shape, dtype)
    return like.new_zeros(shape, dtype=getattr(_torch(), dtype))


def arange(like: Array, stop: int) -> Array:
    return (
        np.arange(stop) if type(like) is np.ndarray else _torch().arange(stop, device=like.device)
    )


def concat(arrays: Sequence[Array]) -> Array:
    return namespace(arrays[0]).concatenate(tuple(arrays))


def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    if len(arrays) == 1 and axis == 1:
        return arrays[0][:, None]
    return namespace(arrays[0]).stack(tuple(arrays), axis)


def reverse(array: Array) -> Array:
    return array[::-1] if type(array) is np.ndarray else array.flip(0)


# Gathering, scattering and scanning


def take(values: Array, rows: Array, axis: int = 0) -> Array:
    """`values[rows]`, but faster."""
    if type(values) is np.ndarray:
        return values.take(rows, axis, mode="wrap")  # a fifth faster than checking the bounds
    return values.index_select(axis, rows)


def repeat(values: Array, counts: Array, total: int) -> Array:
    """Each of the `values` along the last axis, `counts` times. Their `total` spares a wait."""
    if type(values) is np.ndarray:
        return values.repeat(counts, -1)
    return values.repeat_interleave(counts, -1, output_size=total)


def nonzero(flags: Array, count: int | None = None) -> Array:
    """The flat positions at which `flags` is not zero. Knowing their `count` spares a wait."""
    if type(flags) is np.ndarray:
        return flags.astype(bool, copy=False).ravel().nonzero()[0]
    flat = flags.flatten()
    return (flat.nonzero() if count is None else flat.nonzero_static(size=count)).squeeze(1)


def fill_at(array: Array, rows: Array, value: bool | float) -> None:
    if type(array) is np.ndarray:
        array[rows] = value
    else:
        array.index_fill_(0, rows, value)


def add_at(totals: Array, rows: Array, values: Array) -> None:
    """`totals[rows] += values` for flat integers, with a few repeated rows adding up."""
    if type(totals) is np.ndarray:
        np.add.at(totals, rows, values.astype(totals.dtype, copy=False))
    else:
        totals.index_add_(0, rows, values)


def count_by(group: Array, groups: int) -> Array:
    """The number of rows in each group."""
    if type(group) is np.ndarray:
        return np.bincount(group, minlength=groups)
    # Adding ones onto a few slots would run one at a time, and `bincount` waits.
    return search(group.sort().values, arange(group, groups + 1)).diff()


def search(ordered: Array, values: Array, side: str = "left") -> Array:
    if type(ordered) is np.ndarray:
        return ordered.searchsorted(values, side)  # type: ignore[call-overload]
    return _torch().searchsorted(ordered.contiguous(), values.contiguous(), side=side)


def argsort(*keys: Array) -> Array:
    """The stable order by several keys, the first being the most significant. None holds -0.0."""
    if type(keys[0]) is np.ndarray:
        return packed_argsort(keys)
    order = keys[-1].argsort(stable=True)
    for key in keys[-2::-1]:
        order = take(order, take(key, order).argsort(stable=True))
    return order


def sort(values: Array) -> Array:
    return np.sort(values) if type(values) is np.ndarray else values.sort().values


def rank_within(keys: Array) -> Array:
    """Each row's int32 place, from 0, in its run of equal keys. The keys are ascending."""
    if type(keys) is not np.ndarray:
        return cast(arange(keys, len(keys)) - search(keys, keys), "int32")
    is_start = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=is_start[1:-1])
    starts, steps = is_start.nonzero()[0], np.ones(len(keys) + 1, np.int32)
    steps[starts[1:]] = starts[:-1] - starts[1:] + 1
    steps[0] = 0
    return steps[:-1].cumsum(dtype=np.int32)


def offsets(counts: Array, dtype: str = "int64") -> Array:
    """The sums of the first 0, 1, ..., N counts: where each run starts, then the total."""
    sums = zeros(counts, len(counts) + 1, dtype)
    if type(counts) is np.ndarray:
        sums[1:] = counts
        return np.add.accumulate(sums, dtype=dtype, out=sums)
    _torch().cumsum(counts, 0, dtype=sums.dtype, out=sums[1:])
    return sums


def running_max(values: Array) -> Array:
    if type(values) is np.ndarray:
        return np.maximum.accumulate(values)
    if len(values) <= _SCAN_WIDTH:
        return values.cummax(0).values
    # One long scan would run in a single block of threads. So scan rows, then carry their ends on.
    rows = _torch().nn.functional.pad(values, (0, -len(values) % _SCAN_WIDTH))
    rows = rows.view(-1, _SCAN_WIDTH).cummax(1).values
    rows[1:].clamp_(min=running_max(rows[:-1, -1])[:, None])
    return rows.view(-1)[: len(values)]


def fetch(scalars: Sequence[Array]) -> list[Any]:
    """The results of several reductions as Python numbers, in one wait."""
    if scalars and not isinstance(scalars[0], np.generic | np.ndarray):
        return _torch().stack(list(scalars)).tolist()
    return [scalar.item() for scalar in scalars]


def bounds(arrays: Sequence[Array]) -> list[tuple[Any, Any]]:
    """The least and greatest value of each non-empty array, in one wait.

    They are exact if all arrays hold integers.
    """
    if not arrays or type(arrays[0]) is np.ndarray:
        return [
            (np.minimum.reduce(a, None).item(), np.maximum.reduce(a, None).item()) for a in arrays
        ]
    ends = [end for array in arrays for end in array.aminmax()]
    if any(array.is_floating_point() for array in arrays):
        ends[0] = ends[0].double()  # and with it all, when they are stacked
    values = fetch(ends)
    return list(zip(values[::2], values[1::2]))
