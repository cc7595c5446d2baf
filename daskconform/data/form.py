"""How a piece of raw input becomes the X and y that an estimator sees."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from daskconform.data.block import Features
from daskconform.data.schema import Schema, match_columns, select_columns
from daskconform.data.target import as_vector
from daskconform.errors import InputError

MAX_GROUPS = 100_000


@dataclass(frozen=True)
class Wants:
    """What to find out about an input besides its size."""

    digests: bool = False
    by: Any = None


@dataclass(frozen=True)
class Form:
    target: Hashable | None = None  # the column to take out as y
    classes: bool = False
    like: Schema | None = None  # for new rows, the columns to match
    labels: tuple[Hashable, ...] | None = None  # column names for an array that came with them
    from_dask: bool = False
    columns: tuple[Hashable, ...] | None = None  # a Dask frame's, which its partitions may have in any order
    categories: Mapping[Hashable, pd.CategoricalDtype] = field(default_factory=dict)

    def split(self, X: Any) -> tuple[Features, np.ndarray | None]:
        y = None
        if sparse.issparse(X):
            X = X.tocsr()
        elif self.labels is not None:
            X = pd.DataFrame(X, columns=list(self.labels), copy=False)
        if self.columns is not None:
            X = select_columns(X, self.columns, "A partition of the Dask frame", "its first partition")
        if self.target is not None:
            X, y = X.drop(columns=[self.target]), as_vector(X[self.target], self.classes)
        if self.like is not None:
            X = match_columns(X, self.like)
        if self.from_dask and isinstance(X, pd.DataFrame):
            # Dask marks missing text with pd.NA, which scikit-learn's encoders reject.
            text = [name for name, dtype in X.dtypes.items() if isinstance(dtype, pd.StringDtype)]
            X = X.astype(dict.fromkeys(text, "str")) if text else X
        return X, y

    def with_categories(self, X: Features) -> Features:
        if not self.categories:
            return X
        X = X.copy(deep=False)
        for name, dtype in self.categories.items():
            # astype would keep a partition's own order, since unordered dtypes compare equal.
            X[name] = X[name].astype("category").cat.set_categories(dtype.categories)
        return X


def _comparable(values: Any) -> pd.Index:
    """Values in a form that can be looked up, with one marker for every kind of missing value."""
    labels = np.array(values, dtype=object)
    labels[pd.isna(labels)] = np.nan
    return pd.Index(labels, dtype=object, tupleize_cols=False)


def unique_levels(parts: Sequence[Any]) -> pd.Index:
    found = [_comparable(pd.Series(part).unique()[: MAX_GROUPS + 1]) for part in parts]
    levels = _comparable([]).append(found).astype(object).unique()
    if len(levels) > MAX_GROUPS:
        raise InputError(f"by has more than {MAX_GROUPS:,} different values. Bin the column first.")
    return levels


def level_codes(levels: pd.Index, values: Any) -> np.ndarray:
    """Each value's position in ``levels``, or -1."""
    codes, found = pd.factorize(pd.Series(values), use_na_sentinel=False)
    return levels.get_indexer(_comparable(found))[codes]
