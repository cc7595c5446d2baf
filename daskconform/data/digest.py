"""Hashes of rows: a thorough one that ignores chunking, and a cheap one that notices reordering."""

import math
import zlib
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from daskconform.data.block import Features, take_rows
from daskconform.stats.compiled import kernel

_STEP = 0x9E3779B97F4A7C15
_MODULUS = 2**64
_CELLS_AT_ONCE = 2**20  # bounds the copies that hashing makes


@dataclass(frozen=True)
class Digest:
    """Of a sequence of rows. Adding two gives that of one sequence after the other."""

    rows: int = 0
    ordered: int = 0
    unordered: int = 0

    @classmethod
    def of(cls, values: Any) -> "Digest":
        """Of an index, a vector, or the rows of an array, sparse matrix or frame."""
        hashes = row_hashes(values)
        powers = np.cumprod(np.full(len(hashes), _STEP, dtype=np.uint64))
        return cls(len(hashes), int((hashes * powers).sum()), int(hashes.sum()))

    def __add__(self, later: "Digest") -> "Digest":
        ordered = self.ordered + later.ordered * pow(_STEP, self.rows, _MODULUS)
        return Digest(self.rows + later.rows, ordered % _MODULUS, (self.unordered + later.unordered) % _MODULUS)

    def is_reordering_of(self, other: "Digest") -> bool:
        return self.unordered == other.unordered and self.ordered != other.ordered


def row_hashes(values: Any) -> np.ndarray:
    """A 64-bit hash of each row's content, whichever rows come with it. Equal numbers of any type hash alike."""
    if isinstance(values, pd.Index):
        return pd.util.hash_pandas_object(values, index=False).to_numpy()
    rows = values.shape[0]
    if rows > 1 and values.size > _CELLS_AT_ONCE and (isinstance(values, np.ndarray) or sparse.issparse(values)):
        return np.concatenate([row_hashes(values[: rows // 2]), row_hashes(values[rows // 2 :])])
    if values.ndim > 2:
        values = values.reshape(rows, math.prod(values.shape[1:]))
    hashes = np.zeros(rows, dtype=np.uint64)
    if sparse.issparse(values):
        cells = values.tocoo()
        stored = cells.data != 0
        cell_hashes = row_hashes(np.column_stack([cells.col[stored], cells.data[stored]]))
        np.add.at(hashes, cells.row[stored], cell_hashes)
    elif isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        matrix = values[:, None] if values.ndim == 1 else values
        _absorb(hashes, matrix.astype(np.float64, copy=False).view(np.uint64))
    elif isinstance(values, pd.DataFrame) and values.size <= _CELLS_AT_ONCE and _are_numbers(values):
        return row_hashes(values.to_numpy(np.float64, na_value=np.nan))  # as below, without a Series for each column
    else:
        for _, column in pd.DataFrame(values).items():
            is_number = column.dtype.kind in "biuf"
            bits = column.to_numpy(np.float64, na_value=np.nan).view(np.uint64) if is_number else _cell_hashes(column)
            _absorb(hashes, bits[:, None])
    return hashes


def _are_numbers(frame: pd.DataFrame) -> bool:
    return all(dtype.kind in "biuf" for dtype in frame.dtypes)


def _cell_hashes(column: pd.Series) -> np.ndarray:
    try:
        return pd.util.hash_pandas_object(column, index=False).to_numpy()
    except (TypeError, ValueError, NotImplementedError):  # pandas hashes no lists, arrays or dicts
        cells = [cell if pd.api.types.is_scalar(cell) else repr(_plain(cell)) for cell in column]
        return pd.util.hash_pandas_object(pd.Series(cells, dtype=object), index=False).to_numpy()


def _plain(cell: Any) -> object:
    """Nested lists, whose text is complete and the same in every process."""
    if isinstance(cell, Mapping):
        return [[key, _plain(value)] for key, value in cell.items()]
    if isinstance(cell, Set):
        return sorted(map(repr, cell))
    if isinstance(cell, np.ndarray | np.generic):
        cell = cell.tolist()
    return [_plain(item) for item in cell] if pd.api.types.is_list_like(cell) else cell


def _absorb(hashes: np.ndarray, bits: np.ndarray) -> None:
    # One array type, so that the kernel is compiled once.
    _mix_in(hashes, np.broadcast_to(bits[:, :, None], (*bits.shape, 2)))


@kernel()
def _mix_in(hashes: np.ndarray, bits: np.ndarray) -> None:
    for first in range(0, len(hashes), 256):
        for column in range(bits.shape[1]):
            for row in range(first, min(first + 256, len(hashes))):
                value = bits[row, column, 0]
                if value << np.uint64(1) > np.uint64(0xFFE0000000000000):  # every NaN is the same missing value
                    value = np.uint64(0x7FF8000000000000)
                mixed = (hashes[row] ^ value) + np.uint64(_STEP)
                mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
                mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
                hashes[row] = mixed ^ (mixed >> np.uint64(32))


def spot_check(values: Features) -> int:
    """A checksum of the row count and of a few hundred rows spread over the values; of all, for a plain vector."""
    count = values.shape[0]
    if values.ndim > 1 or not isinstance(values, np.ndarray):
        values = take_rows(values, slice(None, None, max(1, count // 256)))
    if sparse.issparse(values):
        values = np.concatenate([values.data, values.indices])
    sample = np.asarray(values)
    if sample.dtype.kind in "OT":
        return zlib.crc32(repr(sample[:: max(1, len(sample) // 256)].tolist()).encode(), count)
    return zlib.crc32(sample.tobytes(), count)
