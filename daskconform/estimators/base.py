"""What the estimators share: scikit-learn's input conventions, and prediction that is lazy on Dask input."""

import functools
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeGuard

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import Tags, check_array, column_or_1d, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from daskconform._compat.collections import meta_of
from daskconform.data.block import Features, unmasked
from daskconform.data.reading import (
    as_array,
    column_names,
    in_memory,
    lists_columns,
    prepare_new_rows,
    with_pandas_names,
)
from daskconform.data.schema import Schema
from daskconform.data.types import TableLike, VectorLike
from daskconform.errors import FitError, InputError


class Wrapper(MetaEstimatorMixin, BaseEstimator):
    """An estimator around `estimator`. Frames and Dask collections pass as they are."""

    estimator: Any
    predict: Callable[..., Any]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        if hasattr(self.estimator, "__sklearn_tags__"):
            inner = get_tags(self.estimator).input_tags
            tags.input_tags.sparse, tags.input_tags.allow_nan = inner.sparse, inner.allow_nan
        return tags

    def _training_data(self, X: Any, y: Any) -> tuple[Any, Any]:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        X = with_pandas_names(X)
        is_ready = np.isscalar(y) or _is_plain(y, 1) or _is_labelled_or_lazy(y)
        if not (is_ready or len(column_names(y)) > 1 or lists_columns(y, X)):
            y = column_or_1d(y, warn=True)
        if _is_labelled_or_lazy(X):
            return X, y
        X = as_array(X) if isinstance(X, list | tuple) else X
        is_documents = isinstance(X, np.ndarray) and (X.ndim > 2 or (X.ndim == 1 and X.dtype.kind in "OSUT"))
        return X if is_documents else _as_array(X), y

    def _remember(self, schema: Schema) -> None:
        self._schema = schema
        self.n_features_in_ = schema.width
        self.__dict__.pop("feature_names_in_", None)
        if schema.feature_names is not None:
            self.feature_names_in_ = schema.feature_names

    def _check_fitted(self) -> None:
        if "_schema" not in vars(self):  # much quicker than the check
            check_is_fitted(self)

    def _new_data(self, X: TableLike) -> Any:
        self._check_fitted()
        if _is_plain(X) and self._schema.feature_names is None and X.shape[1] == self._schema.width:
            return X
        X = with_pandas_names(X)
        if not self._schema.is_table:
            X = X.data if isinstance(X, xr.DataArray) else X
            return X if _is_labelled_or_lazy(X) else as_array(X)
        if isinstance(X, xr.DataArray) and X.ndim == 2 and X.dims[1] in X.indexes:
            names = list(X.indexes[X.dims[1]])
            return (
                pd.DataFrame(X.data, columns=names)
                if X.chunks is None
                else dd.from_dask_array(X.data.rechunk({1: -1}), names)
            )
        X = X.data if isinstance(X, xr.DataArray) else X
        if _is_labelled_or_lazy(X) and X.ndim == 2:
            return X
        if dask.is_dask_collection(X):
            raise ValueError(f"X must have two dimensions, rows and columns, but it has {X.ndim}.")
        return validate_data(self, _as_array(X), reset=False, skip_check_array=True)

    def _score_of(self, metric: Callable[..., float], X: Any, y: Any, sample_weight: VectorLike | None) -> float:
        self._check_fitted()
        y, targets = X[y] if np.isscalar(y) or lists_columns(y, X) else y, list(self._schema.targets)
        y = y[targets] if targets and set(targets) <= set(getattr(y, "columns", ())) else y
        return float(metric(in_memory(y), in_memory(self.predict(X)), sample_weight=in_memory(sample_weight)))

    def _map_rows(
        self, function: Callable[[Features], np.ndarray], X: Any, shape: tuple[int, ...] = (), dtype: DTypeLike = float
    ) -> Any:
        """Apply `function` to `X` in the training rows' form. `shape` and `dtype` describe one row's value."""
        if not dask.is_dask_collection(X):
            with scikit_learn_errors():
                rows = prepare_new_rows(X, self._schema)
                return function(rows) if rows.shape[0] else np.empty((0, *shape), dtype)
        is_array = isinstance(X, da.Array)
        # Wrong columns fail now, not on compute.
        prepare_new_rows(np.empty((0, *X.shape[1:])) if is_array else meta_of(X), self._schema)
        apply = functools.partial(_on_partition, function, self._schema, shape, dtype)
        # With a key of its own, the model is in the graph once and not in each task.
        shared = dask.delayed(apply, name=f"model-{uuid.uuid4().hex}", traverse=False)
        meta = np.empty((0, *shape), dtype)
        if is_array:
            X, axes = X.rechunk(dict.fromkeys(range(1, X.ndim), -1)), dict(enumerate(shape, X.ndim))
            out, given = (0, *axes), range(X.ndim)
            return da.blockwise(_call, out, X, tuple(given), shared, None, new_axes=axes, concatenate=True, meta=meta)
        blocks = [dask.delayed(_call)(partition, shared) for partition in X.to_delayed()]
        return da.concatenate([da.from_delayed(block, (np.nan, *shape), meta=meta) for block in blocks])


class _FitValueError(FitError, ValueError):
    pass


class _FitTypeError(FitError, TypeError):
    pass


@contextmanager
def scikit_learn_errors() -> Iterator[None]:
    """Callers of an estimator catch the ValueError or TypeError that the inner one raised, so stay of that type."""
    try:
        yield
    except FitError as error:
        if not isinstance(cause := error.__cause__, ValueError | TypeError):
            raise
        raise (_FitValueError if isinstance(cause, ValueError) else _FitTypeError)(*error.args) from cause


def require_two_rows(rows: int) -> None:
    if rows == 1:
        raise InputError("X has 1 sample, and some rows must be held out.")


def _call(partition: Features, function: Callable[[Features], np.ndarray]) -> np.ndarray:
    return function(partition)


def _on_partition(
    function: Callable[[Features], np.ndarray],
    schema: Schema,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    partition: Features,
) -> np.ndarray:
    if partition.shape[0] == 0:
        return np.empty((0, *shape), dtype)
    return np.asarray(function(prepare_new_rows(partition, schema)), dtype)


def _is_labelled_or_lazy(values: Any) -> bool:
    return isinstance(values, pd.DataFrame | pd.Series | xr.DataArray) or dask.is_dask_collection(values)


def _as_array(X: Any) -> Any:
    """Check the shape. Whether text and missing values will do is for the inner estimator to say."""
    return X if _is_plain(X) else check_array(unmasked(X), accept_sparse="csr", dtype=None, ensure_all_finite=False)


def _is_plain(values: object, ndim: int = 2) -> TypeGuard[np.ndarray]:
    """Whether scikit-learn's checks of shape and type, which take longer than a small prediction, would pass it."""
    return type(values) is np.ndarray and values.ndim == ndim and values.size > 0 and values.dtype.kind in "biuf"
