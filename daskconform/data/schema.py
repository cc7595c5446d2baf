"""A table's columns, and how users' names for them become positions."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from daskconform.data.block import Features
from daskconform.errors import InputError

Dtype: TypeAlias = np.dtype | pd.api.extensions.ExtensionDtype

MISSING_MARKERS = {"nan": np.nan, "None": None, "<NA>": pd.NA}
"""What can stand for missing text in a column of objects, by how it prints. scikit-learn tells them apart."""
SEVERAL_MARKERS = "several"


@dataclass(frozen=True)
class Schema:
    """The names and types of a table's features."""

    names: tuple[Hashable, ...]  # positions, for an array
    numeric: np.ndarray  # whether a linear model can read each as numbers; shape (features,)
    is_frame: bool
    kinds: tuple[str, ...]  # each column's type, the same whichever library read it
    target: Hashable | None = None  # the column of the input that was taken out as y
    dtypes: Mapping[Hashable, Dtype] = field(default_factory=dict)  # of a frame's text, categories and times
    row_shape: tuple[int, ...] | None = None  # where the rows have no columns: () for texts, or that of an image
    targets: tuple[Hashable, ...] = ()  # the names or positions of y's columns, if it has several
    missing_text: Mapping[Hashable, str] = field(default_factory=dict)  # each column's marker, or `SEVERAL_MARKERS`

    @classmethod
    def of(cls, X: Features, argument: str, target: Hashable | None = None) -> "Schema":
        if X.ndim != 2:  # one feature, which only the estimator can read
            kind = f"{_kind(X.dtype)} of shape {X.shape[1:]}"
            return cls((0,), np.zeros(1, dtype=bool), False, (kind,), row_shape=tuple(X.shape[1:]))
        if not isinstance(X, pd.DataFrame):
            dense_numbers = not sparse.issparse(X) and X.dtype.kind in "biuf"
            return cls(
                tuple(range(X.shape[1])), np.full(X.shape[1], dense_numbers), False, (_kind(X.dtype),) * X.shape[1]
            )
        cls.check_names(X.columns, argument)
        numeric = [dtype.kind in "biuf" and not isinstance(dtype, pd.SparseDtype) for dtype in X.dtypes]
        dtypes = {name: dtype for name, dtype in X.dtypes.items() if _is_text_category_or_time(X, name, dtype)}
        return cls(tuple(X.columns), np.array(numeric, dtype=bool), True, tuple(map(_kind, X.dtypes)), target, dtypes)

    def with_markers(self, found: Iterable[tuple[Hashable, str]]) -> "Schema":
        """With ``missing_text`` from what `markers_in` has found in all of the rows."""
        found = {(name, marker) for name, marker in found if marker in MISSING_MARKERS}
        counts = Counter(name for name, _ in found)
        markers = {name: marker if counts[name] == 1 else SEVERAL_MARKERS for name, marker in found}
        return replace(self, missing_text=markers) if markers else self

    @staticmethod
    def check_names(names: Sequence[Hashable] | pd.Index, argument: str) -> None:
        if not pd.Index(names, tupleize_cols=False).is_unique:
            repeated = [name for name, count in Counter(names).items() if count > 1]
            raise InputError(f"{argument} has more than one column named {list_names(repeated)}.")

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def is_table(self) -> bool:
        """Whether the rows have columns, unlike texts and images."""
        return self.row_shape is None

    def require_columns(self, needer: str) -> None:
        if not self.is_table:
            raise InputError(f"{needer} needs a table with columns, but X holds {describe_rows(self.row_shape)}.")

    @property
    def feature_names(self) -> np.ndarray | None:
        """scikit-learn's ``feature_names_in_``, if it would have one."""
        named = self.is_frame and all(isinstance(name, str) for name in self.names)
        return np.array(self.names, dtype=object) if named else None

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {name: position for position, name in enumerate(self.names)}

    def position(self, name: Any, argument: str) -> int:
        """Where a column is, given its name or, if no column has that name, its position."""
        self.require_columns(argument)
        if isinstance(name, Hashable) and not isinstance(name, bool | np.bool_):
            if name in self._positions:
                return self._positions[name]
            named_by_number = any(isinstance(other, int | np.integer) for other in self.names)
            if isinstance(name, int | np.integer) and not named_by_number and 0 <= name < self.width:
                return int(name)
            if (isinstance(name, str) and name in self.targets) or (self.target is not None and name == self.target):
                raise InputError(f"{argument} names {name!r}, which is y and so no feature.")
        raise unknown_column(name, self.names, argument)

    def name_missing(self, columns: Iterable[int]) -> str | None:
        """A sentence saying that these columns have missing or infinite values, if there are any."""
        found = sorted(columns)
        if not found:
            return None
        if not self.is_table:
            return "X has missing or infinite values, which this estimator does not take."
        return (
            f"There are missing or infinite values in column {list_names(self.names[j] for j in found)}, "
            "which this estimator does not take. Impute them, as with a SimpleImputer in a Pipeline, "
            "or drop those rows."
        )

    def name_unseen(self, X: Features) -> str | None:
        """A sentence naming the first column of new rows that has categories which training had not, if any has."""
        if not isinstance(X, pd.DataFrame):
            return None
        for name, dtype in self.dtypes.items():
            found = X[name].dtype if name in X.columns else None
            if isinstance(dtype, pd.CategoricalDtype) and isinstance(found, pd.CategoricalDtype):
                unseen = found.categories.difference(dtype.categories, sort=False)
                if len(unseen):
                    return f"Column {name!r} of X_new has categories that X has not: {list_names(unseen)}."
        return None


