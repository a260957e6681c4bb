"""Sort by several keys in NumPy, which sorts values many times faster than it sorts indices.

Keys and row numbers are packed into int64 values. Keys too wide for one value take several passes,
as in a radix sort.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np


def packed_argsort(keys: Sequence[np.ndarray]) -> np.ndarray:
    *first, last = keys
    if last.dtype == np.float64:  # as float32 it saves a pass, and nearly always sorts the same
        with np.errstate(all="ignore"):
            rounded = last.astype(np.float32)
        order = _argsort([*first, rounded + 0])  # without the -0.0 of an underflow
        exact, rounded = last.take(order), rounded.take(order)
        if not ((rounded[1:] == rounded[:-1]) & (exact[1:] < exact[:-1])).any():
            return order
    return _argsort(keys)


def _argsort(keys: Sequence[np.ndarray]) -> np.ndarray:
    order = rows = np.arange(len(keys[0]))
    row_bits = (len(rows) - 1).bit_length()
    for digit in _digits(keys, row_bits) if len(rows) > 1 else ():
        digit = digit if order is rows else digit.take(order)
        digit |= rows
        digit.sort()
        digit &= (1 << row_bits) - 1
        order = digit if order is rows else order.take(digit)
    return order


def _digits(keys: Sequence[np.ndarray], spare_bits: int) -> Iterator[np.ndarray]:
    """The keys' bits as int64 values whose `spare_bits` are zero, least significant first."""
    digit, used = None, spare_bits
    for key in reversed(keys):
        key, low, high = _as_integers(key)
        width, done = (high - low).bit_length(), 0
        while done < width:
            fits = min(width - done, 63 - used)
            piece = np.subtract(key, low, dtype=np.int64)
            if fits < width:
                piece >>= done
                piece &= (1 << fits) - 1
            piece <<= used
            if digit is not None:
                piece |= digit
            digit, done, used = piece, done + fits, used + fits
            if used == 63:
                yield digit
                digit, used = None, spare_bits
    if digit is not None:
        yield digit


def _as_integers(key: np.ndarray) -> tuple[np.ndarray, int, int]:
    """Integers that sort as the key does, with the least and the greatest of them."""
    is_float = key.dtype.kind == "f"
    bits = key.view(f"int{8 * key.itemsize}") if is_float else key
    low, high = int(np.minimum.reduce(bits)), int(np.maximum.reduce(bits))
    if not is_float or low >= 0:
        return bits, low, high
    sign = 8 * key.itemsize - 1  # the bits of negative floats run backwards
    if high < 0:
        return ~bits, ~high, ~low
    return _as_integers(bits ^ ((bits >> sign) & ((1 << sign) - 1)))
