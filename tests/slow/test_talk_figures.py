"""The figures of Lei's and Tibshirani's talks, as seeded simulations.

A simulated share must lie within three of its standard errors of the expected one.
"""

import numpy as np
import pytest
import xarray as xr
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import ElasticNet, Lasso
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer, scale

import daskconform as dc

pytestmark = pytest.mark.filterwarnings("ignore:A few rows carry")


def near(share, runs):
    return pytest.approx(share, abs=3 * np.sqrt(share * (1 - share) / runs))


@pytest.mark.parametrize(("n", "cv", "expected"), [(40, 0.5, 0.648), (2000, 0.5, 0.648), (200, 5, 0.78)])
def test_cross_validation_often_misses_the_true_model_and_the_simplest_seldom_does(n, cv, expected):
    candidates = {"zero": DummyRegressor(strategy="constant", constant=0), "mean": DummyRegressor()}
    rng, runs = np.random.default_rng(0), 1000
    results = [
        dc.cvc(
            candidates,
            np.zeros((n, 1)),
            rng.normal(size=n),
            cv=cv,
            complexity=lambda model: model.strategy == "mean",
            random_state=run,
        )
        for run in range(runs)
    ]
    best, simplest = (np.mean([own[role] == "zero" for own in results]) for role in ("best", "simplest"))
    print(f"best {best:.3f}, simplest {simplest:.3f}")
    assert best == near(expected, runs)
    assert simplest >= 0.95


def test_each_of_twenty_equally_good_models_is_in_the_set_95_percent_of_the_time():
    rng, runs = np.random.default_rng(1), 1000
    members = []
    for run in range(runs):
        y, predictions = rng.normal(size=(400, 1)), 0.5 * rng.normal(size=(400, 20))
        members.append(dc.cvc_from_losses((y - predictions) ** 2, random_state=run).in_set.values)
    print(f"the first {np.mean(members, axis=0)[0]:.3f}, all {np.mean(members):.4f}")
    assert np.mean(members, axis=0)[0] == near(0.95, runs)
    assert np.mean(members) == pytest.approx(0.95, abs=0.01)


def test_on_the_diabetes_data_the_simplest_model_is_smaller_and_as_good():
    X, y = load_diabetes(return_X_y=True)
    terms = PolynomialFeatures(include_bias=False).fit(X)
    X = scale(terms.transform(X)[:, terms.powers_[:, 1] < 2])  # sex has two values, so no square
    assert X.shape == (442, 64)
    candidates, rng = dc.grid(Lasso(), alpha=np.geomspace(45, 0.045, 50)), np.random.default_rng(2)
    found = {"best": [], "simplest": []}
    for run in range(100):
        train, test = np.split(rng.permutation(442), [300])
        result = dc.cvc(candidates, X[train], y[train], random_state=run)
        for role, figures in found.items():
            model = Lasso(result.param_alpha.sel(model=result[role]).item()).fit(X[train], y[train])
            figures.append([np.count_nonzero(model.coef_), np.mean((y[test] - model.predict(X[test])) ** 2)])
    (best_size, best_error), (simplest_size, simplest_error) = np.median(list(found.values()), axis=1)
    print(f"variables {best_size} and {simplest_size}, errors {best_error:.0f} and {simplest_error:.0f}")
    assert best_size == pytest.approx(16, abs=2)
    assert simplest_size == pytest.approx(10, abs=2)
    assert simplest_error == pytest.approx(best_error, rel=0.03)


def test_in_high_dimensions_split_bands_cover_and_naive_ones_do_not():
    rng, runs = np.random.default_rng(3), 40
    splines = SplineTransformer(knots=np.tile(np.linspace(-2, 2, 4)[:, None], 5)).fit(np.zeros((2, 5)))
    weights = 6 * rng.choice([-1, 1], size=splines.n_features_out_)
    candidates = (
        dc.grid(Lasso(), alpha=[3, 1, 0.3, 0.05])
        + dc.grid(ElasticNet(), alpha=[3, 1, 0.3])
        + dc.grid(dc.learners.ForwardStepwise(), n_steps=[1, 3, 10, 30])
        + dc.grid(dc.learners.SparseAdditive(), alpha=[3, 2, 1, 0.3])
        + RandomForestRegressor(20, max_features="sqrt")
    )
    flexible = [Lasso(0.3), dc.learners.ForwardStepwise(10), dc.learners.SparseAdditive(1)]
    scores, naive = [], []
    for run in range(runs):
        X = rng.normal(size=(500, 2000))
        y = splines.transform(X[:, :5]) @ weights + rng.standard_t(2, size=500)
        (X, X_new), (y, y_new) = np.split(X, [200]), np.split(y, [200])
        scores.append(dc.evaluate(dc.split_conformal(candidates, X, y, X_new, random_state=run), y_new))
        for model in (clone(own).fit(X, y) for own in flexible):
            naive.append(np.abs(y_new - model.predict(X_new)) <= np.quantile(np.abs(y - model.predict(X)), 0.9))
    mean, naive = xr.concat(scores, "run").mean("run"), np.reshape(naive, (runs, 3, -1)).mean(axis=(0, 2))
    agreement = xr.corr(mean.width, mean.mean_absolute_error).item()
    print(f"coverage {mean.coverage.values.round(3)}, correlation {agreement:.3f}, naive {naive.round(3)}")
    # Coverage varies with the 100 calibration rows and the 300 new ones, together as much as with 75 rows.
    assert mean.coverage.values == near(91 / 101, 75 * runs)
    assert agreement > 0.95 and mean.width.max() > 1.3 * mean.width.min()
    assert all(share < 0.9 and share != near(0.9, 75 * runs) for share in naive)
