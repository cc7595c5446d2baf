"""Any accepted input as a table."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Number
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from daskconform._compat.collections import meta_of
from daskconform.data.block import Features, take_rows, unmasked
from daskconform.data.columns import RULES
from daskconform.data.conversion import Conversion, columns_in
from daskconform.data.digest import Digest
from daskconform.data.lazy import Compute, read_lazily
from daskconform.data.pairing import check_order, check_repeatable, join_aligned
from daskconform.data.schema import Schema, markers_in, unknown_column
from daskconform.data.summary import InputSummary
from daskconform.data.table import MemoryTable, Table, even_bounds
from daskconform.data.types import RowColumns, TableLike, VectorOrColumn
from daskconform.errors import InputError


def read_table(
    X: TableLike,
    y: VectorOrColumn,
    compute: Compute,
    *,
    classes: bool = False,
    several_targets: bool = False,
    columns: RowColumns | None = None,
    digests: bool = False,
    argument: str = "X",
) -> Table:
    """Training rows, with their targets (unless ``y`` is None) and row columns.

    ``compute`` runs the one pass that a Dask input needs. ``classes`` says that y holds labels, and
    ``several_targets`` that it may have columns. ``digests`` asks for the hashes that identify a run in a store, and
    ``argument`` is what errors call X.
    """
    X, conversion, index = _unwrap(X, argument)
    y, targets = _targets(y, X, conversion)
    if targets and not several_targets:
        raise InputError(
            f"y must be one column here, but it has {len(targets):,}. Only dc.split_conformal takes several targets, "
            'as does ConformalRegressor with method="split": for anything else, take them one at a time.'
        )
    conversion = replace(conversion, classes=classes, targets=targets)
    table = _read(X, {"y": y, **(columns or {})}, conversion, index, compute, digests, argument)
    if table.rows == 0 or table.schema.width == 0:
        raise InputError(f"{argument} has no {'rows' if table.rows == 0 else 'features'}.")
    return table


def read_new_rows(
    X_new: TableLike, like: Schema, compute: Compute, *, columns: RowColumns | None = None, digests: bool = False
) -> Table:
    """Rows to predict, with the columns and types of the training rows, whose schema is ``like``."""
    X_new, conversion, index = _unwrap(X_new, "X_new")
    conversion = replace(conversion, like=like, dtypes=like.dtypes)
    return _read(X_new, columns or {}, conversion, index, compute, digests, "X_new")


def prepare_new_rows(X: Features, like: Schema) -> Features:
    """Rows in memory, or one partition of a Dask table, with the columns and types of the training rows."""
    conversion = Conversion(from_dask=not like.is_frame, like=like, dtypes=like.dtypes)
    X = as_array(X) if isinstance(X, list | tuple) else X
    return conversion.block(*conversion.split(X), 0).X


def is_column_name(value: object, X: object) -> bool:
    """Whether an argument names a column of X, rather than giving a value for each row."""
    if isinstance(value, tuple):
        names = getattr(X, "columns", None)
        return isinstance(names, pd.MultiIndex) and pd.api.types.is_hashable(value) and value in names
    return pd.api.types.is_scalar(value)


def in_memory(values: Any) -> Any:
    """A Dask collection computed. Anything else is left as it is."""
    return values.compute() if dask.is_dask_collection(values) else values


def with_pandas_names(X: Any) -> Any:
    """A Polars or Arrow table as a pandas frame, since an array would lose its columns' names."""
    return X.to_pandas() if hasattr(type(X), "to_pandas") and not isinstance(X, xr.DataArray | xr.Dataset) else X