def _is_text_category_or_time(X: pd.DataFrame, name: Hashable, dtype: Dtype) -> bool:
    if dtype == np.dtype(object):  # which may hold anything
        return len(X) == 0 or holds_text(X[name])
    return isinstance(dtype, pd.StringDtype | pd.CategoricalDtype) or dtype.kind in "mMU"


def describe_rows(shape: tuple[int, ...] | None) -> str:
    """What an input holds whose rows have this `Schema.row_shape`."""
    return "rows of a table" if shape is None else f"arrays of shape {shape}" if shape else "texts"


def holds_text(values: pd.Series | pd.Index) -> bool:
    return pd.api.types.infer_dtype(values, skipna=True) == "string"


def holds_other_objects(column: pd.Series) -> bool:
    """Whether it is a column of objects, of which some are neither text nor missing."""
    return column.dtype == np.dtype(object) and not (holds_text(column) or column.isna().all())


def object_columns(X: Features) -> dict[Hashable, pd.Series]:
    dtypes = X.dtypes.items() if isinstance(X, pd.DataFrame) else ()
    return {name: X[name] for name, dtype in dtypes if dtype == np.dtype(object)}


def markers_in(X: Features) -> set[tuple[Hashable, str]]:
    """Each of a frame's columns of objects, with each thing that stands for a missing value in it."""
    columns = {name: column.to_numpy() for name, column in object_columns(X).items()}
    return {(name, marker) for name, own in columns.items() for marker in set(map(str, own[pd.isna(own)]))}


def _kind(dtype: Any) -> str:
    if dtype.kind in "biuf":
        return getattr(dtype, "numpy_dtype", dtype).name
    return "category" if dtype.name == "category" else "text" if dtype.kind in "OUT" else dtype.kind


def list_names(names: Iterable[Any], most: int = 8) -> str:
    return first_few([repr(name.item() if isinstance(name, np.generic) else name) for name in names], most)


def first_few(texts: Sequence[str], most: int = 8) -> str:
    """Such as "a, b and 3 more"."""
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def unknown_column(name: Any, names: Iterable[Hashable], argument: str, table: str = "X") -> InputError:
    known = {str(other).casefold(): other for other in names}
    close = get_close_matches(str(name).casefold(), known, n=1) if isinstance(name, str) else []
    hint = f"Did you mean {known[close[0]]!r}?" if close else f"Its columns are {list_names(known.values())}."
    return InputError(f"{argument} names {name!r}, which is not a column of {table}. {hint}")
