"""Fitting without some columns: they are dropped or, where the estimator may still address them, held constant."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.pipeline import Pipeline, make_pipeline

from daskconform.data.block import Features, column_values, own_copy, take_columns, take_rows
from daskconform.data.reading import with_pandas_names
from daskconform.fitting.introspection import classifies, components, flat_steps, is_foreign
from daskconform.fitting.models.arguments import FitArguments
from daskconform.fitting.models.constant import constant_model
from daskconform.fitting.models.removal import is_traceable, take_out, traced
from daskconform.fitting.seeding import clone

View: TypeAlias = Callable[[Features], Features]
"""Turns rows of X into a copy with the columns that one estimator is given."""


@dataclass
class Dropped:
    """The view of only the columns at the positions ``kept``."""

    kept: np.ndarray

    def __call__(self, X: Features) -> Features:
        taken = take_columns(X, self.kept)
        return taken if isinstance(X, np.ndarray) and X.flags.c_contiguous else taken.copy()


@dataclass
class Held:
    """The view in which the column at each position in ``values`` has that value in every row."""

    values: Mapping[int, Any]

    @classmethod
    def of(cls, X: Features, columns: np.ndarray) -> Self:
        """Each column at its first value that is neither missing nor infinite."""
        values = {}
        for position in columns.tolist():
            column = pd.Series(column_values(X, position))
            present = (column.iloc[row] for row in np.flatnonzero(column.notna()))
            values[position] = next((value for value in present if can_hold_at(value)), column.iloc[0])
        return cls(values)

    def __call__(self, X: Features) -> Features:
        if sparse.issparse(X):
            X = X.tocsr().astype(np.result_type(X.dtype, *self.values.values()))
            X.data[np.isin(X.indices, list(self.values))] = 0
            constants = np.zeros((1, X.shape[1]), dtype=X.dtype)
            constants[0, list(self.values)] = list(self.values.values())
            return X + type(X)(np.ones((X.shape[0], 1), dtype=X.dtype)) @ type(X)(constants)
        if not isinstance(X, pd.DataFrame):
            X = X.astype(np.result_type(X.dtype, *self.values.values()) if X.dtype.kind in "biuf" else X.dtype)
            for position, value in self.values.items():
                X[:, position].fill(value)
            return X
        X = X.copy()
        for position, value in self.values.items():
            dtype = X.dtypes.iloc[position]
            if isinstance(dtype, pd.CategoricalDtype) and value not in dtype.categories:
                dtype = pd.CategoricalDtype([*dtype.categories, value])
            keeps_type = dtype.kind not in "biu" or float(value).is_integer()
            cell = pd.Series([value], dtype=dtype if keeps_type else None)  # in a list, since it may be one
            X.isetitem(position, cell.array.take(np.zeros(len(X), dtype=np.intp)))
        return X


def can_hold_at(value: Any) -> bool:
    """Whether a cell's value is neither missing nor infinite, so that a column may be held at it."""
    if isinstance(value, float | np.floating):
        return bool(np.isfinite(value))
    return not (pd.api.types.is_scalar(value) and pd.isna(value))


@dataclass
class Chained:
    """One view after another."""

    first: View
    second: View

    def __call__(self, X: Features) -> Features:
        return self.second(self.first(X))


def given_columns(view: View, width: int) -> np.ndarray:
    """For each column that a view hands on, its position among the ``width`` of X."""
    if isinstance(view, Chained):
        between = given_columns(view.first, width)
        return between[given_columns(view.second, len(between))]
    return getattr(view, "kept", np.arange(width))


def leave_out(estimator: Any, X: Features, y: np.ndarray, seen: np.ndarray) -> tuple[Any, Dropped, np.ndarray]:
    """Set an unfitted estimator up to see only the columns of X that the mask ``seen`` marks.

    Returns what to fit, its view, and the positions within that view of the columns that must still be held constant.
    """
    gone = take_out(estimator, X, y, ~seen)
    held = np.flatnonzero(~seen[~gone])
    return constant_model(estimator) if gone.all() else estimator, Dropped(np.flatnonzero(~gone)), held


def leave_out_streamed(
    estimator: Any, row: Features, y: np.ndarray, seen: np.ndarray, values: Mapping[int, Any], has_constant: bool
) -> tuple[Any, View | None]:
    """As ``leave_out``, for training rows that are never together; returns what to train and its view.

    ``row`` and ``y`` are the first of them, ``values`` has the value to hold each left-out column at, and
    ``has_constant`` says whether some column is a constant other than 0. With no column left, the estimator is a
    constant model and the view is None.
    """
    estimator, dropped, columns = leave_out(estimator, row, y, seen)
    if not len(columns):
        return estimator, dropped if len(dropped.kept) else None
    held = {column: values[int(dropped.kept[column])] for column in columns.tolist()}
    if _lacks_intercept(estimator) and not has_constant:
        held |= dict.fromkeys(held.keys() & constant_columns(Held(held)(dropped(row))), 0)
    return estimator, Chained(dropped, Held(held))


def _lacks_intercept(estimator: object) -> bool:
    """Whether it is known to have no intercept, so that a constant column other than 0 would lend it one."""
    parts = [part for _, part in components(estimator)]
    has_kernel = any(isinstance(part, KernelRidge | GaussianProcessRegressor) for part in parts)
    return has_kernel or not all(getattr(part, "fit_intercept", True) for part in parts)