def _unwrap(X: Any, argument: str) -> tuple[Any, Conversion, pd.Index | None]:
    """X as an array, a sparse matrix or a frame, in memory or on Dask; how to convert it; and its row labels."""
    labels = index = None
    X = with_pandas_names(X)
    if isinstance(X, xr.DataArray):
        index = X.indexes.get(X.dims[0]) if X.ndim else None
        labels = tuple(X.indexes[X.dims[1]]) if X.ndim == 2 and X.dims[1] in X.indexes else None
        X = X.data
    elif isinstance(X, pd.DataFrame | pd.Series):
        index = X.index
    elif isinstance(X, str | bytes | dict | xr.Dataset) or X is None or hasattr(X, "__fspath__"):
        raise InputError(
            f"{argument} must be an array or a DataFrame, not {type(X).__name__}. "
            "Open files with pandas or dask.dataframe first."
        )
    elif not dask.is_dask_collection(X) and not sparse.issparse(X):
        try:
            X = as_array(X)
        except ValueError as error:
            raise InputError(f"{argument} is not a table with rows of equal length: {error}") from None
    if X.ndim == 0 or (X.ndim == 1 and not _holds_documents(X)):
        raise InputError(
            f"{argument} must have two dimensions, rows and columns, unless it holds texts, but it has {X.ndim}. "
            "For one feature use reshape(-1, 1) or to_frame(); for one row, reshape(1, -1) or iloc[[i]]."
        )
    return X, Conversion(array_names=labels, from_dask=dask.is_dask_collection(X)), index


class _ColumnNames(list[Hashable]):
    """A y that names several columns of X, as against a list of its values."""


def _targets(y: Any, X: Any, conversion: Conversion) -> tuple[Any, tuple[Hashable, ...]]:
    """y, and the names of its columns if it has several. An array's are its positions."""
    if _lists_columns(y, X, conversion):
        names: Sequence[Hashable] = list(y)
        y = _ColumnNames(y) if len(y) > 1 else y[0]
    else:
        names = column_names(y)
    if len(names) < 2:
        return y, ()
    Schema.check_names(names, "y")
    return y, tuple(names)


def column_names(values: Any) -> Sequence[Hashable]:
    """The names of the columns of any kind of table, or else their positions. A vector has none."""
    if isinstance(values, list | tuple):
        return range(len(values[0]) if len(values) and pd.api.types.is_list_like(values[0]) else 0)
    shape: Any = getattr(values, "shape", ())
    if len(shape) != 2 or np.isnan(shape[1]):
        return ()
    if isinstance(values, xr.DataArray):
        return list(values.indexes.get(values.dims[1], range(shape[1])))
    return list(
        getattr(values, "column_names" if hasattr(type(values), "column_names") else "columns", range(shape[1]))
    )


def lists_columns(y: Any, X: Any) -> bool:
    """Whether y is a list of names of the columns of X, which may be any input."""
    is_named = hasattr(X, "columns") or isinstance(X, xr.DataArray)
    return is_named and isinstance(y, list | pd.Index) and _lists_columns(y, *_unwrap(X, "X")[:2])


def _lists_columns(y: Any, X: Any, conversion: Conversion) -> bool:
    """Whether y is a list of names of columns. Numbers count as names only where they cannot be y's values."""
    available = conversion.array_names or getattr(X, "columns", ())
    if not (isinstance(y, list | pd.Index) and 0 < len(y) <= len(available) and all(map(pd.api.types.is_hashable, y))):
        return False
    known = set(available).intersection(y)
    if len(known) == len(y) and (conversion.from_dask or len(y) != X.shape[0]):
        return True
    distinct = len(set(y)) == len(y) or (not conversion.from_dask and len(y) != X.shape[0])
    return distinct and any(isinstance(name, str) for name in known)


def as_array(X: Any) -> np.ndarray:
    """Nested lists or the like as an array. Texts stay objects, since NumPy would pad each to the longest."""
    is_text = isinstance(X, list | tuple) and len(X) > 0 and isinstance(X[0], str | bytes)
    return np.asarray(unmasked(X), dtype=object if is_text else None)


def _holds_documents(X: Any) -> bool:
    """Whether one dimension holds what a vectorizer takes, such as texts or dicts, rather than a lone feature."""
    if X.dtype.kind not in "OSUT" or isinstance(X.dtype, pd.CategoricalDtype):
        return False
    first = [] if dask.is_dask_collection(X) else take_rows(X, slice(1))
    return not any(isinstance(cell, Number) and not pd.isna(cell) for cell in first)


