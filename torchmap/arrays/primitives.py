"""Sorting, and arithmetic on runs of flat arrays: the vocabulary of the engine."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise, starmap

import numpy as np

from torchmap.arrays.backend import (
    Array,
    add_at,
    arange,
    beside,
    block_size,
    cast,
    device_of,
    fill_at,
    namespace,
    nonzero,
    offsets,
    rank_within,
    repeat,
    reverse,
    running_max,
    search,
    sort,
    take,
    zeros,
)

_ONE = 2.0**62


def indices(like: Array) -> Array:
    """0, 1, 2, ... for each row of `like`."""
    return arange(like, like.shape[0])


def flag(rows: Array, size: int) -> Array:
    """The inverse of `nonzero`: `size` booleans, true at `rows`."""
    flags = zeros(rows, size, "bool")
    fill_at(flags, rows, True)
    return flags


def keep(values: Array, flags: Array) -> Array:
    """`values[flags]`, but faster."""
    return take(values, nonzero(flags))


def unsort(values: Array, order: Array) -> Array:
    """The inverse of `take(values, order)`, for a permutation."""
    result = namespace(values).empty_like(values)
    result[order] = values
    return result


def sum_by(group: Array, values: Array, groups: int) -> Array:
    """The sum of the int64 `values` in each group."""
    totals = zeros(group, groups)
    add_at(totals, group, values)
    return totals


def bit_of(bits: Array, places: slice) -> Array:
    """`(places, N)` flags: whether each value has the bit at each of these places."""
    masks = 1 << np.arange(places.start, places.stop)[:, None]
    return (bits & beside(bits, masks.astype("uint8" if bits.itemsize == 1 else "int64"))) != 0


# Sorting


def descending(values: Array) -> Array:
    """A key that sorts floats from the highest down."""
    return 0.0 - values  # never -0.0


def distinct(values: Array) -> Array:
    """The different integers among `values`, in ascending order."""
    ordered = sort(values)
    return keep(ordered, is_first(ordered))


def locate(ordered: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """For each inclusive range, the first row of `ordered` inside it and the first row past it."""
    return search(ordered, low), search(ordered, high, "right")


def is_among(ordered: Array, keys: Array) -> Array:
    """`isin`, for many sorted values and a few keys."""
    keys = distinct(keys)
    first, stop = locate(ordered, keys, keys)
    present = nonzero(stop > first)
    steps = zeros(ordered, len(ordered) + 1, "int8")
    fill_at(steps, take(stop, present), -1)
    steps[take(first, present)] += 1
    return offsets(steps[:-1], "int8")[1:] != 0


# Runs: stretches of consecutive rows that belong together


def lengths(starts: Array) -> Array:
    """The inverse of `offsets`."""
    return starts[1:] - starts[:-1]


def run_of_row(starts: Array, rows: int) -> Array:
    """The run that each row belongs to, given the runs' `offsets`."""
    return repeat(arange(starts, len(starts) - 1), lengths(starts), rows)


def repeat_index(counts: Array) -> Array:
    """Each index `i`, `counts[i]` times."""
    return repeat(indices(counts), counts, int(counts.sum()))


def is_first(keys: Array) -> Array:
    """Whether each row starts a run of equal keys."""
    first = ~zeros(keys, len(keys), "bool")
    first[1:] = keys[1:] != keys[:-1]
    return first


def sum_runs(fractions: Array, starts: Array) -> Array:
    """The sum of each run of floats, which must be from 0 up and add up to 1 at most.

    They are added in fixed point, so that no device's order of adding matters.
    """
    sums = offsets(cast(fractions * _ONE, "int64"))  # may wrap around, which differences undo
    return cast(lengths(take(sums, starts)), "float64") / _ONE


def expand(first: Array, counts: Array) -> tuple[Array, Array]:
    """Every `(i, first[i] + j)` with `j < counts[i]`."""
    ((_, rows),) = rows_in_blocks(first, counts, size=1 << 62)
    return repeat(indices(counts), counts, len(rows)), rows


def expand_in_blocks(first: Array, counts: Array) -> Iterator[tuple[slice, Array, Array]]:
    """`expand` in bounded memory: yields a slice of the runs, and `expand` of that slice."""
    for runs, rows in rows_in_blocks(first, counts):
        yield runs, repeat(indices(counts[runs]), counts[runs], len(rows)), rows


def rows_in_blocks(
    first: Array, counts: Array, total: int | None = None, size: int | None = None
) -> Iterator[tuple[slice, Array]]:
    """Slices of the runs, of about `size` rows each, with every `first[i] + j` of those runs."""
    starts, size = offsets(counts), size or block_size(device_of(counts))
    total = int(starts[-1]) if total is None else total
    cuts, ends = [0, len(counts)], [0, total]
    if total >= size:
        inner = search(starts, arange(starts, total // size + 1)[1:] * size)
        cuts = [0, *sorted(set(inner.tolist()) - {len(counts)}), len(counts)]
        ends = take(starts, beside(starts, np.array(cuts))).tolist()
    shift = first - starts[:-1]
    for runs, (start, stop) in zip(starmap(slice, pairwise(cuts)), pairwise(ends)):
        rows = repeat(shift[runs] + start if start else shift[runs], counts[runs], stop - start)
        rows += indices(rows)
        yield runs, rows


def peaks(fractions: Array, starts: Array) -> Array:
    """The rows whose value, in 0..1, is above every later one of their run.

    The values are compared in fixed point below the run's number, which leaves them 41 bits with
    a million runs.
    """
    bits = 61 - len(starts).bit_length()
    keys = cast(fractions * 2.0**bits, "int64")
    keys -= repeat(indices(starts[1:]) << (bits + 1), lengths(starts), len(keys))
    best_from = reverse(running_max(reverse(keys)))
    is_peak = ~zeros(keys, len(keys), "bool")
    namespace(keys).greater(keys[:-1], best_from[1:], out=is_peak[:-1])
    return nonzero(is_peak)


class PrefixOr:
    """The bitwise OR of the earlier rows in each run of equal, ascending keys, for many inputs.

    Each step doubles how far back a row has looked, until that covers the longest run.
    """

    def __init__(self, keys: Array) -> None:
        rank = rank_within(keys)
        reaches = 1 << np.arange(max(int(rank.max()).bit_length(), 1), dtype=np.int32)
        in_run = -cast(rank >= beside(rank, reaches[:, None]), "int64")  # (steps, N): all bits or 0
        self._steps = [(reach, mask[reach:]) for reach, mask in zip(reaches.tolist(), in_run)]

    def __call__(self, bits: Array) -> Array:
        """`bits` is `(..., N)`."""
        earlier = namespace(bits).zeros_like(bits)
        namespace(bits).bitwise_and(bits[..., :-1], self._steps[0][1], out=earlier[..., 1:])
        for reach, in_run in self._steps:
            later = earlier[..., reach:]  # a view, which spares torch an assignment to itself
            later |= earlier[..., :-reach] & in_run
        return earlier
