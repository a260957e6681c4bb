"""COCO's run-length encoding: decode many masks at a time, and intersect them without drawing.

An encoding lists the lengths of background and foreground in turn, column by column. Compressed,
each length is a little-endian signed number in characters from "0" to "o": five bits of value and
one that says "more follows". From the fourth on, it is stored less the length two places earlier.

Encodings are text or lists on the host, so this runs in NumPy for every device.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from torchmap.arrays.backend import columns_of, offsets, rank_within, take
from torchmap.arrays.primitives import expand, lengths, rows_in_blocks

Counts = str | Sequence[int]
PIXEL_BITS = 36  # a mask has fewer than 2^36 pixels
_MAX_CHARACTERS = 8  # of one number


class BadEncoding(Exception):
    """Some mask's lengths are unreadable, negative, or do not add up to its size."""


class Runs(NamedTuple):
    """Masks laid end to end on one line of pixels, as pairs of a gap and a run of foreground."""

    starts: np.ndarray  # (masks + 1,) each mask's first pair
    edges: np.ndarray  # (1 + 2 pairs,) 0, then where each run starts and stops
    covered: np.ndarray  # (1 + pairs,) the foreground before each pair

    @property
    def areas(self) -> np.ndarray:
        return lengths(self.covered[self.starts])

    @property
    def origins(self) -> np.ndarray:
        return self.edges[2 * self.starts[:-1]]

    def spans(self) -> tuple[np.ndarray, np.ndarray]:
        """Where in each mask its foreground starts, and where it stops."""
        end = 2 * self.starts[1:]
        end -= 2 * (self.edges[end] == self.edges[end - 1])  # the last run is usually empty
        return self.edges[2 * self.starts[:-1] + 1] - self.origins, self.edges[end] - self.origins

    def most_between(self, mask: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """For each of some masks, its foreground between two of its pixels, or a little more."""
        origin = self.origins[mask]
        first = (self.edges.searchsorted(origin + start, "right") - 1) // 2
        return self.covered[self.edges.searchsorted(origin + stop) // 2] - self.covered[first]

    def checksums(self) -> np.ndarray:
        """A number for each mask that tells it from most others of its area."""
        first, last = self.spans()
        return first * 31 + last

    def boxes(self, heights: np.ndarray) -> np.ndarray:
        """Each mask's bounds as x, y, width and height, which are 0 if it is empty."""
        mask = np.arange(len(heights)).repeat(lengths(self.starts))
        start, stop = (self.edges[1:].reshape(-1, 2) - self.origins[mask, None]).T
        mask, start, stop = (column[stop > start] for column in (mask, start, stop))
        (left, top), (right, bottom) = (np.divmod(p, heights[mask]) for p in (start, stop - 1))
        wraps = right > left  # such a run touches the bottom of one column and the top of the next
        low, high = np.full((len(heights), 2), 1 << PIXEL_BITS), np.zeros((len(heights), 2), int)
        np.minimum.at(low, mask, np.stack([left, top * ~wraps], 1))
        np.maximum.at(
            high, mask, np.stack([right + 1, np.where(wraps, heights[mask], bottom + 1)], 1)
        )
        return np.hstack([np.minimum(low, high), (high - low).clip(0)])

    def drawn(self, height: int, width: int, masks: slice = slice(0, -1)) -> np.ndarray:
        """`(masks, height, width)` booleans."""
        edges = self.edges[2 * self.starts[masks.start] : 2 * self.starts[masks.stop] + 1]
        is_run = np.arange(len(edges) - 1) % 2 == 1
        return is_run.repeat(lengths(edges)).reshape(-1, width, height).swapaxes(1, 2)


def shared_pixels(
    detections: Runs, detection: np.ndarray, targets: Runs, target: np.ndarray
) -> np.ndarray:
    """The pixels that each `(detection[i], target[i])` pair of masks has in common.

    The foreground of the targets before any point of their line is a ramp that is flat in the
    gaps. A detection's run shares with a target what that ramp gains along it.

        target       ..####....      ramp  0 0 0 1 2 3 4 4 4 4 4
        detection    ....####..      shares ramp(8) - ramp(4) = 2
    """
    shared, ramp = np.zeros(len(detection), np.int64), targets.covered.repeat(2)[:-1]
    knots, ramp = targets.edges.astype(np.float64), ramp.astype(np.float64)  # exact below 2^53
    shift = targets.origins[target] - detections.origins[detection]  # onto the target's stretch
    first, counts = detections.starts[detection], lengths(detections.starts)[detection]
    for block, run in rows_in_blocks(first, counts) if len(detection) else ():
        ends = take(detections.edges[1:].reshape(-1, 2), run).ravel()  # start, stop, start, ...
        ends += shift[block].repeat(2 * counts[block])
        heights = np.interp(ends, knots, ramp)
        if len(run):
            gains = heights[1::2] - heights[::2]
            shared[block] = np.add.reduceat(gains, offsets(counts[block])[:-1])
    return shared


def decode(encodings: Sequence[Counts], pixels: np.ndarray) -> Runs:
    """The runs of masks with these RLE counts and numbers of pixels."""
    is_text = np.fromiter(map(isinstance, encodings, repeat(str)), bool, len(encodings))
    if is_text.all() or not is_text.any():
        pairs, starts = (_from_text if is_text.any() else _from_lists)(encodings)
    else:
        kinds = np.flatnonzero(is_text), np.flatnonzero(~is_text)
        texts, lists = ([encodings[mask] for mask in masks.tolist()] for masks in kinds)
        (of_texts, text_starts), (of_lists, list_starts) = _from_text(texts), _from_lists(lists)
        starts = np.concatenate([text_starts[:-1], list_starts + text_starts[-1]])
        place = np.concatenate(kinds).argsort()
        _, wanted = expand(starts[place], lengths(starts)[place])
        pairs, starts = np.hstack([of_texts, of_lists])[:, wanted], offsets(lengths(starts)[place])
    gaps, foreground = pairs
    stops, edges = (gaps + foreground).cumsum(), np.zeros(1 + pairs.size, np.int64)
    edges[1::2], edges[2::2] = stops - foreground, stops
    if pairs.min(initial=0) < 0 or (lengths(edges[2 * starts]) != pixels).any():
        raise BadEncoding
    return Runs(starts, edges, offsets(foreground))


def _starts(encodings: Sequence[Counts]) -> np.ndarray:
    sizes = np.fromiter(map(len, encodings), np.int64, len(encodings))
    if not sizes.all():
        raise BadEncoding
    return offsets(sizes)


def _from_lists(encodings: Sequence[Counts]) -> tuple[np.ndarray, np.ndarray]:
    """`(2, pairs)` lengths of gaps and runs, and each mask's first pair."""
    try:
        numbers = np.fromiter(chain.from_iterable(encodings), np.int64)
    except (TypeError, ValueError, OverflowError):
        raise BadEncoding from None
    if numbers.max(initial=0) >> 5 * _MAX_CHARACTERS:
        raise BadEncoding
    starts = _starts(encodings)
    odd = lengths(starts) & 1  # a final gap gets an empty run
    pairs = np.insert(numbers, starts[1:][odd > 0], 0).reshape(-1, 2).T
    return pairs, (starts + offsets(odd)) // 2


def _from_text(encodings: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The same from compressed counts."""
    starts = _starts(encodings) + np.arange(len(encodings) + 1)
    text = "0".join([*encodings, ""]).encode("ascii", "backslashreplace")  # a spare 0 after each
    codes, spare = np.frombuffer(text, np.uint8) - ord("0"), starts[1:] - 1
    if len(codes) != starts[-1] or codes.max() > 63 or codes[spare - 1].max() > 31:
        raise BadEncoding

    # Most numbers are a single character. The spare 0 stays only as the run after a final gap.
    is_last = codes <= 31
    inner = np.flatnonzero(~is_last)  # the characters that another follows
    inner_counts = lengths(inner.searchsorted(starts))
    counts = lengths(starts) - inner_counts
    is_last[spare] = ends_in_gap = counts % 2 == 0
    number = inner - np.arange(len(inner)) - offsets(~ends_in_gap)[:-1].repeat(inner_counts)
    starts = offsets(counts // 2)

    # A number's last character holds its sign. The others are added from the last to the first.
    pairs = columns_of(((codes[is_last].view(np.int8) ^ 16) - 16).reshape(-1, 2), "int64")
    numbers, slot = pairs.ravel(), (number & 1) * starts[-1] + (number >> 1)
    from_end = rank_within(-number[::-1])[::-1] + 1
    if from_end.max(initial=0) >= _MAX_CHARACTERS:
        raise BadEncoding
    for place in range(1, from_end.max(initial=0) + 1):
        these = np.flatnonzero(from_end == place)
        numbers[slot[these]] = numbers[slot[these]] * 32 + (codes[inner[these]] & 31)

    # Undo the differences: a running sum of gaps and one of runs, afresh in each mask.
    first = starts[:-1]
    leading_gaps, pairs[0, first] = pairs[0, first], 0  # these are not part of the sum
    pairs[:, first[1:]] -= np.add.reduceat(pairs, first, 1)[:, :-1]
    np.add.accumulate(pairs, 1, out=pairs)
    pairs[0, first] = leading_gaps
    pairs[1, starts[1:][ends_in_gap] - 1] = 0
    return pairs, starts
