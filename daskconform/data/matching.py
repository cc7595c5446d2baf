"""Giving new rows the columns and types of the training rows, so that a model reads both alike."""

from collections.abc import Hashable, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy import sparse

from daskconform.data.block import Features, as_matrix
from daskconform.data.schema import (
    MISSING_MARKERS,
    SEVERAL_MARKERS,
    Dtype,
    Schema,
    describe_rows,
    holds_other_objects,
    holds_text,
    list_names,
)
from daskconform.errors import InputError


def select_columns(X: pd.DataFrame, names: tuple[Hashable, ...], owner: str, other: str) -> pd.DataFrame:
    """These columns of ``X`` in this order. For the error, ``owner`` is what X is, and ``other`` what has them."""
    if tuple(X.columns) == names:
        return X
    if missing := [name for name in names if name not in X.columns]:
        raise InputError(f"{owner} lacks column {list_names(missing)}, which {other} has.")
    return X[list(names)]


def match_columns(X: Features, schema: Schema) -> Features:
    """New rows in the form of the training rows: by name where both have names, else by position."""
    if (shape := None if X.ndim == 2 else tuple(X.shape[1:])) != schema.row_shape:
        hint = " For one row, use reshape(1, -1) or iloc[[i]]." * (shape == () and schema.is_table)
        raise InputError(f"X_new holds {describe_rows(shape)}, but X holds {describe_rows(schema.row_shape)}.{hint}")
    if not schema.is_table:
        return X
    if schema.is_frame and isinstance(X, pd.DataFrame):
        return _with_numbers(select_columns(X, schema.names, "X_new", "X"), schema)
    if X.shape[1] != schema.width:
        raise InputError(f"X_new has {X.shape[1]} columns, but X has {schema.width} features.")
    if sparse.issparse(X) and (schema.is_frame or schema.numeric.all()):
        X = X.toarray()
    if schema.is_frame:
        return _with_numbers(pd.DataFrame(X, columns=list(schema.names), copy=False).infer_objects(), schema)
    if schema.numeric.all() and (isinstance(X, pd.DataFrame) or X.dtype.kind not in "biuf"):
        return as_matrix(_with_numbers(pd.DataFrame(X), schema))
    return X.to_numpy() if isinstance(X, pd.DataFrame) else X


