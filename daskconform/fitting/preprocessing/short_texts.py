"""Numbering the distinct values of a column of few and short texts, more quickly than Arrow does."""

import numpy as np
import pandas as pd
import pyarrow as pa

from daskconform.stats.compiled import kernel

LEAST_ROWS = 10_000  # fewer are not worth loading the kernel for
_MOST_BYTES, _MOST_TEXTS = 32, 1024
_SLOT_BITS = 13  # few slots are taken, so a look-up seldom tries a second
# For each length of text, masks of its own bytes in the words that follow its start.
_OWN_BYTES = (255 * np.tri(_MOST_BYTES + 1, _MOST_BYTES, -1, dtype=np.uint8)).view(np.uint64)


def factorize_short_texts(values: pd.Series | np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """As ``pandas.factorize``. None unless the values are Arrow strings, short and of few kinds."""
    if len(values) < LEAST_ROWS or not (isinstance(values.dtype, pd.StringDtype) and values.dtype.storage == "pyarrow"):
        return None
    column = pa.array(values.array, pa.large_string())  # type: ignore[union-attr]
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    _, ends, characters = column.buffers()
    bounds = np.frombuffer(ends, np.int64)[column.offset :][: len(column) + 1]
    utf8 = np.frombuffer(characters or b"", np.uint8)[bounds[0] : bounds[-1]]
    padded = np.concatenate([utf8, np.zeros(_MOST_BYTES, np.uint8)])
    words = np.ndarray(len(padded) - 7, np.uint64, padded, strides=(1,))  # one starts at each byte
    codes, firsts = np.zeros(len(column), dtype=np.intp), np.empty(_MOST_TEXTS, dtype=np.intp)
    if column.null_count:
        codes -= column.is_null().to_numpy(zero_copy_only=False)
    count = _number(words, bounds, codes, firsts)
    return None if count < 0 else (codes, column.take(firsts[:count]).to_numpy(zero_copy_only=False))


@kernel()
def _number(words: np.ndarray, bounds: np.ndarray, codes: np.ndarray, firsts: np.ndarray) -> int:
    """Fill the ``codes`` that are not -1, and each code's first row. Returns their count, or -1 past a limit.

    A text's key is its length and four words, so that no branch depends on the length.
    """
    slots, keys, count = np.full(2**_SLOT_BITS, -1, np.int16), np.empty((len(firsts), 5), np.uint64), 0
    odd, word = np.uint64(0x9E3779B97F4A7C15), np.uint64(8)
    for row in range(len(codes)):
        if codes[row] < 0:
            continue
        start, length = np.uint64(bounds[row] - bounds[0]), np.uint64(bounds[row + 1] - bounds[row])
        if length > _MOST_BYTES:
            return -1
        middle = start + word + word
        a, b = words[start] & _OWN_BYTES[length, 0], words[start + word] & _OWN_BYTES[length, 1]
        c, d = words[middle] & _OWN_BYTES[length, 2], words[middle + word] & _OWN_BYTES[length, 3]
        mixed = ((a * odd + b) * odd + c) * odd + d
        slot = ((mixed ^ (mixed >> np.uint64(32))) * odd) >> np.uint64(64 - _SLOT_BITS)
        while slots[slot] >= 0:
            k = np.uint64(slots[slot])
            if (keys[k, 0] ^ a) | (keys[k, 1] ^ b) | (keys[k, 2] ^ c) | (keys[k, 3] ^ d) | (keys[k, 4] ^ length) == 0:
                break
            slot = (slot + np.uint64(1)) % np.uint64(2**_SLOT_BITS)
        else:
            if count == len(firsts):
                return -1
            keys[count, 0], keys[count, 1], keys[count, 2], keys[count, 3], keys[count, 4] = a, b, c, d, length
            slots[slot], firsts[count] = count, row
            count += 1
        codes[row] = slots[slot]
    return count
