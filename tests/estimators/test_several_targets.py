import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import HuberRegressor, Lasso, PoissonRegressor, Ridge, SGDRegressor
from sklearn.metrics import r2_score
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import daskconform as dc

RNG, TARGETS = np.random.default_rng(0), ["v", "u", "w"]
X = pd.DataFrame({"a": RNG.normal(3, 2, 260), "b": RNG.normal(size=260), "site": RNG.integers(2, size=260) * 1.0})
Y = pd.DataFrame(np.exp(X.to_numpy() / 4 + RNG.normal(size=(260, 3)) / 5) * [1, 10, 3], columns=TARGETS)
KNOWN, NEW = X.join(Y)[:240], X.join(Y)[240:]


@pytest.mark.parametrize(
    ("estimator", "settings"),
    [
        (Ridge(), {"by": "site", "bounds": (0, None), "delta": 0.3}),
        (make_pipeline(StandardScaler(), Lasso(0.01)), {}),
        (make_pipeline(StandardScaler(with_mean=False), Ridge(fit_intercept=False)), {}),
        (make_pipeline(SimpleImputer(), Ridge()), {}),
        (DecisionTreeRegressor(max_depth=3, max_features=2), {}),
        (PoissonRegressor(), {}),
        (dc.Streamed(SGDRegressor()), {}),
        (MultiOutputRegressor(make_pipeline(StandardScaler(copy=False), HuberRegressor())), {}),
        (FrozenEstimator(Ridge().fit(X[:20], Y[:20])), {"split": 0.2}),
    ],
    ids=["ridge", "scaled", "uncentred", "imputed", "native", "glm", "streamed", "in place", "frozen"],
)
def test_the_answer_is_the_functions_before_and_after_saving(estimator, settings, tmp_path):
    settings, alphas = {"random_state": 0, **settings}, [0.1, 0.3]
    expected = dc.split_conformal(estimator, KNOWN, TARGETS, NEW, alpha=alphas, **settings)
    model = dc.ConformalRegressor(estimator, **settings).fit(KNOWN, TARGETS)
    found, ends = model.predict_dataset(NEW, alphas), model.predict_interval(NEW, alphas)
    xr.testing.assert_allclose(found, expected, rtol=1e-8)
    assert expected.attrs == found.attrs
    assert_array_equal(ends, np.stack([found.lower, found.upper], axis=1))
    assert_array_equal(model.predict(NEW), found.prediction)
    model.save(tmp_path / "model")
    loaded = dc.load(tmp_path / "model", ["sklearn.tree._tree.Tree"])
    xr.testing.assert_identical(loaded.predict_dataset(NEW, alphas), found)


def test_the_fitted_estimator_is_an_ordinary_one():
    for estimator in (make_pipeline(StandardScaler(), Ridge()), MultiOutputRegressor(Ridge())):
        model = dc.ConformalRegressor(estimator, split=range(120)).fit(X, Y)
        assert_allclose(model.estimator_.predict(X), estimator.fit(X[:120], Y[:120]).predict(X))
    assert model.score(X, Y[sorted(TARGETS)]) == model.score(X.join(Y), TARGETS) == r2_score(Y, model.predict(X))


def test_arrays_and_dask_frames(tmp_path):
    model, lazy = dc.ConformalRegressor(Ridge(), random_state=0), dd.from_pandas(NEW, 2)
    ends = model.fit(X[:240].to_numpy(), Y[:240].to_numpy()).predict_interval(X[240:].to_numpy())
    assert ends.shape == (20, 2, 3)
    model.fit(dd.from_pandas(KNOWN, 2), TARGETS)
    assert_allclose(model.predict_interval(lazy).compute(), ends)
    assert_allclose(model.predict_dataset(lazy, store=tmp_path / "band").upper, ends[:, 1])
    assert model.predict(lazy).compute().shape == (20, 3)
    assert model.predict_interval(NEW[:0]).shape == (0, 2, 3)


def test_what_is_for_one_target_is_refused():
    with pytest.raises(dc.InputError, match='method="split"'):
        dc.ConformalRegressor(Ridge(), "cv+").fit(X, Y.to_numpy())
    with pytest.raises(dc.InputError, match="Signed is for one target"):
        dc.ConformalRegressor(Ridge(), conformity_score=dc.Signed()).fit(X, Y)
    with pytest.raises(dc.InputError, match="predict_quantiles is for one target"):
        dc.ConformalRegressor(Ridge()).fit(X, Y).predict_quantiles(X)