def _read(
    X: Any,
    given: RowColumns,
    conversion: Conversion,
    index: pd.Index | None,
    compute: Compute,
    digests: bool,
    argument: str,
) -> Table:
    given = {name: value for name, value in given.items() if value is not None}
    names: dict[str, Any] = {n: v for n, v in given.items() if isinstance(v, _ColumnNames) or is_column_name(v, X)}
    vectors = {n: _unwrap_vector(n, values, index, argument) for n, values in given.items() if n not in names}
    taken_out = _taken_out(names, X, conversion, argument)
    X, joined = join_aligned(X, vectors, argument)
    vectors = {name: values for name, values in vectors.items() if name not in joined}
    for name, values in (vectors | {argument: X} if vectors else {}).items():
        check_repeatable(name, values)

    sample = _no_rows(X, argument) if conversion.from_dask else X
    if isinstance(sample, pd.DataFrame):
        Schema.check_names(sample.columns, argument)
        conversion = replace(conversion, frame_names=tuple(sample.columns) if conversion.from_dask else None)
    conversion = replace(conversion, taken_out=taken_out | joined)
    features, own_vectors = conversion.split(sample)
    schema = Schema.of(features, argument, None if conversion.targets else names.get("y"))
    schema = replace(schema, targets=conversion.targets) if conversion.targets else schema
    kept = {name: schema.position(column, name) for name, column in names.items() if name not in taken_out}
    conversion = replace(conversion, kept=kept)
    if conversion.from_dask:
        return read_lazily(X, vectors, conversion, schema, compute, digests, argument)

    for name, values in vectors.items():
        values = in_memory(values)
        check_order(name, values, index, argument)
        own_vectors[name] = conversion.vector(name, values)
    whole = conversion.block(features, own_vectors, 0)
    summary = InputSummary.of(features, own_vectors, whole.columns, conversion.classes, digests)
    summary.check(argument, len(whole))
    if digests and index is not None and not (index.name is None and index.equals(pd.RangeIndex(len(whole)))):
        summary.digests["index"] = Digest.of(index)
    bounds = even_bounds(len(whole), 0 if sparse.issparse(features) else schema.width, summary.nbytes)
    if conversion.like is None:
        schema = schema.with_markers(markers_in(whole.X))
    return MemoryTable(schema=schema, bounds=bounds, whole=whole, index=index, **summary.table_fields())


def _unwrap_vector(name: str, values: Any, index: pd.Index | None, owner: str) -> Any:
    check_order(name, values, index, owner)
    if not isinstance(values, xr.DataArray):
        return values
    labelled = values.chunks is None and values.ndim and values.dims[0] in values.indexes
    return values.to_pandas() if labelled else values.data


def _taken_out(names: Mapping[str, Hashable], X: Any, conversion: Conversion, argument: str) -> dict[str, Hashable]:
    """Of the arguments that name a column, those whose column is no feature."""
    available = conversion.array_names or getattr(X, "columns", None)
    taken = {name: column for name, column in names.items() if not RULES[name].stays_a_feature}
    for name, column in taken.items():
        if available is None:
            raise InputError(
                f"{name}={column!r} is a column name, but {argument} is an array without names. Pass {name}'s values."
            )
        if unknown := [own for own in columns_in([column]) if own not in available]:
            raise unknown_column(unknown[0], available, name, argument)
    # A column that another argument took out of the training rows, as when `by` names the groups.
    if (like := conversion.like) is None:
        gone = [column for name, column in taken.items() if name != "y"]
    else:
        gone = [] if available is None or not like.is_frame else [c for c in available if c not in like.names]
    return taken | {name: column for name, column in names.items() if column in gone}


def _no_rows(X: Any, argument: str) -> Features:
    meta = meta_of(X)
    if isinstance(meta, pd.DataFrame | pd.Series):
        return meta
    if np.isnan(X.shape[1:]).any():
        raise InputError(f"{argument} has an unknown number of columns. Call compute_chunk_sizes() on it.")
    empty = np.empty((0, *X.shape[1:]), dtype=X.dtype)
    return sparse.csr_array(empty) if sparse.issparse(meta) else empty
