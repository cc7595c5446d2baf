"""The short model names."""

from typing import Any, NamedTuple


class ShortName(NamedTuple):
    """The classes behind a short name, and whether the units of the features would sway them."""

    regressor: str | None
    classifier: str | None
    standardise: bool
    defaults: tuple[tuple[str, Any], ...] = ()


SHORT_NAMES = {
    "linear": ShortName("sklearn.linear_model.LinearRegression", None, True),
    "ridge": ShortName("sklearn.linear_model.Ridge", None, True),
    "lasso": ShortName("sklearn.linear_model.Lasso", None, True),
    "elastic-net": ShortName("sklearn.linear_model.ElasticNet", None, True),
    "stepwise": ShortName("daskconform.learners.ForwardStepwise", None, False),
    "additive": ShortName("daskconform.learners.SparseAdditive", None, False),
    "logistic": ShortName(None, "sklearn.linear_model.LogisticRegression", True, (("max_iter", 1000),)),
    "tree": ShortName("sklearn.tree.DecisionTreeRegressor", "sklearn.tree.DecisionTreeClassifier", False),
    "forest": ShortName("sklearn.ensemble.RandomForestRegressor", "sklearn.ensemble.RandomForestClassifier", False),
    "boosting": ShortName(
        "sklearn.ensemble.HistGradientBoostingRegressor", "sklearn.ensemble.HistGradientBoostingClassifier", False
    ),
    "knn": ShortName("sklearn.neighbors.KNeighborsRegressor", "sklearn.neighbors.KNeighborsClassifier", True),
    "svr": ShortName("sklearn.svm.SVR", None, True),
}
