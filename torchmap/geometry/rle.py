"""Decode COCO's run-length encoding, many masks at a time and without drawing them.

An encoding lists the lengths of background and foreground in turn, column by column. Compressed,
each length is a little-endian signed number in characters from "0" to "o": five bits of value and
one that says "more follows". From the fourth on, it is stored less the length two places earlier.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from torchmap.geometry.runs import Runs
from torchmap.primitives import indices, nonzero, offsets, run_of_row, take, upload

Counts = str | Sequence[int]
_MAX_CHARACTERS = 8  # of one number


class BadEncoding(Exception):
    """Some mask's lengths are unreadable, negative, or do not add up to its size."""


def decode(encodings: Sequence[Counts], pixels: np.ndarray, device: torch.device) -> Runs:
    """The runs of masks with these RLE counts and numbers of pixels."""
    is_text = np.array([isinstance(counts, str) for counts in encodings], dtype=bool)
    parts = [Runs(*torch.empty((3, 0), dtype=torch.int64, device=device))] if not encodings else []
    for compressed in np.unique(is_text).tolist():
        masks = np.flatnonzero(is_text == compressed)
        chosen = [encodings[mask] for mask in masks.tolist()]
        numbers, starts = (_read_text if compressed else _read_lists)(chosen, device)
        runs = _runs(numbers, starts, upload(pixels[masks], device), compressed)
        if len(chosen) < len(encodings):
            runs = runs._replace(mask=take(upload(masks, device), runs.mask))
        parts.append(runs)
    return Runs.concat(parts)


def _starts(encodings: Sequence[Counts], device: torch.device) -> Tensor:
    lengths = np.fromiter(map(len, encodings), np.int64, len(encodings))
    if not lengths.all():
        raise BadEncoding
    return offsets(upload(lengths, device))


def _read_lists(encodings: Sequence[Counts], device: torch.device) -> tuple[Tensor, Tensor]:
    """All the numbers, and where each mask's start."""
    try:
        numbers = np.fromiter(chain.from_iterable(encodings), np.int64)
    except (TypeError, ValueError, OverflowError):
        raise BadEncoding from None
    return upload(numbers, device), _starts(encodings, device)


def _read_text(encodings: Sequence[Counts], device: torch.device) -> tuple[Tensor, Tensor]:
    """All the numbers as they are stored, and where each mask's start."""
    starts = _starts(encodings, device)
    text = bytearray("".join(map(str, encodings)), "utf-8", "backslashreplace")
    codes = upload(np.frombuffer(text, np.uint8), device) - ord("0")
    if codes.shape[0] != starts[-1] or codes.max() > 63 or take(codes, starts[1:] - 1).max() > 31:
        raise BadEncoding

    # Start from each number's last character, which holds its sign, and work backwards.
    follows = (codes >> 5).bool()
    last = nonzero(~follows)
    numbers = ((take(codes, last) << 3).view(torch.int8) >> 3).long()
    follows = follows.roll(1)  # now: whether a character continues the one before it
    longer = nonzero(take(follows, last))
    for back in range(1, _MAX_CHARACTERS + 1):
        if not longer.shape[0]:
            return numbers, torch.searchsorted(last, starts)
        at = take(last, longer).sub_(back)
        numbers.scatter_(0, longer, take(numbers, longer).mul_(32).add_(take(codes, at) & 31))
        longer = take(longer, nonzero(take(follows, at)))
    raise BadEncoding


def _runs(numbers: Tensor, starts: Tensor, pixels: Tensor, compressed: bool) -> Runs:
    """Pair the numbers as (background, foreground). A final background gets an empty run."""
    sizes = starts.diff()
    run_starts = offsets((sizes + 1) >> 1)
    first, last = run_starts[:-1], run_starts[1:] - 1
    mask = run_of_row(run_starts, int(run_starts[-1]))
    at = take(starts[:-1] - 2 * first, mask).add_(indices(mask), alpha=2)
    gap, length = take(numbers, at), take(numbers, at.add_(1).clamp_(max=numbers.shape[0] - 1))
    if compressed:
        leading = take(gap, first)
        gap = _running_sum_(gap.index_fill_(0, first, 0), first, last).scatter_(0, first, leading)
        length = _running_sum_(length, first, last)
    length.scatter_(0, last, take(length, last) * (1 - (sizes & 1)))
    stop = _running_sum_(gap + length, first, last)
    if gap.min() < 0 or length.min() < 0 or not torch.equal(take(stop, last), pixels):
        raise BadEncoding
    return Runs(mask, stop - length, stop)


def _running_sum_(values: Tensor, first: Tensor, last: Tensor) -> Tensor:
    """Cumulative sums that start afresh at each `first` row, in place."""
    totals = take(values.cumsum(0), last)
    return values.index_add_(
        0, first[1:], totals.diff(prepend=totals.new_zeros(1))[:-1], alpha=-1
    ).cumsum_(0)
