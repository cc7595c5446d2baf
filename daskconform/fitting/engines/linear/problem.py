"""Which estimators the linear engine computes exactly, and what it needs to know of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from inspect import signature
from itertools import starmap
from typing import Any

import numpy as np
import sklearn
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, Ridge
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from daskconform.fitting.engines.linear.parameter_checks import Check, among, flag, integer, number, optional, seed
from daskconform.fitting.transformers import is_well_formed
from daskconform.learners.stepwise import ForwardStepwise
from daskconform.stats.rounding import tolerance


@dataclass(frozen=True, slots=True)
class LinearProblem:
    """A fit on n rows that minimises ``|y - X b|² / 2 + n l1 |b|₁ + (n l2 + ridge) |b|² / 2``.

    With sample weights, the squared errors are weighted and n is the weights' total, as in scikit-learn.
    """

    l1: float = 0.0
    l2: float = 0.0
    ridge: float = 0.0
    cutoff: float = 0.0  # least squares ignores singular values up to this share of the largest
    n_steps: int | None = None  # forward stepwise selection of this many columns
    fit_intercept: bool = True
    with_mean: bool = False  # what a leading StandardScaler does
    with_std: bool = False

    def cutoff_for(self, rows: int, columns: int) -> float:
        """``cutoff`` for a fit of this shape. Before version 1.9, scikit-learn sets it by the shape alone."""
        by_shape = self.cutoff > 0 and not _HONOURS_TOL
        return max(self.cutoff, max(rows, columns) * float(np.finfo(float).eps)) if by_shape else self.cutoff

    @property
    def sparse(self) -> bool:
        """Whether the fit selects variables."""
        return self.l1 > 0 or self.n_steps is not None

    @property
    def smoother(self) -> bool:
        """Whether predictions are linear in y."""
        return not self.sparse


_LEAST_CUTOFF = tolerance()
_HONOURS_TOL = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 9)  # of LinearRegression on dense rows


_SHARED: dict[str, Check] = {"fit_intercept": flag, "copy_X": flag, "positive": lambda value: flag(value) and not value}
_PENALISED: dict[str, Check] = {**_SHARED, "alpha": number(0), "random_state": seed}
_LASSO: dict[str, Check] = {
    **_PENALISED,
    "precompute": flag,
    "max_iter": integer(1000),
    "tol": number(0, 1e-4),
    "warm_start": flag,
    "selection": among("cyclic", "random"),
}
# For each class, every parameter that it may have, with the values that are covered.
_COVERED: dict[type, dict[str, Check]] = {
    LinearRegression: {**_SHARED, "tol": number(0, 1e-6), "n_jobs": optional(integer())},
    Ridge: {
        **_PENALISED,
        "solver": among("auto", "cholesky", "svd"),
        "max_iter": optional(integer(1)),  # the direct solvers ignore this and tol
        "tol": number(0),
    },
    Lasso: _LASSO,
    ElasticNet: {**_LASSO, "l1_ratio": number(0, 1)},
    ForwardStepwise: {"n_steps": integer(0)},
    StandardScaler: {"copy": flag, "with_mean": flag, "with_std": flag},
    Pipeline: {
        "memory": lambda value: value is None or isinstance(value, str),
        "verbose": flag,
        "transform_input": lambda value: value is None or (isinstance(value, tuple) and value == ("X_val",)),
    },
}
_MODELS = _COVERED.keys() - {StandardScaler, Pipeline}


def linear_problems(estimator: Any, settings: Iterable[Mapping[str, Any]] = ({},)) -> list[LinearProblem | None]:
    """Describe the estimator under each mapping of `set_params` overrides; None where it must be refitted."""
    if not (steps := _steps(estimator)):
        return [None for _ in settings]
    checks = {prefix + name: check for prefix, step in steps for name, check in _COVERED[type(step)].items()}
    kinds: list[type] = [type(step) for _, step in steps]
    base = {
        prefix + name: getattr(step, name)
        for (prefix, step), kind in zip(steps, kinds, strict=True)
        for name in _parameters(kind)
    }
    base.pop("steps", None)

    def covered(name: str, value: object) -> bool:
        return name in checks and checks[name](value)

    uncovered = {name for name, value in base.items() if not covered(name, value)}

    def describe(setting: Mapping[str, Any]) -> LinearProblem | None:
        if not (uncovered <= setting.keys() and all(starmap(covered, setting.items()))):
            return None
        return _problem({**base, **setting}, *steps[-1], scaler=steps[1][0] if len(steps) == 3 else None)

    return [describe(setting) for setting in settings]


def why_not_linear(model: Any, setting: Mapping[str, Any]) -> str:
    """Why `linear_problems` gives None for a bare model, as a phrase; empty if the model is of another kind."""
    if type(model) not in _MODELS:
        return ""
    checks, values = _COVERED[type(model)], {**model.get_params(deep=False), **setting}
    name = next((name for name, value in values.items() if name not in checks or not checks[name](value)), "alpha")
    return f"{name}={values.get(name)!r} does not ask for the exact solution that it computes"


@cache
def _parameters(kind: type) -> tuple[str, ...]:
    """The names that ``get_params`` would find, which takes as long as a small fit."""
    return tuple(signature(kind).parameters)


def _steps(estimator: Any) -> list[tuple[str, Any]]:
    """The Pipeline, scaler and model, as far as present, each with the prefix of its parameters; none if uncovered."""
    if type(estimator) is not Pipeline:
        return [("", estimator)] if type(estimator) in _MODELS else []
    if not is_well_formed(estimator):
        return []
    *first, last = (type(step) for _, step in estimator.steps)
    covered = last in _MODELS and first in ([], [StandardScaler])
    return [("", estimator), *((f"{name}__", step) for name, step in estimator.steps)] if covered else []


def _problem(values: dict[str, Any], prefix: str, model: object, scaler: str | None) -> LinearProblem | None:
    """``prefix`` and ``scaler`` begin the names in ``values`` of the model's parameters and the scaler's."""
    with_mean = scaler is not None and bool(values[scaler + "with_mean"])
    with_std = scaler is not None and bool(values[scaler + "with_std"])
    fit_intercept = bool(values.get(prefix + "fit_intercept", True))
    problem = partial(LinearProblem, fit_intercept=fit_intercept, with_mean=with_mean, with_std=with_std)
    if type(model) is LinearRegression:
        return problem(cutoff=max(float(values[prefix + "tol"]), _LEAST_CUTOFF) if _HONOURS_TOL else _LEAST_CUTOFF)
    if type(model) is Ridge:
        return problem(ridge=float(values[prefix + "alpha"]))
    if type(model) is ForwardStepwise:
        return problem(n_steps=int(values[prefix + "n_steps"]))
    alpha, ratio = float(values[prefix + "alpha"]), float(values.get(prefix + "l1_ratio", 1.0))
    # Without a penalty, coordinate descent ends at whichever least-squares fit it meets first.
    return problem(l1=alpha * ratio, l2=alpha * (1 - ratio)) if alpha else None