def fit_left_out(
    estimator: Any, view: View, held: np.ndarray, X: Features, y: np.ndarray, arguments: FitArguments
) -> tuple[Any, View]:
    """Fit what ``leave_out`` returned. Returns the model, and its view with any held columns."""
    try:
        return _fit_held(estimator, view, held, X, y, arguments)
    except (TypeError, ValueError) as error:
        # With one dense column fewer, a ColumnTransformer's output can turn sparse, which later steps may refuse.
        transformers = [part for _, part in components(estimator) if type(part) is ColumnTransformer]
        if not transformers or "sparse" not in str(error).lower():
            raise
    for transformer in transformers:
        transformer.set_params(sparse_threshold=0)
    return _fit_held(estimator, view, held, X, y, arguments)


def _fit_held(
    estimator: Any, view: View, columns: np.ndarray, X: Features, y: np.ndarray, arguments: FitArguments
) -> tuple[Any, View]:
    """Fit on a view of X, with its columns at these positions held constant. Returns the model and its whole view."""
    X = view(X)
    if not len(columns):
        arguments.fit(estimator, X, y)
        return estimator, view
    held = Held.of(X, columns)
    try:
        return _fit_without_new_intercept(estimator, held, X, y, arguments), Chained(view, held)
    except ValueError as error:
        steps = flat_steps(clone(estimator))
        if not (first := list(itertools.takewhile(is_traceable, steps[:-1]))):
            why = "The columns left out were held constant, since this estimator may address them by position"
            raise ValueError(f"{error} ({why}.)") from error
    # Steps such as TF-IDF and Box-Cox refuse a constant. They get the real columns, and their outputs are held instead.
    features, rest = _fit_transform(first, own_copy(X), y), steps[len(first) :]
    lost = np.flatnonzero(traced(first, np.isin(np.arange(X.shape[1]), columns)))
    outputs = Held(dict.fromkeys(lost.tolist(), 0)) if sparse.issparse(features) else Held.of(features, lost)
    last = _fit_without_new_intercept(make_pipeline(*rest), outputs, features, y, arguments.for_last_step())
    return HeldBetween(Held({}), first, outputs, last), view


def _fit_without_new_intercept(estimator: Any, held: Held, X: Features, y: np.ndarray, arguments: FitArguments) -> Any:
    *first, last = flat_steps(estimator)
    if not _lacks_intercept(last):
        arguments.fit(estimator, held(X), y)
        declared = any(hasattr(part, "fit_intercept") for _, part in components(last))
        if declared or not is_foreign(last) or not _passes_through_origin(last, held(X), first):
            return estimator
    inputs = Held(dict.fromkeys(held.values.keys() & constant_columns(X), 0))  # such as a column of ones
    has_own_constant = constant_columns(_fit_transform(clone(first), inputs(X), y))
    first, last = clone(first), clone(last)
    features = _fit_transform(first, inputs(held(X)), y)
    zeros = Held(dict.fromkeys([] if has_own_constant else constant_columns(features), 0))
    (arguments.for_last_step() if isinstance(estimator, Pipeline) else arguments).fit(last, zeros(features), y)
    return HeldBetween(inputs, first, zeros, last)


@dataclass
class HeldBetween:
    """The fitted transformers ``first``, then the model ``last``, with some columns held before and between them."""

    inputs: Held
    first: list[Any]
    outputs: Held
    last: Any

    @property
    def classes_(self) -> np.ndarray:
        return self.last.classes_

    def _features(self, X: Features) -> Features:
        return self.outputs(_transform(self.first, self.inputs(X)))

    def predict(self, X: Features) -> np.ndarray:
        return self.last.predict(self._features(X))

    def predict_proba(self, X: Features) -> np.ndarray:
        return self.last.predict_proba(self._features(X))


def _fit_transform(steps: Sequence[Any], X: Features, y: np.ndarray) -> Features:
    return with_pandas_names(make_pipeline(*steps).fit_transform(X, y.copy())) if steps else X


def _transform(steps: Sequence[Any], X: Features) -> Features:
    for step in steps:
        X = step.transform(X)
    return with_pandas_names(X)


def _passes_through_origin(model: Any, X: Features, first: Sequence[Any]) -> bool:
    """For a class that does not say whether it has an intercept: whether it predicts 0 for a row of zeros."""
    try:
        with np.errstate(all="ignore"):
            zeros = _transform(first, take_rows(X, slice(1))) * 0
            return not classifies(model) and bool(np.all(np.asarray(model.predict(zeros)) == 0))
    except Exception:  # zeros are outside what it takes, so they are no way to remove a column either
        return False


def constant_columns(X: Features) -> list[int]:
    """The positions of the columns that hold one number, which is not 0."""
    if sparse.issparse(X):
        low, high = X.min(axis=0).toarray().ravel(), X.max(axis=0).toarray().ravel()
        return np.flatnonzero((low == high) & (low != 0)).tolist()
    frame = pd.DataFrame(X).set_axis(range(X.shape[1]), axis=1).infer_objects().select_dtypes(["number", "bool"])
    return frame.columns[((frame.min() == frame.max()) & (frame.min() != 0)).to_numpy()].tolist()
