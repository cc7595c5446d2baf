"""A TransformedTargetRegressor on the engines that need not gather its rows, against its own fits."""

import pickle

import dask.array as da
import numpy as np
import pytest
from lightgbm import LGBMRegressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import GammaRegressor, Ridge, SGDRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

import daskconform as dc
from daskconform.analysis.call import Call
from daskconform.data.splits import Unsplit
from daskconform.fitting.candidates import Candidates
from daskconform.fitting.engines.boosting.engine import BoostingEngine
from daskconform.fitting.fit import plan_fits
from daskconform.runtime.run import Step
from tests.helpers import ANALYSES, assert_same_numbers, frame, regression

pytestmark = [pytest.mark.strict, pytest.mark.usefixtures("synchronous")]

X, LOG_Y = regression()
y, X_NEW = np.exp(LOG_Y / 3), regression(9, seed=1)[0]
REGRESSORS = {"linear": Ridge(), "streamed": dc.Streamed(SGDRegressor(), epochs=1)}


def on_log(regressor):
    return TransformedTargetRegressor(regressor, func=np.log, inverse_func=np.exp)


@pytest.mark.parametrize("analysis", ["split", "normalized", "in_sample", "cv_plus"])
@pytest.mark.parametrize("engine", REGRESSORS)
def test_bands_are_those_of_refits(engine, analysis, store):
    estimator, lazy = on_log(REGRESSORS[engine]), [da.from_array(own, chunks=(50, 4)) for own in (X, X_NEW)]
    fast = ANALYSES[analysis](estimator, lazy[0], y, lazy[1], random_state=0, store=store)
    assert fast.engine.startswith(engine)
    assert_same_numbers(fast, ANALYSES[analysis](estimator, X, y, X_NEW, random_state=0, engine="refit"))


def test_among_other_candidates():
    on_root = TransformedTargetRegressor(Ridge(), func=np.sqrt, inverse_func=np.square)
    others = [Ridge(), on_log(DecisionTreeRegressor()), on_root]
    candidates = others + dc.grid(on_log(Ridge()), regressor__alpha=[1, 100])
    fast, slow = (dc.split_conformal(candidates, X, y, X_NEW, random_state=0, engine=e) for e in ("auto", "refit"))
    assert fast.engine == "linear+refit"
    assert_same_numbers(fast, slow)


@pytest.mark.parametrize("engine", REGRESSORS)
def test_a_pickled_estimator_predicts_as_refits_do(engine):
    options = {"estimator": on_log(REGRESSORS[engine]), "method": "cv+", "cv": 3, "random_state": 0}
    fast, slow = (dc.ConformalRegressor(**options, engine=own).fit(X, y) for own in ("auto", "refit"))
    np.testing.assert_allclose(pickle.loads(pickle.dumps(fast)).predict_interval(X_NEW), slow.predict_interval(X_NEW))


def test_a_y_outside_the_functions_domain_is_left_to_refits():
    band = dc.split_conformal(on_log(Ridge()), X, np.append(y[:-1], 0), X_NEW, split=range(60))
    assert (band.engine, band.attrs["scale"]) == ("refit", "original")


@pytest.mark.parametrize("engine", REGRESSORS)
def test_a_fit_is_an_ordinary_estimator(engine):
    rows, call = frame(X), Call("test", {"options": {"random_state": 0}})
    table, candidates = call.table(rows, y), Candidates.of(on_log(Ridge(100)), on_log(REGRESSORS[engine]))
    plan = plan_fits(call.spec(candidates, Unsplit(len(y))), table, call.resources, held_out=False, keep_models=True)
    found = Step("", lambda run: (plan.results(run).estimator(1), plan.results(run).detach()))
    fitted, reader = call.perform(*plan.steps, found)
    assert type(fitted) is TransformedTargetRegressor
    assert list(fitted.feature_names_in_) == list(rows)
    np.testing.assert_allclose(fitted.predict(rows), reader.predict(table.whole, slice(0, len(y)), range(1))[0, 1])


@pytest.mark.parametrize("weights", [None, np.exp(X[:, 0])])
def test_around_a_pipeline_with_gaps(weights):
    rows, estimator = np.where(X > 1.5, np.nan, X), on_log(make_pipeline(SimpleImputer(), Ridge()))
    options = {"random_state": 0, "sample_weight": weights}
    fast, slow = (dc.split_conformal(estimator, rows, y, X_NEW, engine=own, **options) for own in ("auto", "refit"))
    assert fast.engine == "linear"
    assert_same_numbers(fast, slow)


def test_around_a_generalised_linear_model():
    estimator = on_log(GammaRegressor(solver="newton-cholesky", tol=1e-12))
    fast, slow = (dc.cv_plus(estimator, X, y + 1, X_NEW, cv=3, random_state=0, engine=e) for e in ("auto", "refit"))
    assert fast.engine == "glm"
    assert_same_numbers(fast, slow)
    with pytest.raises(dc.FitError, match="range of the loss"):  # y is positive, but its logarithm is not
        dc.split_conformal(estimator, X, y / y.max(), X_NEW)


@pytest.mark.parametrize(
    "booster",
    [XGBRegressor(n_estimators=3, subsample=0.8), LGBMRegressor(n_estimators=3, min_child_samples=5, verbose=-1)],
    ids=["xgboost", "lightgbm"],
)
def test_around_a_booster_whose_rows_exceed_memory(booster, monkeypatch):
    slow = dc.split_conformal(on_log(booster), X, y, X_NEW, random_state=0)
    monkeypatch.setattr(BoostingEngine, "can_gather", lambda _: False)
    fast = dc.split_conformal(on_log(booster), da.from_array(X, chunks=(50, 4)), y, X_NEW, random_state=0)
    assert (slow.engine, fast.engine) == ("refit", "boosting")
    for end in ("lower", "upper"):
        np.testing.assert_allclose(fast[end], slow[end], rtol=1e-5)  # XGBoost predicts in single precision


@pytest.mark.parametrize("gathers", [(True, False), (False, True)], ids=["to smaller workers", "to larger workers"])
def test_resuming_where_the_booster_takes_another_engine(gathers, monkeypatch, tmp_path):
    def band(can_gather, **options):
        monkeypatch.setattr(BoostingEngine, "can_gather", lambda _: can_gather)
        model, score = on_log(XGBRegressor(n_estimators=3)), dc.Normalized(DecisionTreeRegressor(max_depth=2))
        return dc.split_conformal(model, X, y, X_NEW, score=score, random_state=0, **options)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("daskconform.runtime.plan.write_result", interrupt)
        band(gathers[0], store=tmp_path / "run.zarr")
    resumed, whole = band(gathers[1], store=tmp_path / "run.zarr"), band(gathers[1])
    for name in ("prediction", "lower", "upper"):
        np.testing.assert_allclose(resumed[name], whole[name], rtol=1e-4)
