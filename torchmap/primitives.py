"""Sorting, and arithmetic on runs of flat tensors. Everything else is written with these.

This is the only module that chooses a library call by device.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor


def on_host(tensor: Tensor) -> bool:
    """Whether NumPy, whose sort and search for flags are faster, can see this memory."""
    return tensor.is_cpu


def block_size(device: torch.device) -> int:
    """Rows to handle at a time: what fits a CPU's cache, or enough to fill an accelerator."""
    return 1 << 18 if device.type == "cpu" else 1 << 23


def with_float64(device: torch.device) -> torch.device:
    """The device itself, unless it is Apple's MPS, which has no float64."""
    return torch.device("cpu") if device.type == "mps" else device


def upload(values: np.ndarray, device: torch.device) -> Tensor:
    """Host values on `device`, without waiting for it."""
    return torch.from_numpy(values).to(device, non_blocking=device.type == "cuda")


def take(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]`, several times faster."""
    return values.index_select(0, index)


def indices(like: Tensor) -> Tensor:
    """0, 1, 2, ... for each row of `like`."""
    return torch.arange(like.shape[0], device=like.device)


def nonzero(flags: Tensor) -> Tensor:
    """The flat positions at which `flags` is not zero."""
    flags = flags.bool()
    if on_host(flags):
        return torch.from_numpy(flags.numpy().ravel().nonzero()[0])
    return flags.flatten().nonzero().squeeze(1)


def flag(index: Tensor, size: int) -> Tensor:
    """The inverse of `nonzero`: `size` booleans, true at `index`."""
    return torch.zeros(size, dtype=torch.bool, device=index.device).index_fill_(0, index, True)


def unsort(values: Tensor, order: Tensor) -> Tensor:
    """The inverse of `take(values, order)`, for a permutation."""
    return torch.empty_like(values).scatter_(0, order, values)


def sum_by(group: Tensor, values: Tensor, groups: int) -> Tensor:
    """The sum of integer `values` in each group."""
    return values.new_zeros((groups, *values.shape[1:])).index_add_(0, group, values)


def count_by(group: Tensor, groups: int) -> Tensor:
    """The number of rows in each group. Unlike `bincount`, this never waits for the device."""
    return sum_by(group, torch.ones_like(group), groups)


def max_by(group: Tensor, values: Tensor, groups: int, empty: float = 0) -> Tensor:
    """The largest of `empty` and the `values` in each group."""
    return values.new_full((groups,), empty).scatter_reduce_(0, group, values, "amax")


def unpack_bits(bits: Tensor, count: int) -> Tensor:
    """The lowest `count` bits of each value, as `(count, N)` zeros and ones."""
    return (bits >> torch.arange(count, dtype=bits.dtype, device=bits.device)[:, None]) & 1


# Sorting


def ascending(values: Tensor) -> Tensor:
    """Integers that sort as these float32 or float64 values do."""
    integer = torch.int32 if values.dtype == torch.float32 else torch.int64
    bits = (values + 0.0).view(integer)  # the sum turns -0.0 into 0.0
    info = torch.iinfo(integer)
    return bits.bitwise_xor_((bits >> (info.bits - 1)).bitwise_and_(info.max))


def descending(values: Tensor) -> Tensor:
    """Integers that sort these floats from the highest down."""
    return ascending(values).bitwise_not_()


def sort_(keys: Tensor) -> Tensor:
    """Integer `keys` in ascending order. The argument may be overwritten."""
    if on_host(keys):
        keys.numpy().sort()
        return keys
    return keys.sort().values


def argsort(*keys: Tensor) -> Tensor:
    """The stable order by several integer keys, the first being the most significant.

    Keys and row numbers are packed into int64 values, since sorting values is much faster than
    sorting indices. Keys too wide for one value take several passes, as in a radix sort.
    """
    rows = indices(keys[0])
    row_bits = (rows.shape[0] - 1).bit_length()
    order = rows
    for digit in _digits(keys, row_bits) if rows.shape[0] > 1 else ():
        digit = digit if order is rows else take(digit, order)
        step = sort_(digit.bitwise_or_(rows)).bitwise_and_((1 << row_bits) - 1)
        order = step if order is rows else take(order, step)
    return order


def _digits(keys: Sequence[Tensor], spare_bits: int) -> Iterator[Tensor]:
    """The keys' bits as int64 values whose `spare_bits` are zero, least significant first."""
    bounds = torch.stack([end for key in keys for end in key.aminmax()]).tolist()
    digit, used = None, spare_bits
    for key, low, high in reversed(list(zip(keys, bounds[::2], bounds[1::2]))):
        width, done = (high - low).bit_length(), 0
        while done < width:
            fits = min(width - done, 63 - used)
            piece = key - low if key.dtype == torch.int64 else key.long().sub_(low)
            if fits < width:
                piece.bitwise_right_shift_(done).bitwise_and_((1 << fits) - 1)
            digit = piece.mul_(1 << used) if digit is None else digit.add_(piece, alpha=1 << used)
            done, used = done + fits, used + fits
            if used == 63:
                yield digit
                digit, used = None, spare_bits
    if digit is not None:
        yield digit


# Runs: stretches of consecutive rows that belong together


def offsets(counts: Tensor, dtype: torch.dtype = torch.int64) -> Tensor:
    """The sums of the first 0, 1, ..., N counts: where each run starts, then the total."""
    sums = torch.empty(counts.shape[0] + 1, dtype=dtype, device=counts.device)
    sums[:1].zero_()
    sums[1:].copy_(counts)
    return sums.cumsum_(0)


def run_of_row(starts: Tensor, rows: int) -> Tensor:
    """The run that each row belongs to, given the runs' `offsets`."""
    return count_by(starts[1:], rows + 1)[:rows].cumsum_(0)


def repeat_index(counts: Tensor) -> Tensor:
    """Each index `i`, `counts[i]` times."""
    starts = offsets(counts)
    return run_of_row(starts, int(starts[-1]))


def is_first(keys: Tensor) -> Tensor:
    """Whether each row starts a run of equal keys."""
    first = torch.ones_like(keys, dtype=torch.bool)
    torch.ne(keys[1:], keys[:-1], out=first[1:])
    return first


def rank_within(keys: Tensor) -> Tensor:
    """Each row's place in its run of equal keys, from 0."""
    rows = indices(keys)
    return rows.sub_((rows * is_first(keys)).cummax(0).values)


def distinct(values: Tensor) -> Tensor:
    """The different integers among `values`, in ascending order."""
    return sort_(values.clone()).unique_consecutive()


def locate(ordered: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """For each inclusive range, the first row of `ordered` inside it and the first row past it."""
    return torch.searchsorted(ordered, low), torch.searchsorted(ordered, high, right=True)


def is_among(ordered: Tensor, keys: Tensor) -> Tensor:
    """`torch.isin` for many sorted values and a few keys."""
    keys = distinct(keys)
    first, stop = locate(ordered, keys, keys)
    size = ordered.shape[0]
    return count_by(first, size + 1).sub_(count_by(stop, size + 1))[:size].cumsum_(0).bool()


def expand(first: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Every `(i, first[i] + j)` with `j < counts[i]`."""
    starts = offsets(counts)
    run = run_of_row(starts, int(starts[-1]))
    return run, take(first - starts[:-1], run).add_(indices(run))


def expand_in_blocks(first: Tensor, counts: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """`expand` in bounded memory: yields a slice of the runs, and `expand` of that slice."""
    ends, size = counts.cumsum(0), block_size(counts.device)
    total = int(ends[-1]) if ends.shape[0] else 0
    cuts = []
    if total > size:
        cuts = torch.searchsorted(
            ends, torch.arange(size, total, size, device=ends.device)
        ).tolist()
    for start, stop in pairwise([0, *cuts, ends.shape[0]]):
        runs = slice(start, stop)
        yield runs, *expand(first[runs], counts[runs])


def suffix_max(fractions: Tensor, run: Tensor, runs: int) -> Tensor:
    """For values in 0..1, the largest from each row to the end of its run.

    The values are compared in fixed point below the run number, which leaves them 42 bits with
    a million runs. What is returned is always one of the exact values.
    """
    bits = 62 - runs.bit_length()
    keys = (fractions * 2.0**bits).long().sub_(run, alpha=1 << bits)
    best = keys.flip(0).cummax(0).indices
    return take(fractions.flip(0), best).flip(0)


class PrefixOr:
    """The bitwise OR of the earlier rows in each run of equal keys, for many inputs."""

    def __init__(self, keys: Tensor) -> None:
        self.rank = rank_within(keys)
        longest = int(self.rank.max())
        reaches = [1 << power for power in range(max(longest - 1, 1).bit_length())]
        self._steps = [(reach, (reach - 1 - self.rank[reach:]) >> 63) for reach in reaches]

    def __call__(self, bits: Tensor) -> Tensor:
        earlier = torch.zeros_like(bits)
        torch.bitwise_and(bits[..., :-1], self._steps[0][1], out=earlier[..., 1:])
        for reach, same_run in self._steps:
            earlier[..., reach:].bitwise_or_(earlier[..., :-reach] & same_run)
        return earlier
