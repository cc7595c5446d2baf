"""The parameters by which an estimator addresses columns, and their values once some columns are gone."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import _safe_indexing  # public, despite its name

from daskconform.data.block import Features
from daskconform.fitting.boosters import booster_library
from daskconform.fitting.introspection import components, is_foreign, package_of
from daskconform.fitting.transformers import is_elementwise

# Given as lists, these have a value for each column; these pick some columns; and these are in other forms.
_PER_COLUMN = {"categories", "drop", "n_bins", "min_categories", "min_value", "max_value", "monotonic_cst"}
_PER_COLUMN |= {"monotone_constraints", "feature_types", "feature_weights"}
_SELECTIONS = {"categorical_features", "categorical_feature", "cat_features", "text_features", "embedding_features"}
_OTHERS = {"interaction_cst", "knots", "length_scale", "metric_params", "discrete_features", "transformers"}
_LISTS = _PER_COLUMN | _SELECTIONS | _OTHERS
_FUNCTIONS = {"kernel", "metric", "score_func", "importance_getter"}
# Boosters have dozens, with aliases, and also take them as text.
_OF_BOOSTERS = re.compile("feature|column|constraint|monoton|forced|fixed_binary|input_borders|^(mc|f[cps]|blacklist)$")
# These may not exceed the number of columns.
_COUNTS = {PCA: "n_components", TruncatedSVD: "n_components", PLSRegression: "n_components", SelectKBest: "k"}


def addresses_columns(estimator: object) -> bool:
    """Whether dropping a column, with no other change, could break an estimator or silently shift what it reads."""
    parts = (part for _, part in components(estimator, frozen=True))
    return any(is_opaque(part) or isinstance(part, ColumnTransformer) or _column_parameters(part) for part in parts)


def counts_columns(estimator: object) -> bool:
    """Whether an estimator asks for a number of components that fewer columns may not have."""
    return any(type(part) in _COUNTS for _, part in components(estimator))


def is_opaque(part: Any) -> bool:
    """Whether an estimator, apart from those inside it, may address columns in a way that cannot be rewritten."""
    if isinstance(part, FrozenEstimator | FunctionTransformer):
        return not is_elementwise(part)
    if hasattr(part, "get_n_splits") and not hasattr(part, "fit"):
        return False
    if is_foreign(part) and package_of(part) != booster_library(part):
        return True
    settings = vars(part)
    grids = np.atleast_1d(settings.get("param_grid") or settings.get("param_distributions") or [])
    searched = [(name.rpartition("__")[2], values) for grid in grids for name, values in grid.items()]
    return (
        any(_is_searched_by_column(name, values) for name, values in searched)
        or any(_is_foreign_function(settings[name]) for name in settings.keys() & _FUNCTIONS)
        or not all(_can_rewrite(name, value) for name, value in _column_parameters(part).items())
    )


def _is_searched_by_column(name: str, values: Any) -> bool:
    listed = list(values) if isinstance(values, list | tuple | np.ndarray) else []
    by_name = (name in _LISTS or _OF_BOOSTERS.search(name)) and any(map(_is_list, listed))
    return bool(by_name) or addresses_columns(listed)


def _is_foreign_function(function: object) -> bool:
    return callable(function) and not getattr(function, "__module__", "").startswith("sklearn")


def _is_list(value: object) -> bool:
    return value is not None and not np.isscalar(value)


def _column_parameters(part: Any) -> dict[str, Any]:
    if booster_library(part):
        params = part.get_params(deep=False).items()
        given = {name: value for name, value in params if not isinstance(value, float | bool | None)}
        return {name: value for name, value in given.items() if _OF_BOOSTERS.search(name)}
    if isinstance(part, ColumnTransformer):
        return {}
    return {name: value for name, value in getattr(part, "__dict__", {}).items() if name in _LISTS and _is_list(value)}


def _can_rewrite(name: str, value: object) -> bool:
    if isinstance(value, Mapping):
        return name in _PER_COLUMN and all(isinstance(key, str) and not key.isdigit() for key in value)
    return name in _PER_COLUMN | _SELECTIONS and _is_list(value)


def selected_positions(selection: Any, X: Features) -> np.ndarray:
    """The positions of the columns that any form of selection picks; with no dimension if it is a scalar."""
    numbers = pd.DataFrame(np.arange(X.shape[1])[None], columns=getattr(X, "columns", None))
    selection = selection(X) if callable(selection) else selection
    selection = list(selection) if isinstance(selection, tuple) else selection
    return np.asarray(_safe_indexing(numbers, selection, axis=1), dtype=int)[0]


def rewrite_parameters(part: Any, X: Features, kept: np.ndarray) -> None:
    """Change the parameters of an estimator that is not opaque, to suit only the columns of X that ``kept`` marks."""
    changes: dict[str, object] = {}
    for name, value in _column_parameters(part).items():
        if name in _SELECTIONS:
            positions = selected_positions(value, X)
            changes[name] = (np.cumsum(kept) - 1)[positions[kept[positions]]].tolist()
        elif isinstance(value, Mapping):
            gone = set(X.columns[~kept]) if isinstance(X, pd.DataFrame) else set()
            changes[name] = {column: own for column, own in value.items() if column not in gone}
        else:
            left = [own for own, stays in zip(value, kept, strict=False) if stays]
            changes[name] = tuple(left) if isinstance(value, tuple) else left
    if (count := _COUNTS.get(type(part))) and isinstance(getattr(part, count), int):
        changes[count] = min(getattr(part, count), int(kept.sum()))
    if changes:
        part.set_params(**changes)