def _with_numbers(X: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """With numbers wherever the training rows have them."""
    for position in np.flatnonzero(schema.numeric & [dtype.kind not in "biuf" for dtype in X.dtypes]).tolist():
        column, X = X.iloc[:, position], X.copy(deep=False)
        try:
            if column.dtype.kind in "mM":
                raise ValueError("it holds times")
            X.isetitem(position, column.astype(object).where(column.notna(), np.nan).astype(np.float64).array)
        except (TypeError, ValueError) as error:
            raise InputError(f"Column {column.name!r} holds numbers in X but not in X_new: {error}") from None
    return X


def with_plain_text(X: Features) -> Features:
    """With text as pandas reads it by default. Dask marks missing text with pd.NA, which encoders reject."""
    if not isinstance(X, pd.DataFrame):
        return X
    text = [name for name, dtype in X.dtypes.items() if isinstance(dtype, pd.StringDtype)]
    return match_types(X, dict.fromkeys(text, pd.Series([""]).dtype)) if text else X


def check_dask_gaps(X: pd.DataFrame, schema: Schema) -> None:
    """Refuse missing text in new rows from Dask where the training rows mark it in several ways."""
    for name, marker in schema.missing_text.items():
        if marker == SEVERAL_MARKERS and isinstance(X[name].dtype, pd.StringDtype) and X[name].hasnans:
            raise InputError(
                f"Column {name!r} of X marks missing values in several ways, such as None and NaN. An encoder tells "
                "them apart, and the text of a Dask frame such as X_new cannot. Mark them in one way in X."
            )


def undo_dask_text(X: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """With truth values and numbers again where the training rows hold objects that Dask would turn into text."""
    for position, (name, dtype) in enumerate(X.dtypes.items()):
        if isinstance(dtype, pd.StringDtype) and schema.kinds[position] == "text" and name not in schema.dtypes:
            codes, texts = pd.factorize(X[name])
            values, X = np.array([*map(_value_of, texts), np.nan], dtype=object), X.copy(deep=False)
            X.isetitem(position, pd.Series(values[codes], X.index, dtype=object))  # a gap has the code -1
    return X


def _value_of(text: str) -> object:
    """The number or truth value that prints as ``text``, or else the text."""
    for number in (int, float):
        with suppress(ValueError):
            if str(value := number(text)) == text:
                return value
    return {"True": True, "False": False}.get(text, text)


def match_types(X: Features, dtypes: Mapping[Hashable, Dtype]) -> Features:
    """With these columns of a frame converted to these types of text, category or time.

    Categories get the codes that their dtype gives them, since some models read the codes. Values that it
    lacks become further categories after those.
    """
    for name, dtype in dtypes.items():
        column = X[name]
        if is_same_type(column.dtype, dtype) and not holds_other_objects(column):
            continue
        try:
            converted = _converted(column, dtype)
        except (TypeError, ValueError, NotImplementedError) as error:
            reason = str(error).splitlines()[0].removesuffix(" You might want to try:")
            raise InputError(f"Column {name!r} of X_new cannot be read as it is in X ({dtype}): {reason}") from None
        X = X.copy(deep=False)
        X.isetitem(X.columns.get_loc(name), converted)
    return X


def match_missing_text(X: Features, schema: Schema) -> Features:
    """With missing text marked as in the training rows. An encoder would take another marker for a new category."""
    for name, marker in schema.missing_text.items():
        values = X[name].to_numpy()
        if marker != SEVERAL_MARKERS and (missing := pd.isna(values)).any():
            X = X.copy(deep=False)
            marked = np.where(missing, MISSING_MARKERS[marker], values)
            X.isetitem(X.columns.get_loc(name), pd.Series(marked, X.index, dtype=object))
    return X


def is_same_type(first: Dtype, second: Dtype) -> bool:
    """Unlike ``==``, this tells apart two orders of the same categories."""
    if isinstance(first, pd.CategoricalDtype) and isinstance(second, pd.CategoricalDtype):
        return first == second and first.categories.equals(second.categories)
    return bool(first == second)


def with_more_categories(dtype: pd.CategoricalDtype, values: pd.Index) -> pd.CategoricalDtype:
    """With those of ``values`` that it lacks as its last categories, sorted."""
    unseen = values.difference(dtype.categories)
    if len(unseen) == 0:
        return dtype
    if dtype.ordered:
        raise ValueError(f"{list_names(unseen)} has no place in the order of its categories.")
    return pd.CategoricalDtype(dtype.categories.append(unseen))


def _converted(column: pd.Series, dtype: Dtype) -> pd.Series:
    if isinstance(dtype, pd.CategoricalDtype):
        return _as_categories(column, dtype)
    if column.isna().all():
        return pd.Series(np.nan, column.index, dtype=object).astype(dtype)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object).infer_objects()
    if dtype.kind in "mM":
        return _as_times(column, dtype)
    if column.dtype.kind not in "OU":
        raise TypeError(f"it holds {column.dtype} values, not text.")
    if dtype == np.dtype(object):
        return pd.Series(column.astype("string").to_numpy(dtype=object, na_value=np.nan), column.index, dtype=object)
    return column.astype(dtype)


def _as_times(column: pd.Series, dtype: Dtype) -> pd.Series:
    if column.dtype.kind in "biuf":
        raise TypeError("it holds numbers, not times.")
    if dtype.kind == "M" and column.dtype.kind != "M":
        column = pd.to_datetime(column, format="ISO8601")  # any other text leaves day and month in doubt
    if dtype.kind == "M" and (column.dt.tz is None) != (pd.Series([], dtype=dtype).dt.tz is None):
        raise TypeError("only one of the two has a time zone.")
    return column.astype(dtype)


def _as_categories(column: pd.Series, dtype: pd.CategoricalDtype) -> pd.Series:
    codes, distinct = pd.factorize(column)
    found, known = pd.Series(np.asarray(distinct, dtype=object)).infer_objects(), dtype.categories
    if known.dtype.kind in "iuf":
        found = pd.to_numeric(found)
    elif known.dtype.kind in "mM" or holds_text(known):
        found = _converted(found, known.dtype)
    values = pd.Index(found, tupleize_cols=False)
    dtype = with_more_categories(dtype, values)
    codes = np.append(dtype.categories.get_indexer(values), -1)[codes]
    return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype), column.index)
