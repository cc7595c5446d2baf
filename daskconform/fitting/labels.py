"""Short, readable names for estimators. scikit-learn's own repr is too slow for many of them."""

import inspect
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.pipeline import Pipeline

from daskconform.data.urls import redact
from daskconform.fitting.boosters import booster_library

_LONGEST_VALUE = 60
_DEFAULTS = WeakKeyDictionary[type, dict[str, Any]]()  # weak, so that a shared worker keeps no user's class


def _defaults(estimator: Any) -> dict[str, Any]:
    kind = type(estimator)
    if kind not in _DEFAULTS:
        if library := booster_library(estimator):  # its signature hides its parameters behind **kwargs
            plain = next(base for base in kind.__mro__ if base.__module__.startswith(library))
            _DEFAULTS[kind] = plain().get_params(deep=False)
        else:
            _DEFAULTS[kind] = {name: own.default for name, own in inspect.signature(kind).parameters.items()}
    return _DEFAULTS[kind]


def _changed(estimator: Any) -> dict[str, Any]:
    """The parameters that differ from their defaults."""
    if not hasattr(estimator, "get_params"):
        return {}
    defaults = _defaults(estimator)
    if booster_library(estimator):
        given = estimator.get_params(deep=False)
    else:
        given = {name: getattr(estimator, name, default) for name, default in defaults.items()}
        if any(default is inspect.Parameter.empty for default in defaults.values()):  # perhaps it takes **kwargs
            given |= {name: v for name, v in estimator.get_params(deep=False).items() if name not in defaults}
    return {name: value for name, value in given.items() if not _is_same(value, defaults.get(name))}


def _is_same(value: object, default: object) -> bool:
    return value is default or (isinstance(value, str | int | float | tuple) and repr(value) == repr(default))


def value_text(value: Any, digits: int = 4) -> str:
    """A parameter's value on one short line, with no credentials."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    if isinstance(value, type | np.ufunc) or inspect.isroutine(value):
        return str(value.__name__)
    if hasattr(value, "fit"):
        return estimator_text(value, digits=digits)
    text = redact(" ".join(repr(value).split()))
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + "..."


def estimator_text(estimator: Any, params: Mapping[str, Any] | None = None, digits: int = 4) -> str:
    """The class and the parameters that differ from its defaults; for a Pipeline, those of its steps."""
    params = params or {}
    if type(estimator) is Pipeline and "steps" not in params:
        texts = []
        for name, step in estimator.steps:
            own = {key.removeprefix(f"{name}__"): value for key, value in params.items() if key.startswith(f"{name}__")}
            step = params.get(name, step)
            if step is not None and not isinstance(step, str):
                texts.append(estimator_text(step, own, digits))
        return " > ".join(texts)
    shown = _changed(estimator) | dict(params)
    if "transformers" in shown and "transformers" not in params:
        shown = dict(params)  # a ColumnTransformer's list would drown the rest
    listed = ", ".join(f"{name}={value_text(value, digits)}" for name, value in shown.items())
    return f"{type(estimator).__name__}({listed})"


def made_unique(labels: Sequence[str]) -> list[str]:
    """Number the repeats: "a", "a #2"."""
    taken, counts, unique = set(labels), Counter[str](), []
    for label in labels:
        counts[label] += 1
        numbered = label
        while counts[label] > 1 and (numbered := f"{label} #{counts[label]}") in taken:
            counts[label] += 1
        taken.add(numbered)
        unique.append(numbered)
    return unique
