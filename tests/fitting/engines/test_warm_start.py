"""Histogram boosting that starts from the full fit's trees, against fits from nothing. Equality is to the last bit."""

import dask
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import daskconform as dc
from daskconform._compat.fitted_models import start_histogram_boosting
from daskconform.fitting.engines.refit import warm_start

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.standard_normal((400, 4)), columns=[*"abcd"])
X["kind"], X["useless kind"] = (pd.Categorical(rng.choice([*"uvw"], 400)) for _ in range(2))
Y = 3 * X.d + 2 * (X.kind == "u") + rng.standard_normal(400)
X.loc[::7, ["b", "d"]] = np.nan
SMALL = {"max_iter": 12, "max_leaf_nodes": 4, "learning_rate": 0.3, "random_state": 0}
CASES = {
    "plain": (HistGradientBoostingRegressor(**SMALL), Y),
    "stopping": (HistGradientBoostingRegressor(**SMALL, early_stopping=True, n_iter_no_change=2, tol=0.1), Y),
    "quantile": (HistGradientBoostingRegressor(**SMALL, loss="quantile", quantile=0.7), Y),
    "classes": (HistGradientBoostingClassifier(**SMALL), np.digitize(Y, [-1, 1])),
}


@pytest.mark.parametrize("case", CASES)
def test_the_trees_are_those_of_a_fit_from_nothing(case):
    model, y = CASES[case]
    full, shared = clone(model).fit(X, y), []
    for name in X:
        warm, rest = clone(model), X.drop(columns=name)
        shared.append(start_histogram_boosting(warm, full, X.columns != name))
        warm.set_params(warm_start=True).fit(rest, y)
        cold, method = clone(model).fit(rest, y), "predict_proba" if case == "classes" else "predict"
        np.testing.assert_array_equal(getattr(warm, method)(rest), getattr(cold, method)(rest))
        np.testing.assert_array_equal(warm.validation_score_, cold.validation_score_)
    assert shared[3] == 0
    assert max(shared) > 0 or case == "quantile"  # whose gains tie


@pytest.mark.parametrize(("settings", "starts_warm"), [({}, True), ({"max_features": 0.5}, False)])
def test_loco_is_that_of_refits(monkeypatch, settings, starts_warm):
    shared = []
    monkeypatch.setattr(
        warm_start, "start_histogram_boosting", lambda *own: shared.append(start_histogram_boosting(*own)) or shared[-1]
    )
    model = HistGradientBoostingRegressor(**SMALL, **settings)
    with dask.config.set(scheduler="synchronous"):
        found, literal = (
            dc.loco(model, X, Y, cv=2, sample_weight=1 + np.arange(400) % 3, random_state=0, engine=engine)
            for engine in ("auto", "refit")
        )
    np.testing.assert_array_equal(found.estimate, literal.estimate)
    assert any(shared) == starts_warm
