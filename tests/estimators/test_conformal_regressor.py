import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Lasso, LinearRegression, Ridge
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

import daskconform as dc

TREE = DecisionTreeRegressor(max_depth=3, max_features=5, min_samples_leaf=2)
FUNCTIONS = {"split": "split_conformal", "cv+": "cv_plus", "full": "full_conformal"}


def no_compute(*_, **__):
    raise AssertionError("something was computed")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("method", FUNCTIONS)
def test_scikit_learn_checks(method):
    outcomes = check_estimator(dc.ConformalRegressor(Ridge(), method, cv=3), on_fail=None)
    assert len(outcomes) > 40
    assert [outcome for outcome in outcomes if outcome["status"] == "failed"] == []


@pytest.mark.parametrize(
    ("method", "estimator", "score", "more"),
    [
        ("split", Ridge(), None, {}),
        ("split", TREE, dc.Signed(), {"split": 0.7, "max_train_rows": 100}),
        ("split", Ridge(), dc.Normalized(Ridge()), {}),
        ("split", Ridge(), dc.Quantiles(TREE, Lasso()), {}),
        ("cv+", TREE, dc.Normalized(TREE), {"cv": 3}),
        ("cv+", LinearRegression(), None, {"cv": "loo"}),
        ("full", Ridge(), None, {}),
    ],
)
def test_it_gives_the_intervals_of_the_function(diabetes, method, estimator, score, more):
    X, y, X_new = diabetes
    model = dc.ConformalRegressor(estimator, method, conformity_score=score, random_state=3, **more).fit(X, y)
    model = pickle.loads(pickle.dumps(model))
    band = getattr(dc, FUNCTIONS[method])(estimator, X, y, X_new, alpha=[0.1, 0.3], score=score, random_state=3, **more)
    ends = np.stack([band.lower, band.upper], axis=1)
    assert_allclose(model.predict(X_new), band.prediction)
    assert_allclose(model.predict_interval(X_new, [0.1, 0.3]), ends)
    assert_allclose(model.predict_interval(X_new), ends[..., 0])


def test_a_frozen_model_is_calibrated_on_all_rows():
    X, y = np.zeros((19, 1)), np.arange(1.0, 20)
    model = clone(dc.ConformalRegressor(FrozenEstimator(Ridge().fit(X, 0 * y)))).fit(X, y)
    assert model.predict_interval(X[:1], 0.1).tolist() == [[-18, 18]]
    with pytest.warns(dc.DaskconformWarning, match="at least 99"):
        assert model.predict_interval(X[:1], 0.01).tolist() == [[-np.inf, np.inf]]


@pytest.mark.parametrize("estimator", [Ridge(), TREE])
def test_a_pickled_split_model_holds_no_training_rows(estimator):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 10)), rng.normal(size=2000)
    pickled = pickle.dumps(dc.ConformalRegressor(estimator).fit(X, y))
    assert len(pickled) < 8 * 1000 + 8000  # the calibration scores, and a small model
    assert not any(value.tobytes() in pickled for value in [*X[:, 0], *y])


def test_full_conformal_is_not_changed_by_later_edits(diabetes):
    X, y, X_new = (values.copy() for values in diabetes)
    model = dc.ConformalRegressor(Ridge(), "full").fit(X, y)
    before = model.predict_interval(X_new)
    X[:], y[:], model.estimator.alpha = 0, 0, 1e9
    assert_array_equal(model.predict_interval(X_new), before)


@pytest.mark.parametrize("method", ["split", "cv+"])
def test_dask_input_is_predicted_lazily(diabetes, method):
    X, y, _ = diabetes
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    model = dc.ConformalRegressor(TREE, method, cv=3, random_state=0)
    expected = clone(model).fit(frame, "y").predict_interval(frame, [0.1, 0.2])
    model.fit(dd.from_pandas(frame, npartitions=3), "y")
    reordered = dd.from_pandas(frame[frame.columns[::-1]], npartitions=4).repartition(divisions=[0, 7, 7.5, 8, 401])
    array = da.from_array(X, chunks=((2, 0, 400), 4))
    labelled = xr.DataArray(array, dims=["row", "column"], coords={"column": frame.columns[:-1]})
    for lazy in (reordered, array, labelled):
        with dask.config.set(scheduler=no_compute):
            ends, predictions = model.predict_interval(lazy, [0.1, 0.2]), model.predict(lazy)
        assert_allclose(ends.compute(), expected)
        assert_allclose(predictions.compute(), model.predict(frame))
    assert model.predict_interval(frame[:0]).shape == (0, 2)
    assert model.score(reordered, "y") == model.score(frame, y)
    with pytest.raises(dc.InputError, match="lacks column 'x3'"):
        model.predict(reordered.drop(columns="x3"))


@pytest.mark.parametrize("method", FUNCTIONS)
def test_a_model_fitted_on_a_cluster_outlives_it(diabetes, client, method):
    X, y, X_new = diabetes
    model = dc.ConformalRegressor(Ridge(), method, random_state=0).fit(da.from_array(X, chunks=100), y)
    on_cluster = model.predict_interval(da.from_array(X_new, chunks=2)).compute()
    with dask.config.set(scheduler="sync"):
        assert_allclose(pickle.loads(pickle.dumps(model)).predict_interval(X_new), on_cluster)
        assert_allclose(clone(model).fit(X, y).predict_interval(X_new), on_cluster)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "jackknife"}, "method must be one of"),
        ({"method": "cv+", "conformity_score": dc.Signed()}, "score must be"),
        ({"method": "full", "max_train_rows": 5}, "max_train_rows"),
        ({"split": 2}, "split must be"),
    ],
)
def test_bad_parameter_is_named(diabetes, settings, message):
    with pytest.raises(dc.InputError, match=message):
        dc.ConformalRegressor(Ridge(), **settings).fit(*diabetes[:2])
