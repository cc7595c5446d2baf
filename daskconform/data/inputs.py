"""Any accepted input as a table."""

from dataclasses import replace
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from daskconform.data.block import Block, column_values, count_bytes, unmasked
from daskconform.data.digest import Digest
from daskconform.data.form import Form, Wants, unique_levels
from daskconform.data.lazy import Compute, lazy_table
from daskconform.data.pairing import JOINED, check_order, check_repeatable, joined_to_its_frame
from daskconform.data.schema import Schema, unknown_column
from daskconform.data.table import MemoryTable, Table, even_bounds
from daskconform.data.target import Target, as_vector
from daskconform.errors import InputError


def read_table(X: Any, y: Any, classes: bool, wants: Wants, compute: Compute, argument: str = "X") -> Table:
    """Training rows. ``y`` is a vector, a column's name or None."""
    X, form, index = _unwrap(X, argument)
    check_order("y", y, index, "X")
    if isinstance(y, xr.DataArray):
        y = y.to_pandas() if y.chunks is None and y.dims[0] in y.indexes else y.data
    elif np.isscalar(y) or _is_tuple_name(y, X):
        names = form.labels or getattr(X, "columns", None)
        if names is None:
            raise InputError(f"y={y!r} is a column name, but X is an array without names. Pass y's values.")
        if y not in names:
            raise unknown_column(y, names, "y")
        form, y = replace(form, target=y), None
    elif (joined := joined_to_its_frame(X, y)) is not None:
        X, form, y = joined, replace(form, target=JOINED), None
    if y is not None:
        check_repeatable("y", y)
        check_repeatable(argument, X)
    table = _read(X, y, replace(form, classes=classes), index, wants, compute, argument)
    if table.rows == 0 or table.schema.width == 0:
        raise InputError(f"{argument} has no {'rows' if table.rows == 0 else 'features'}.")
    return table


def read_new_rows(X_new: Any, like: Schema, wants: Wants, compute: Compute) -> Table:
    """Rows to predict, with their columns matched to those of the training rows."""
    X_new, form, index = _unwrap(X_new, "X_new")
    return _read(X_new, None, replace(form, like=like), index, wants, compute, "X_new")


def in_memory(values: Any) -> Any:
    return values.compute() if dask.is_dask_collection(values) else values


def _is_tuple_name(y: Any, X: Any) -> bool:
    return isinstance(y, tuple) and isinstance(getattr(X, "columns", None), pd.MultiIndex) and y in X.columns


def with_pandas_names(X: Any) -> Any:
    """A Polars or Arrow table as a pandas frame, since an array would lose its columns' names."""
    return X.to_pandas() if hasattr(type(X), "to_pandas") and not isinstance(X, xr.DataArray | xr.Dataset) else X


def _unwrap(X: Any, argument: str) -> tuple[Any, Form, pd.Index | None]:
    labels = index = None
    X = with_pandas_names(X)
    if isinstance(X, xr.DataArray):
        if X.ndim == 2:
            index, columns = (X.indexes.get(dim) for dim in X.dims)
            labels = None if columns is None else tuple(columns)
        X = X.data
    elif isinstance(X, pd.DataFrame):
        index = X.index
    elif isinstance(X, str | bytes | dict | xr.Dataset) or X is None or hasattr(X, "__fspath__"):
        raise InputError(
            f"{argument} must be an array or a DataFrame, not {type(X).__name__}. "
            "Open files with pandas or dask.dataframe first."
        )
    elif not dask.is_dask_collection(X) and not sparse.issparse(X):
        try:
            X = np.asarray(unmasked(X))
        except ValueError as error:
            raise InputError(f"{argument} is not a table with rows of equal length: {error}") from None
    if X.ndim != 2:
        raise InputError(
            f"{argument} must have two dimensions, rows and columns, but it has {X.ndim}. "
            "For one feature use reshape(-1, 1) or to_frame(); for one row, reshape(1, -1) or iloc[[i]]."
        )
    return X, Form(labels=labels, from_dask=dask.is_dask_collection(X)), index


def _read(X: Any, y: Any, form: Form, index: pd.Index | None, wants: Wants, compute: Compute, argument: str) -> Table:
    sample = _no_rows(X, argument) if form.from_dask else X
    if isinstance(sample, pd.DataFrame):
        Schema.of(sample, argument)  # refuses repeated names before any are looked up
        form = replace(form, columns=tuple(sample.columns)) if form.from_dask else form
    features, column = form.split(sample)
    schema = Schema.of(features, argument, None if form.target == JOINED else form.target)
    if form.from_dask:
        return lazy_table(X, y, form, schema, wants, compute)

    if dask.is_dask_collection(y):
        y = y.compute()
        check_order("y", y, index, "X")
    whole = Block(features, column if y is None else as_vector(y, form.classes), 0)
    target = Target()
    if whole.y is not None:
        target = Target.of(whole.y, form.classes)
        target.check(len(whole))
    nbytes = count_bytes(features) + 8 * target.rows
    bounds = even_bounds(len(whole), 0 if sparse.issparse(features) else schema.width, nbytes)
    table = MemoryTable(schema=schema, bounds=bounds, nbytes=nbytes, target=target, whole=whole, index=index)
    if wants.by is not None:
        table.levels = unique_levels([column_values(features, schema.position(wants.by, "by"))])
    if wants.digests:
        X_digest = sum((Digest.of(table.block(i).X) for i in range(table.blocks)), Digest())
        plain = index is None or (index.name is None and index.equals(pd.RangeIndex(len(whole))))
        others = {"y": whole.y, "index": None if plain else index}
        table.digests = {"X": X_digest} | {name: Digest.of(v) for name, v in others.items() if v is not None}
    return table


def _no_rows(X: Any, argument: str) -> Any:
    if isinstance(X._meta, pd.DataFrame):
        return X._meta
    if np.isnan(X.shape[1]):
        raise InputError(f"{argument} has an unknown number of columns. Call compute_chunk_sizes() on it.")
    empty = np.empty((0, X.shape[1]), dtype=X.dtype)
    return sparse.csr_array(empty) if sparse.issparse(X._meta) else empty
