"""Row columns: facts about each row that are not its features, such as its group. y is read as one of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from daskconform.data.bins import KEYS
from daskconform.data.block import Block, Vector, unmasked, vector_of
from daskconform.data.row_keys import time_kind
from daskconform.errors import InputError

MAX_LEVELS = 100_000
_VALUES_COUNTED = 8192


@dataclass(frozen=True)
class ColumnRule:
    """How one argument with a value for each row is read."""

    numeric: bool = False  # converted to floats
    may_be_missing: bool = False
    stays_a_feature: bool = False  # when it names a column of X
    has_levels: bool = False  # its distinct values are listed in `Table.distinct`


RULES = {
    "y": ColumnRule(numeric=True),
    "by": ColumnRule(may_be_missing=True, stays_a_feature=True, has_levels=True),
    "groups": ColumnRule(),
    "time": ColumnRule(),
    "sample_weight": ColumnRule(numeric=True),
}
"""By the name of the argument, which is also the key in `Block.columns`."""


def as_column(name: str, values: Any, numeric: bool) -> Vector:
    """Values in memory, of shape (rows,) or (rows, 1), as a vector. ``name`` is their argument's."""
    if sparse.issparse(values):
        values = values.toarray()
    if isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        values = pd.Series(values)
    elif not isinstance(values, pd.Series | pd.DataFrame):
        try:
            values = np.asarray(unmasked(values))
        except ValueError:
            raise InputError(f"{name} must hold one value for each row, not lists.") from None
    if values.ndim == 2 and values.shape[1] == 1:
        values = values.iloc[:, 0] if isinstance(values, pd.DataFrame) else values[:, 0]
    if values.ndim != 1:
        raise InputError(f"{name} must be one column, or the name of one, but it has shape {values.shape}.")
    if numeric:
        return _as_floats(name, values)
    return vector_of(values) if isinstance(values, pd.Series) else values


def _as_floats(name: str, values: np.ndarray | pd.Series) -> np.ndarray:
    purpose, hint = (" for a regressor", " Labels need a classifier.") if name == "y" else ("", "")
    if values.dtype.kind in "cmM":
        raise InputError(f"{name} must hold real numbers{purpose}, not {values.dtype}.")
    if values.dtype in (np.float32, np.float64):
        return np.asarray(values)
    try:
        return pd.Series(values).to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers{purpose} ({error}).{hint}") from None


@dataclass(frozen=True)
class ValueCount:
    """What a vector holds. Adding two gives that of one vector after the other."""

    rows: int = 0
    missing: int = 0  # or infinite
    first_missing: int = 0
    low: float = np.inf  # of weights
    high: float = -np.inf
    kinds: frozenset[str] = frozenset()  # of times, from `time_kind`
    distinct: int = 0  # of groups or times: about how many values each part has, summed over the parts

    @classmethod
    def of(cls, name: str, values: Vector) -> "ValueCount":
        missing = _rows_of_missing(values)
        count = cls(len(values), len(missing), int(missing[0]) if len(missing) else 0)
        if len(missing) or not len(values):
            return count
        if name == "sample_weight":
            return replace(count, low=float(np.min(values)), high=float(np.max(values)))
        if name in KEYS:
            step = len(values) // _VALUES_COUNTED + 1
            sample = Block(np.empty((0, 0)), None, 0, {name: values[::step]})
            kinds = [time_kind(values)] if name == "time" else []
            return replace(count, kinds=frozenset(kinds), distinct=step * len(pd.unique(KEYS[name](sample))))
        return count

    def __add__(self, later: "ValueCount") -> "ValueCount":
        return ValueCount(
            self.rows + later.rows,
            self.missing + later.missing,
            self.first_missing if self.missing else self.rows + later.first_missing,
            min(self.low, later.low),
            max(self.high, later.high),
            self.kinds | later.kinds,
            self.distinct + later.distinct,
        )

    def check(self, name: str, owner: str, rows: int) -> None:
        """Refuse a vector that cannot be the argument ``name`` of the table ``owner``, which has ``rows`` rows."""
        if self.rows != rows:
            raise InputError(f"{owner} has {rows:,} rows, but {name} has {self.rows:,}.")
        if self.missing and not RULES[name].may_be_missing:
            raise InputError(
                f"{name} has {self.missing:,} missing or infinite value{'s' * (self.missing > 1)}, the first at row "
                f"{self.first_missing:,} (counting from 0). Drop those rows from {owner} and {name}."
            )
        if self.low < 0:
            raise InputError(f"{name} must not be negative, but it goes down to {self.low:g}.")
        if self.high == 0:
            raise InputError(f"{name} is zero for every row.")
        if len(self.kinds) > 1:
            raise InputError(
                f"{name} holds {' and '.join(sorted(self.kinds))} in different partitions, which have no common order."
            )


def _rows_of_missing(values: Vector) -> np.ndarray:
    """The row of each missing or infinite value. y may have several in a row."""
    if values.dtype == object and pd.api.types.infer_dtype(values, skipna=False) == "string":  # five times as quick
        return np.empty(0, dtype=np.intp)
    missing = ~np.isfinite(np.asarray(values)) if values.dtype.kind == "f" else pd.isna(values)
    return np.flatnonzero(missing) // math.prod(values.shape[1:])


def _comparable(values: Any) -> pd.Index:
    """Values in a form that can be looked up, with one marker for every kind of missing value."""
    labels = np.array(values, dtype=object)
    labels[pd.isna(labels)] = np.nan
    return pd.Index(labels, dtype=object, tupleize_cols=False)


def unique_levels(parts: Sequence[Any], name: str = "by") -> pd.Index:
    """The distinct values in these vectors, in order of appearance. Missing values are one of them."""
    try:
        found = [_comparable(pd.Series(part).unique()[: MAX_LEVELS + 1]) for part in parts]
    except (TypeError, NotImplementedError) as error:
        raise InputError(f"{name} must hold one label for each row ({error}).") from None
    levels = _comparable([]).append(found).astype(object).unique()
    if len(levels) > MAX_LEVELS:
        raise InputError(f"{name} has more than {MAX_LEVELS:,} different values. Bin the column first.")
    return levels


def level_codes(levels: pd.Index, values: Any) -> np.ndarray:
    """Each value's position in ``levels``, or -1."""
    codes, found = pd.factorize(pd.Series(values), use_na_sentinel=False)
    return levels.get_indexer(_comparable(found))[codes]
