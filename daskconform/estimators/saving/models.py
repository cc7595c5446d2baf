"""Estimators in skops's format, which is read without unpickling."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import feature_selection
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_selector
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import check_array

from daskconform import learners
from daskconform.errors import InputError, UntrustedTypesError
from daskconform.learners.streamed import Streamed
from daskconform.store.location import Location


def _name(kind: str | Callable[..., Any]) -> str:
    return kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"


_OWN_ESTIMATORS = {_name(Streamed), *(_name(getattr(learners, name)) for name in learners.__all__)}
# A file can call what is trusted, with arguments and a state of its choosing. These parts of ordinary Pipelines are
# plain Python that calls nothing it is given. numpy.dtype is not among them, since its state is taken unchecked.
_SCORE_FUNCTIONS = [getattr(feature_selection, name) for name in ("chi2", "f_classif", "f_regression", "r_regression")]
_HARMLESS = set(map(_name, [make_column_selector, KFold, StratifiedKFold, check_array, *_SCORE_FUNCTIONS]))


def dump_models(models: dict[str, Any]) -> bytes:
    """They are read back at once, so that a model which would not load is refused while it can still be mended."""
    import skops.io  # which takes a second, as it imports all of scikit-learn

    try:
        content = skops.io.dumps(_storable_models(models))
        types = skops.io.get_untrusted_types(data=content)
        skops.io.loads(content, trusted=types)
    except Exception as error:  # a model's own code runs here
        raise InputError(
            f"The model cannot be saved in skops's format: {type(error).__name__}: {error}. Functions and classes "
            "in it must be importable by name, as lambdas are not."
        ) from error
    if internal := [name for name in types if name.startswith("daskconform.") and name not in _OWN_ESTIMATORS]:
        raise InputError(f"The model cannot be saved: it holds {internal[0]}, which may change between releases.")
    return content


def load_models(content: bytes, trusted: Iterable[str | type], location: Location) -> dict[str, Any]:
    """Nothing is imported or built unless every type is trusted: by skops, by this module, or by name."""
    import skops.io

    types = skops.io.get_untrusted_types(data=content)
    if untrusted := sorted(set(types) - _OWN_ESTIMATORS - _HARMLESS - set(map(_name, trusted))):
        raise UntrustedTypesError(
            f"The model in {location} holds types that are not trusted by default. If you trust these and the "
            f"model's source, pass trusted={untrusted}.",
            untrusted,
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InconsistentVersionWarning)  # `load` names the versions, once
        models = skops.io.loads(content, trusted=types)
    for estimator, attribute, empty in models.pop("dtypes", []):  # format 1 has none
        if not isinstance(estimator, BaseEstimator):
            raise TypeError("only an estimator is given a dtype")
        vars(estimator)[attribute] = empty.dtype
    return models


def _storable_models(models: dict[str, Any]) -> dict[str, Any]:
    """A copy. Its estimators' dtypes, as of a SimpleImputer, are moved to "dtypes", each as an empty array."""
    copies: dict[int, BaseEstimator] = {}
    stored, dtypes = _storable(models, copies), []
    for estimator in copies.values():
        for attribute in [name for name, value in vars(estimator).items() if isinstance(value, np.dtype)]:
            dtypes.append((estimator, attribute, np.empty(0, vars(estimator).pop(attribute))))
    return stored | {"dtypes": dtypes}


def _storable(value: Any, copies: dict[int, BaseEstimator]) -> Any:
    """A copy without pandas Indexes, which skops cannot hold, or the ``partial`` within histogram boosting."""
    if isinstance(value, pd.Index):
        return value.tolist()
    if type(value) in (list, tuple):
        return type(value)(_storable(item, copies) for item in value)
    if type(value) is dict:
        return {key: _storable(item, copies) for key, item in value.items()}
    if not (isinstance(value, BaseEstimator) and type(value).__module__.startswith(("sklearn.", "daskconform."))):
        return value
    if id(value) not in copies:
        copy = copies[id(value)] = object.__new__(type(value))
        vars(copy).update(_storable(vars(value), copies))
        function = copy.func if type(copy) is FunctionTransformer else None
        if type(function) is partial and function.func is check_array and not function.args:
            copy.func, copy.kw_args = check_array, function.keywords | (copy.kw_args or {})
    return copies[id(value)]
