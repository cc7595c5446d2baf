"""Fresh, seeded copies of users' estimators."""

import functools
from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any

from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder

from daskconform.data.seeds import derived_seed
from daskconform.learners.streamed import Streamed

_seed_for = functools.lru_cache(maxsize=1024)(derived_seed)


def seeded_clone(template: Any, seed: int, params: Mapping[str, Any] | None = None) -> Any:
    """An unfitted copy in which each ``random_state=None`` is fixed by the seed and its place."""
    estimator = clone(template, safe=False)
    if params:
        estimator.set_params(**{name: clone(value, safe=False) for name, value in params.items()})
    for path, part in components(estimator):
        if getattr(part, "random_state", 0) is None:
            part.random_state = _seed_for(seed, path)
        elif _shuffles_without_a_seed(part):
            folds = StratifiedKFold if classifies(estimator) else KFold
            part.cv = folds(part.cv, shuffle=True, random_state=_seed_for(seed, path))
    return estimator


def _shuffles_without_a_seed(part: Any) -> bool:
    """A TargetEncoder given a number of folds draws them at random, and takes a seed only through a splitter."""
    unseeded = isinstance(part, TargetEncoder) and getattr(part, "random_state", "deprecated") == "deprecated"
    return unseeded and isinstance(part.cv, Integral) and int(part.cv) > 1 and bool(getattr(part, "shuffle", True))


def components(estimator: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """An unfitted estimator and every estimator, splitter or kernel inside it, each with its place."""
    if isinstance(estimator, FrozenEstimator | type):
        return
    if isinstance(estimator, list | tuple):
        for position, item in enumerate(estimator):
            if not isinstance(item, str | int | float):
                yield from components(item, f"{path}/{position}")
    elif any(hasattr(estimator, method) for method in ("fit", "get_params", "get_n_splits")):
        yield path, estimator
        for name, value in getattr(estimator, "__dict__", {}).items():
            fitted_state = name.endswith("_") or (name.startswith("_") and hasattr(estimator, "get_params"))
            if not (value is None or isinstance(value, str | int | float) or fitted_state):
                yield from components(value, f"{path}/{name}")


def final_step(estimator: Any) -> Any:
    while isinstance(estimator, Pipeline | Streamed):
        estimator = estimator.steps[-1][1] if isinstance(estimator, Pipeline) else estimator.estimator
    return estimator


def classifies(estimator: Any) -> bool:
    try:
        return bool(is_classifier(estimator))
    except AttributeError:  # it has fit and predict, but none of scikit-learn's tags
        return hasattr(final_step(estimator), "predict_proba")
