"""The short model names."""

import math
from collections.abc import Mapping
from typing import NamedTuple


class ShortName(NamedTuple):
    """The classes behind a short name, and whether the units of the features would sway them."""

    regressor: str | None
    classifier: str | None
    standardise: bool
    defaults: tuple[tuple[str, float], ...] = ()


SHORT_NAMES = {
    "linear": ShortName("sklearn.linear_model.LinearRegression", None, True),
    "ridge": ShortName("sklearn.linear_model.Ridge", None, True),
    "lasso": ShortName("sklearn.linear_model.Lasso", None, True),
    "elastic-net": ShortName("sklearn.linear_model.ElasticNet", None, True),
    "stepwise": ShortName("daskconform.learners.ForwardStepwise", None, False),
    "additive": ShortName("daskconform.learners.SparseAdditive", None, False),
    "logistic": ShortName(None, "sklearn.linear_model.LogisticRegression", True, (("max_iter", 1000),)),
    "poisson": ShortName("sklearn.linear_model.PoissonRegressor", None, True, (("alpha", 1e-4), ("max_iter", 1000))),
    "tree": ShortName("sklearn.tree.DecisionTreeRegressor", "sklearn.tree.DecisionTreeClassifier", False),
    "forest": ShortName("sklearn.ensemble.RandomForestRegressor", "sklearn.ensemble.RandomForestClassifier", False),
    "boosting": ShortName(
        "sklearn.ensemble.HistGradientBoostingRegressor", "sklearn.ensemble.HistGradientBoostingClassifier", False
    ),
    "xgboost": ShortName("xgboost.XGBRegressor", "xgboost.XGBClassifier", False),
    "lightgbm": ShortName("lightgbm.LGBMRegressor", "lightgbm.LGBMClassifier", False, (("verbose", -1),)),
    "knn": ShortName("sklearn.neighbors.KNeighborsRegressor", "sklearn.neighbors.KNeighborsClassifier", True),
    "svr": ShortName("sklearn.svm.SVR", None, True),
}


QUANTILE_PARAMETERS = {
    "HistGradientBoostingRegressor": ("loss", "quantile", "quantile"),
    "XGBRegressor": ("objective", "reg:quantileerror", "quantile_alpha"),
    "LGBMRegressor": ("objective", "quantile", "alpha"),
}
"""By class: the parameter that names the loss, its value for the pinball loss, and the parameter of the quantile."""


def scaled_defaults(
    name: str, given: Mapping[str, object], spread: float, rows: int, features: int
) -> dict[str, float]:
    """Return the parameters of the short name `name` whose scikit-learn defaults suit only a target of size 1.

    `spread` is the target's standard deviation. Parameters that the user has `given` are left alone.
    """
    # A quarter of the universal threshold, which is the largest correlation expected of useless features.
    share = math.sqrt(2 * math.log(features + 1) / rows) / 4
    # Rounded, so that the values read well.
    spread, share = float(f"{spread:.1g}") or 1.0, float(f"{share:.1g}")
    defaults = {
        "lasso": {"alpha": share * spread},
        "additive": {"alpha": 2 * share * spread},
        "svr": {"C": spread, "epsilon": spread / 10, "tol": spread / 1000},
        "boosting": {"tol": 0.0} if spread < 0.1 else {},  # Its own 1e-7 would stop it early at once.
    }.get(name, {})
    if name == "elastic-net" and "alpha" not in given:
        # Its L1 penalty is in the target's units, and its L2 penalty has none.
        ratio = given.get("l1_ratio", spread / (spread + 1))
        ratio = ratio if isinstance(ratio, int | float) else 0.5
        defaults = {"alpha": share / (ratio / spread + 1 - ratio), "l1_ratio": ratio}
    return {key: float(f"{value:.12g}") for key, value in defaults.items() if key not in given}
