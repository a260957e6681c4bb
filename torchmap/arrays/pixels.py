"""Count the pixels of dense masks, and those that pairs of them share, without a wait.

The time does not depend on what the masks show. A CPU counts bits, and an accelerator multiplies
matrices.
"""

from __future__ import annotations

import numpy as np

from torchmap.arrays.backend import Array, cast, device_of, namespace, to_engine, uses_numpy, zeros

_IN_CACHE = 1 << 20  # pixels that a CPU thresholds at a time
_IN_ONE_PRODUCT = 1 << 24  # pixels of all masks: 64 MB of float32, in which every count is exact


def is_float(masks: Array) -> bool:
    return masks.dtype.kind == "f" if type(masks) is np.ndarray else masks.is_floating_point()


def foreground(masks: Array) -> Array:
    """Booleans: any integer but 0, or a probability above 0.5."""
    if not is_float(masks):
        return cast(to_engine(masks), "bool")
    return to_engine(masks > 0.5) if masks.itemsize < 4 else to_engine(masks) > 0.5


def count_pixels(first: Array, second: Array) -> tuple[Array, Array, Array]:
    """For `(N, H, W)` and `(M, H, W)` masks: the `(N,)` and `(M,)` areas, and `(N, M)` overlaps."""
    count = _count_bits if uses_numpy(device_of(first)) else _multiply
    return count(first, second)


def _count_bits(first: Array, second: Array) -> tuple[Array, Array, Array]:
    rows, columns = _packed(first), _packed(second)  # (masks, words)
    shared = np.empty((len(rows), len(columns)), np.int64)
    for index, words in enumerate(columns):
        filled = np.flatnonzero(words != 0)
        shared[:, index] = _bits_in(rows.take(filled, 1, mode="wrap") & words[filled])
    return cast(_bits_in(rows), "int64"), cast(_bits_in(columns), "int64"), shared


def _packed(masks: Array) -> np.ndarray:
    pixels = masks.shape[1] * masks.shape[2]
    packed = np.zeros((len(masks), -(-pixels // 64) * 8), np.uint8)
    step = max(1, _IN_CACHE // max(pixels, 1))
    masks = masks if is_float(masks) else to_engine(masks)
    for start in range(0, len(masks), step):
        block = masks[start : start + step]
        block = block if block.itemsize == 1 and not is_float(block) else foreground(block)
        bits = np.packbits(block.reshape(-1, pixels), 1, bitorder="little")
        packed[start : start + step, : bits.shape[1]] = bits
    return packed.view(np.uint64)


def _bits_in(words: np.ndarray) -> np.ndarray:
    return np.bitwise_count(words).sum(1, dtype=np.uint32 if words.shape[1] < 1 << 26 else None)


def _multiply(first: Array, second: Array) -> tuple[Array, Array, Array]:
    """A strip of the picture at a time. A last mask of all ones turns overlaps into areas."""
    xp, (height, width), split = namespace(first), first.shape[1:], len(first)
    masks = split + len(second)
    step = max(1, min(_IN_ONE_PRODUCT // (masks + 1) // max(width, 1), height))  # rows of pixels
    strips = first.new_ones((masks + 1, step * width), dtype=xp.float32)
    product = strips.new_empty(masks, len(second) + 1)
    totals = zeros(product, product.shape, "float64")
    for top in range(0, height, step):
        sides = [foreground(side[:, top : top + step]).flatten(1) for side in (first, second)]
        strip = strips[:, : sides[0].shape[1]]
        xp.cat(sides, out=strip[:-1])
        totals += xp.mm(strip[:-1], strip[split:].T, out=product)  # `out` keeps autocast off
    totals = cast(totals, "int64")
    return totals[:split, -1], totals[split:, -1], totals[:split, :-1]
