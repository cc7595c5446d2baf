"""Rows of a table, and the few operations that arrays, sparse matrices and frames all need."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from scipy import sparse

Features: TypeAlias = Any
"""A 2-D NumPy array, a CSR matrix or a pandas DataFrame, of shape (rows, features).

Where `Schema.is_table` is False: a Series or a 1-D array of texts, or an array of more than two dimensions.
"""

Vector: TypeAlias = np.ndarray | ExtensionArray
"""A value for each row."""


@dataclass
class Block:
    """Some rows of a table: their features, their targets and their row columns.

    ``y`` has shape (rows,) or (rows, targets), and is None for rows to predict. ``columns`` holds further facts about
    the rows, such as "by" or "groups", as a vector each. The rows are the table's from ``start`` on, unless ``take``
    picked them here and there; ``positions`` gives their numbers either way.
    """

    X: Features
    y: Any
    start: int
    columns: Mapping[str, Vector] = field(default_factory=dict)
    _positions: np.ndarray | None = field(default=None, repr=False)  # None for consecutive rows
    _derived: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False)
    _matrices: dict[bytes | None, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def without_data(cls, start: int, stop: int) -> "Block":
        """Rows ``start`` to ``stop``, of which only the positions are known."""
        return cls(np.empty((stop - start, 0)), None, start)

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def __sizeof__(self) -> int:
        vectors = [self.y, self._positions, *self.columns.values(), *self._derived.values()]
        return count_bytes(self.X) + sum(vector.nbytes for vector in vectors if vector is not None)

    @property
    def stop(self) -> int:
        """The position after the last of consecutive rows."""
        return self.start + len(self)

    @property
    def is_consecutive(self) -> bool:
        return self._positions is None

    @property
    def positions(self) -> np.ndarray:
        """Each row's number in the table, counting from 0."""
        return np.arange(self.start, self.stop) if self._positions is None else self._positions

    def take(self, rows: np.ndarray | slice) -> "Block":
        """The rows at these positions within the block, or under this mask. A slice gives a view."""
        if isinstance(rows, slice) and rows.step is None and self.is_consecutive:
            start, positions = self.start + rows.indices(len(self))[0], None
        else:
            positions = self.positions[rows]
            start = int(positions[0]) if len(positions) else self.start
        y = None if self.y is None else self.y[rows]
        columns = {name: values[rows] for name, values in self.columns.items()}
        taken = Block(take_rows(self.X, rows), y, start, columns, positions)
        taken._derived = {key: values[rows] for key, values in self._derived.copy().items()}
        return taken

    @staticmethod
    def join(blocks: Sequence["Block"]) -> "Block":
        """The rows of these blocks of one table, in the order given."""
        first = blocks[0]
        if len(blocks) == 1:
            return first
        consecutive = all(b.is_consecutive for b in blocks) and all(a.stop == b.start for a, b in pairwise(blocks))
        joined = Block(
            stack_rows([block.X for block in blocks]),
            None if first.y is None else np.concatenate([block.y for block in blocks]),
            first.start,
            {name: join_vectors([block.columns[name] for block in blocks]) for name in first.columns},
            None if consecutive else np.concatenate([block.positions for block in blocks]),
        )
        shared = set.intersection(*(set(block._derived) for block in blocks))
        joined._derived = {key: np.concatenate([block._derived[key] for block in blocks]) for key in shared}
        return joined

    def with_values(self, **values: Any) -> "Block":
        """The same rows with another ``X``, ``y`` or ``columns``. What it caches later is its own."""
        changed = replace(self, **values)
        changed._derived = self._derived.copy()
        return changed

    def derived(self, key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """A value for each row that its position or row columns settle: computed once, and kept by ``take``."""
        if key not in self._derived:
            self._derived[key] = compute()
        return self._derived[key]

    def matrix(self, columns: np.ndarray | None = None) -> np.ndarray:
        """Numeric features as one array, converted once."""
        key = None if columns is None else columns.tobytes()
        if key not in self._matrices:
            self._matrices[key] = as_matrix(self.X if columns is None else take_columns(self.X, columns))
        return self._matrices[key]


def as_matrix(X: Features) -> np.ndarray:
    return X.to_numpy(dtype=np.float64, na_value=np.nan) if _needs_casting(X) else np.asarray(X)


def _needs_casting(X: Features) -> bool:
    return isinstance(X, pd.DataFrame) and set(X.dtypes) not in ({np.dtype("f8")}, {np.dtype("f4")})


def unmasked(values: Any) -> Any:
    """A masked array with NaN for its masked values. Anything else is left as it is."""
    return np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else values


def own_copy(X: Features) -> Features:
    # Rows are shared between fits, and may be the user's own: an estimator with copy=False must not get them.
    if isinstance(X, np.ndarray):
        return X.copy(order="K")
    return X.copy() if hasattr(X, "copy") else copy.copy(X)  # a transformer may give a Polars frame


def take_rows(X: Features, rows: np.ndarray | slice) -> Features:
    return X.iloc[rows] if isinstance(X, pd.DataFrame | pd.Series) else X[rows]


def take_columns(X: Features, columns: np.ndarray | Sequence[int]) -> Features:
    if isinstance(X, np.ndarray) and X.flags.c_contiguous:
        return X.take(columns, axis=1)  # indexing would return Fortran order
    return X.iloc[:, columns] if isinstance(X, pd.DataFrame) else X[:, columns]


def column_values(X: Features, position: int) -> Any:
    """One column as a pandas Series or a 1-D array."""
    if isinstance(X, pd.DataFrame):
        return X.iloc[:, position]
    return X[:, [position]].toarray().ravel() if sparse.issparse(X) else X[:, position]


def stack_rows(parts: Sequence[Features]) -> Features:
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], pd.DataFrame | pd.Series):
        return pd.concat(parts)
    return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


def join_vectors(parts: Sequence[Vector]) -> Vector:
    if len(parts) == 1:
        return parts[0]
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    return vector_of(pd.concat([pd.Series(part, copy=False) for part in parts]))


def vector_of(column: pd.Series) -> Vector:
    """The values without their index. Categories, text and zoned times stay in pandas' compact arrays."""
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def count_bytes(X: Features) -> int:
    if X.ndim == 1:
        texts = pd.Series(take_rows(X, slice(None, None, max(1, len(X) // 256))))
        return int(texts.memory_usage(deep=True, index=False) * len(X) / max(1, len(texts)))
    if isinstance(X, pd.DataFrame):
        if all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in X.dtypes):
            return len(X) * sum(dtype.itemsize for dtype in X.dtypes)
        sample = X.iloc[:: max(1, len(X) // 256)]
        return int(sample.memory_usage(deep=True, index=False).sum() * len(X) / max(1, len(sample)))
    return int(X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if sparse.issparse(X) else X.nbytes)


def columns_with_missing(X: Features) -> list[int]:
    """The positions of the columns that hold a missing or infinite value."""
    if X.ndim > 2:
        return [] if X.dtype.kind != "f" or np.isfinite(X).all() else [0]
    if sparse.issparse(X):
        return np.unique(X.indices[~np.isfinite(X.data)]).tolist()
    return [position for position, (_, column) in enumerate(pd.DataFrame(X).items()) if _has_missing(column)]


def _has_missing(column: pd.Series) -> bool:
    column = column.infer_objects()
    return bool(column.isna().any() or (column.dtype.kind == "f" and np.isinf(column.to_numpy(dtype=float)).any()))
