"""Which estimators the GLM engine solves, and the objective that each stands for."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor, TweedieRegressor

from daskconform.fitting.engines.linear.parameter_checks import (
    HUGE,
    Check,
    among,
    flag,
    integer,
    number,
    optional,
    seed,
)

FREE = math.inf
"""The ``intercept_scaling`` of an intercept that is not penalised."""


@dataclass(frozen=True)
class GlmModel:
    """All of an objective but its penalty. Candidates that have the same one share their passes."""

    power: float | None  # of the Tweedie distribution, whose link is the identity at 0 and else the log; None: logistic
    intercept_scaling: float  # the intercept is penalised as the coefficient of a column of this value; 0 for none
    class_weight: str | tuple[tuple[Hashable, float], ...] | None = None


class GlmProblem(NamedTuple):
    """Minimise the loss plus ``l1 |b|₁ + l2 |b|² / 2``. The loss is a sum for logistic regression, else a mean."""

    model: GlmModel
    l1: float
    l2: float


def is_glm(estimator: object) -> bool:
    """Exact classes only: a subclass may do anything."""
    return type(estimator) in _COVERED


def glm_problem(kind: type, params: Mapping[str, Any], n_classes: int) -> GlmProblem | str:
    """The objective of an estimator with all these parameters, or the reason why it must be refitted.

    ``n_classes`` is 0 where y is a quantity.
    """
    covered = _COVERED[kind]
    for name, value in params.items():
        if name not in covered or not covered[name](value):
            stops_early = name in ("max_iter", "tol") and isinstance(value, Real)
            return f"{name}={value!r} " + ("asks to stop before the optimum" if stops_early else "is not covered")
    if (kind is LogisticRegression) != (n_classes > 0):
        return "y is not of the kind that it predicts"
    return _logistic(params, n_classes) if n_classes else _regression(kind, params)


def _regression(kind: type, params: Mapping[str, Any]) -> GlmProblem | str:
    power = float({PoissonRegressor: 1, GammaRegressor: 2}.get(kind) or params["power"])
    link = params.get("link", "auto")
    if not (link != "log" if power == 0 else link != "identity" and 1 <= power <= 2):
        return f"power={power:g} with link={link!r} may have several optima"
    return GlmProblem(GlmModel(power, FREE if params["fit_intercept"] else 0.0), 0.0, float(params["alpha"]))


def _logistic(params: Mapping[str, Any], n_classes: int) -> GlmProblem | str:
    # scikit-learn 1.7 names the penalty. Later versions read it from l1_ratio and C, unless it is named.
    penalty, solver, ratio = params.get("penalty", "deprecated"), params["solver"], params["l1_ratio"]
    if penalty == "elasticnet" and ratio is None:
        return "an elastic net needs l1_ratio"
    ratio = float({None: 0, "l2": 0, "l1": 1}.get(penalty, ratio or 0))
    strength = 0.0 if penalty is None else 1 / float(params["C"])
    if solver == "liblinear":
        allowed = n_classes <= 2 and strength > 0 and ratio in (0, 1) and not (ratio and params["dual"])
        allowed &= penalty != "elasticnet"
    else:
        allowed = not params["dual"] and (solver == "saga" or not (ratio or penalty == "elasticnet"))
    if not allowed:
        return f"solver={solver!r} does not solve this problem"
    scaling = float(params["intercept_scaling"]) if solver == "liblinear" else FREE
    weights = params["class_weight"]
    weights = tuple(weights.items()) if isinstance(weights, dict) else weights
    model = GlmModel(None, scaling if params["fit_intercept"] else 0.0, weights)
    return GlmProblem(model, strength * ratio, strength * (1 - ratio))


_TINY = math.ulp(0)


def _class_weight(value: object) -> bool:
    return all(map(number(0), value.values())) if isinstance(value, dict) else among(None, "balanced")(value)


# A tolerance above scikit-learn's default, or fewer iterations, is taken as a wish to stop early.
_SHARED: dict[str, Check] = {
    "fit_intercept": flag,
    "max_iter": integer(100),
    "warm_start": flag,
    "verbose": lambda value: flag(value) or integer(0)(value),
}
_REGRESSION = _SHARED | {"alpha": number(0), "tol": number(_TINY, 1e-4), "solver": among("lbfgs", "newton-cholesky")}
# For each class, every parameter that it may have, with the values that are covered.
_COVERED: dict[type, dict[str, Check]] = {
    PoissonRegressor: _REGRESSION,
    GammaRegressor: _REGRESSION,
    TweedieRegressor: _REGRESSION | {"power": number(-HUGE), "link": among("auto", "identity", "log")},
    LogisticRegression: {
        **_SHARED,
        "tol": number(0, 1e-4),
        "penalty": among("deprecated", "l1", "l2", "elasticnet", None),
        "C": number(1 / HUGE, math.inf),
        "l1_ratio": optional(number(0, 1)),
        "dual": flag,
        "intercept_scaling": number(_TINY),
        "class_weight": _class_weight,
        "random_state": seed,
        "solver": among("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"),
        "n_jobs": optional(integer()),
        "multi_class": among("deprecated", "auto"),
    },
}
