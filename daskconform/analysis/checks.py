"""Checks of single arguments. Each failure names its argument."""

import contextlib
import inspect
import itertools
import os
import warnings
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

import dask
import numpy as np
from sklearn.frozen import FrozenEstimator

import daskconform
from daskconform.data.target import Target
from daskconform.errors import DaskconformWarning, InputError
from daskconform.fitting.introspection import classifies, final_step, offers
from daskconform.stats.rounding import tolerance

MAX_ALPHAS = 1000


def is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def whole_number(name: str, value: Any, least: int, most: float = np.inf) -> int:
    if not is_whole(value) or not least <= value <= most:
        bounds = f"of at least {least:,}" if most == np.inf else f"from {least:,} to {most:,}"
        raise InputError(f"{name} must be a whole number {bounds}, not {value!r}.")
    return int(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def one_of(name: str, value: Any, options: Collection[Any]) -> Any:
    if not (value is None or isinstance(value, str)) or value not in options:
        raise InputError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")
    return value


def function_or_none(name: str, value: Any) -> Any:
    if value is not None and not callable(value):
        raise InputError(f"{name} must be a function, not {value!r}.")
    return value


def fit_params(value: object) -> dict[str, Any]:
    """The ``fit_params`` option as a dict, which is empty for None."""
    if value is not None and not (isinstance(value, Mapping) and all(isinstance(name, str) for name in value)):
        raise InputError(f"fit_params must be a dict of keyword arguments for fit, not {type(value).__name__}.")
    given = dict(value or {})
    if any(name.rpartition("__")[2] == "sample_weight" for name in given):
        raise InputError(
            "Pass sample_weight as an argument of its own, not in fit_params, so that it follows its rows."
        )
    return given


def none_for_each_row(params: Mapping[str, Any], rows: int) -> None:
    """Refuse ``fit_params`` that have a value for each of the table's ``rows``."""
    for name, value in params.items():
        shape = (len(value),) if isinstance(value, list | tuple | range) else getattr(value, "shape", ())
        if (dask.is_dask_collection(value) and hasattr(value, "ndim")) or shape[:1] == (rows,):
            raise InputError(
                f"fit_params[{name!r}] has a value for each row, but each fit sees only some of the rows. Give weights "
                "as sample_weight=, and anything else as a column of X that the estimator reads."
            )


def error_rate(alpha: object) -> float:
    if not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise InputError(f"alpha is the error rate, one number between 0 and 1 such as 0.1, not {alpha!r}.")
    return float(str(alpha)) if isinstance(alpha, np.float32) else float(alpha)


def error_rates(alpha: Any) -> np.ndarray:
    """The ``alpha`` argument as an array: of shape () for one error rate, and (alphas,) for a sequence."""
    if isinstance(alpha, str) or not np.iterable(alpha):
        return np.array(error_rate(alpha[()] if isinstance(alpha, np.ndarray) else alpha))
    rates = list(itertools.islice(alpha, MAX_ALPHAS + 1))
    if not 0 < len(rates) <= MAX_ALPHAS or len(set(map(error_rate, rates))) < len(rates):
        raise InputError(f"alpha must list from 1 to {MAX_ALPHAS:,} different error rates.")
    return np.array([error_rate(rate) for rate in rates])


def estimator(name: str, value: Any, *, frozen: bool = False) -> Any:
    if isinstance(value, type):
        raise InputError(f"{name} must be an instance: pass {value.__name__}(), not {value.__name__}.")
    if not (hasattr(value, "fit") and offers(value, "predict")):
        raise InputError(f"{name} must have fit and predict methods, which {type(value).__name__} does not.")
    if not frozen and isinstance(final_step(value), FrozenEstimator):
        raise InputError(f"{name} is a FrozenEstimator, but this method must refit it. Pass the estimator itself.")
    return value


def regressor(name: str, value: Any, *, frozen: bool = False) -> Any:
    if classifies(estimator(name, value, frozen=frozen)):
        raise InputError(
            f"{name} is a classifier, but this method needs a regressor. "
            "Classifiers go to dc.conformal_sets, dc.loco and dc.cvc."
        )
    return value


def warn_if_coarse(precision: type, target: Target) -> None:
    """Warn if y is so far from 0 that rounding in this floating-point type hides real differences between models."""
    deviation = np.sqrt(target.squares / max(target.rows, 1))
    if tolerance() * target.size < deviation < 10 * tolerance(precision) * target.size:
        warn(
            f"A model predicts in {np.dtype(precision)}, and y is so far from 0 that differences under "
            f"{tolerance(precision) * target.size:.2g} count as rounding. Subtract a typical value from y."
        )


def warn(message: str) -> None:
    """Issue a `DaskconformWarning`, which points at the line of the user's call."""
    package, frame, level = os.path.dirname(daskconform.__file__) + os.sep, inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith((package, contextlib.__file__)):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DaskconformWarning, stacklevel=level)
