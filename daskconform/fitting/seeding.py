"""Fresh, seeded copies of users' estimators."""

import copy
import types
import weakref
from collections.abc import Mapping
from numbers import Integral
from typing import Any, TypeVar

import sklearn.base
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.preprocessing import TargetEncoder

from daskconform.data.seeds import derived_seed
from daskconform.fitting.boosters import booster_library, booster_seed, boosters_in
from daskconform.fitting.introspection import classifies, components

T = TypeVar("T")


def clone(value: T) -> T:
    """An unfitted copy of an estimator, or of a list or dict of them; a deep copy of anything else.

    This is scikit-learn's ``clone(value, safe=False)``, which refuses CatBoost with a list among its parameters.
    """
    if booster_library(value) == "catboost":
        return _clone_catboost(value)
    try:
        return sklearn.base.clone(value, safe=False)
    except RuntimeError:
        inside = boosters_in(list(value.values()) if isinstance(value, dict) else value)
        clonable = {id(model): _clone_catboost(model) for model in inside if booster_library(model) == "catboost"}
        if not clonable:
            raise
    return sklearn.base.clone(copy.deepcopy(value, memo=clonable), safe=False)


def _clone_catboost(model: Any) -> Any:
    fresh = model.__class__(**model.get_params())
    # So that a search or another wrapper can clone it in turn.
    fresh.__sklearn_clone__ = types.MethodType(_clone_catboost, weakref.proxy(fresh))
    return fresh


def seeded_clone(template: T, seed: int, params: Mapping[str, object] | None = None) -> T:
    """An unfitted copy with ``params`` set, in which each unset ``random_state`` is fixed by the seed and its place."""
    estimator: Any = clone(template)
    if params:
        estimator.set_params(**{name: clone(value) for name, value in params.items()})
    for path, part in components(estimator):
        if booster_library(part):
            if booster_seed(part) is None:
                part.set_params(random_state=derived_seed(seed, path))
        elif getattr(part, "random_state", 0) is None:
            part.random_state = derived_seed(seed, path)
        elif _shuffles_without_a_seed(part):
            folds = StratifiedKFold if classifies(estimator) else KFold
            part.cv = folds(part.cv, shuffle=True, random_state=derived_seed(seed, path))
    return estimator


def _shuffles_without_a_seed(part: Any) -> bool:
    """A TargetEncoder given a number of folds draws them at random, and takes a seed only through a splitter."""
    unseeded = isinstance(part, TargetEncoder) and getattr(part, "random_state", "deprecated") == "deprecated"
    return unseeded and isinstance(part.cv, Integral) and int(part.cv) > 1 and bool(getattr(part, "shuffle", True))
