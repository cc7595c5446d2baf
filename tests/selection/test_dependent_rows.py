"""Cross-validation with confidence for groups, times and weights."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeRegressor

import daskconform as dc
from daskconform.data.block import Block
from daskconform.data.row_keys import group_keys
from daskconform.data.seeds import generator
from tests.samples import regression
from tests.selection.literal import grouped_p_values
from tests.selection.test_cvc_bootstrap import close_models

pytestmark = [pytest.mark.strict, pytest.mark.usefixtures("synchronous", "recwarn")]  # of heavy tails

X, y = regression()
GROUPS, WEIGHTS = np.arange(120) % 30, np.random.default_rng(0).uniform(0.2, 2, 120)
RIDGES = dc.grid(Ridge(), alpha=[0.1, 10, 30])


def scattered(count, rows, seed=0):
    """Unequal groups, in no order."""
    rng = np.random.default_rng(seed)
    return rng.permutation(np.append(np.arange(count), rng.integers(count, size=rows - count)))


def assert_close(found, expected, draws, exact):
    middle = (found + expected) / 2
    allowed = 1.01 / draws + (0 if exact else 4 * np.sqrt(2 * middle * (1 - middle) / draws))
    assert np.all(np.abs(found - expected) <= allowed), np.column_stack([found, expected])
    assert np.sum((found > 0.02) & (found < 0.98)) >= 3


def assert_same(one, other):
    xr.testing.assert_allclose(one.drop_vars("p_value"), other.drop_vars("p_value"))
    np.testing.assert_allclose(one.p_value, other.p_value, atol=0.0011)


@pytest.mark.parametrize(("models", "draws"), [(36, 500), (9, 10_000)], ids=["by group", "by covariance"])
@pytest.mark.parametrize(("count", "weighted"), [(1, False), (3, False), (3, True), (20, True)])
def test_p_values_of_groups(models, draws, count, weighted):
    groups, rng = scattered(60, 400), np.random.default_rng(1)
    L = close_models(400, models) + close_models(60, models, seed=1)[groups]
    L[:, 1] = L[:, 0] + 1e-7 * rng.normal(size=400)  # a pair that is left to a second level
    weights = rng.exponential(size=400) if weighted else None
    arguments = {"groups": groups, "sample_weight": weights, "n_bootstrap": draws, "random_state": 1}
    result = dc.cvc_from_losses(da.from_array(L, (150, -1)), groups % count, **arguments)
    numbers = group_keys(Block(np.empty((60, 0)), None, 0, {"groups": np.arange(60)}))
    normals = np.array([generator(1, "bootstrap", number).standard_normal(draws) for number in numbers])
    expected = grouped_p_values(L, groups % count, groups, weights if weighted else 1, normals)
    assert_close(result.p_value.values, expected, draws, exact=models > 30)
    np.testing.assert_allclose(result.mean_loss, np.average(L, axis=0, weights=weights))


@pytest.mark.parametrize(("models", "draws"), [(36, 500), (9, 10_000)], ids=["by row", "by covariance"])
def test_p_values_of_weighted_rows(models, draws):
    L, rows = close_models(60, models), np.arange(60)
    result = dc.cvc_from_losses(L, rows % 3, sample_weight=WEIGHTS[:60], n_bootstrap=draws, random_state=1)
    normals = generator(1, "bootstrap", 0).standard_normal((60, draws))
    expected = grouped_p_values(L, rows % 3, rows, WEIGHTS[:60], normals, few_groups=False)
    assert_close(result.p_value.values, expected, draws, exact=models > 30)


@pytest.mark.parametrize(("grouped", "weighted"), [(True, False), (True, True), (False, True)])
def test_standard_errors_are_those_of_statsmodels(grouped, weighted):
    L, groups, weights = close_models(120, 3), scattered(25, 120) if grouped else None, WEIGHTS if weighted else None
    result = dc.cvc_from_losses(da.from_array(L, (50, -1)), groups=groups, sample_weight=weights)
    robust = {"cov_type": "cluster", "cov_kwds": {"groups": groups}} if grouped else {"cov_type": "HC1"}
    expected = [sm.WLS(own, np.ones(120), WEIGHTS if weighted else 1.0).fit(**robust).bse[0] for own in L.T]
    np.testing.assert_allclose(result.standard_error, expected)


@pytest.mark.parametrize("models", [5, 70])
@pytest.mark.parametrize("nothing", [{"groups": np.arange(120)[::-1]}, {"sample_weight": np.full(120, 1e-200)}])
def test_groups_of_one_row_and_equal_weights_change_nothing(models, nothing):
    L, folds = close_models(120, models), np.arange(120) % 7
    assert_same(dc.cvc_from_losses(L, folds, random_state=0, **nothing), dc.cvc_from_losses(L, folds, random_state=0))


@pytest.mark.parametrize("groups", [None, GROUPS])
def test_weights_have_no_units_and_rows_of_no_weight_do_not_count(groups):
    L, kept = close_models(120, 5), GROUPS % 4 > 0  # all of one fold has no weight
    all_rows = dc.cvc_from_losses(L, GROUPS % 4, groups=groups, sample_weight=1e307 * WEIGHTS * kept, random_state=0)
    some = {"groups": None if groups is None else groups[kept], "sample_weight": WEIGHTS[kept]}
    assert_same(all_rows, dc.cvc_from_losses(L[kept], GROUPS[kept] % 4, random_state=0, **some))


def test_ties_and_constant_differences_between_groups():
    L = close_models(120, 1)[:, 0]
    result = dc.cvc_from_losses(np.column_stack([L, L * 3 / 3, L + 1e-6]), groups=scattered(9, 120))
    assert result.p_value.values.tolist() == [1, 1, 0]


def test_fits_are_weighted_and_their_losses_are_compared_by_group():
    cv, about = GroupKFold(3), {"groups": GROUPS, "sample_weight": WEIGHTS}
    frame = pd.DataFrame(X).rename(columns=str).assign(patient=GROUPS, weight=WEIGHTS)
    result = dc.cvc(RIDGES, frame, y, cv=cv, groups="patient", sample_weight="weight", random_state=0)
    fitting = {"cv": cv, "groups": GROUPS, "params": {"sample_weight": WEIGHTS}}
    L = np.column_stack([(cross_val_predict(Ridge(alpha), X, y, **fitting) - y) ** 2 for alpha in (0.1, 10, 30)])
    folds = np.zeros(120)
    for fold, (_, test) in enumerate(cv.split(X, y, GROUPS)):
        folds[test] = fold
    expected = dc.cvc_from_losses(L, folds, random_state=0, **about)
    for name in ("mean_loss", "standard_error", "p_value"):
        np.testing.assert_allclose(result[name], expected[name], atol=1e-9)


@pytest.mark.parametrize("about", [{"groups": GROUPS}, {"time": GROUPS}, {"sample_weight": WEIGHTS}])
def test_chunks_change_nothing(about):
    lazy = dc.cvc(RIDGES, da.from_array(X, (17, -1)), y, random_state=0, **about)
    assert_same(lazy, dc.cvc(RIDGES, X, y, random_state=0, **about))


def test_groups_too_many_to_keep_are_summed_again():
    L, groups = da.from_array(close_models(30_000, 6), (2000, -1)), scattered(20_000, 30_000)
    with dask.config.set({"daskconform.worker-memory": "5MB"}):
        plan = dc.cvc_from_losses(L, groups=groups, n_bootstrap=200, random_state=0, compute=False)
        assert plan.costs["loss covariances"].passes
        result = plan.compute()
    assert_same(result, dc.cvc_from_losses(L, groups=groups, n_bootstrap=200, random_state=0))


def test_with_time_no_fit_sees_the_future():
    time = np.random.default_rng(0).permutation(120) // 2
    result = dc.cvc([DummyRegressor()], X, time, time=time, loss="absolute", keep_losses=True)
    start = time // 10 * 10
    np.testing.assert_allclose(result.loss[:, 0], np.where(start > 0, time - (start - 1) / 2, np.nan))
    by_splitter = dc.cvc(RIDGES, X, y, time=np.arange(120), cv=TimeSeriesSplit(5), random_state=0)
    assert_same(by_splitter, dc.cvc(RIDGES, X, y, time=np.arange(120), random_state=0))


def test_runs_of_times_act_as_groups():
    L, time = close_models(200, 4), np.random.default_rng(0).permutation(200) // 2
    by_time = dc.cvc_from_losses(L, time=np.datetime64("2020-01-01") + time, random_state=0)
    assert_same(by_time, dc.cvc_from_losses(L, groups=time // 10, random_state=0))


def test_weighted_auc_and_its_variance_over_groups():
    labels, models, train = (
        y > np.median(y),
        [LogisticRegression(C=0.01, solver="newton-cholesky", tol=1e-12), GaussianNB()],
        GROUPS < 15,
    )
    cv = [(np.flatnonzero(train), np.flatnonzero(~train))]
    result = dc.cvc(models, X, labels, cv=cv, loss="auc", groups=GROUPS, sample_weight=WEIGHTS)
    for model, found, error in zip(models, result.mean_loss, result.standard_error, strict=True):
        scores = model.fit(X[train], labels[train], WEIGHTS[train]).predict_proba(X[~train])[:, 1]
        tilted = [WEIGHTS * (1 + 1e-6 * (group == GROUPS)) for group in range(14, 30)]  # the first is not held out
        auc, *moved = (roc_auc_score(labels[~train], scores, sample_weight=own[~train]) for own in tilted)
        assert found == pytest.approx(1 - auc)
        assert error == pytest.approx(1e6 * np.linalg.norm(np.subtract(moved, auc)) * np.sqrt(15 / 14), rel=1e-4)


def test_a_fold_without_a_class_is_refused_before_any_fit():
    with pytest.raises(dc.InputError, match="both classes in fold"):
        dc.cvc([LogisticRegression(C=-1)], X, np.arange(120) < 3, loss="auc")


def test_a_failing_loss_is_excluded_with_groups():
    def loss(y, prediction):
        return np.where(prediction == 7, np.nan, (y - prediction) ** 2)

    candidates = RIDGES + DummyRegressor(strategy="constant", constant=7)
    result = dc.cvc(candidates, X, y, groups=GROUPS, loss=loss, on_error="exclude", random_state=0)
    assert "non-finite at row" in result.error.values[3]
    np.testing.assert_allclose(result.p_value[:3], dc.cvc(RIDGES, X, y, groups=GROUPS, random_state=0).p_value)


@pytest.mark.parametrize(
    ("about", "message"),
    [
        ({"groups": np.zeros(120)}, "2 held-out groups"),
        ({"groups": GROUPS, "folds": np.arange(120) % 7}, "group"),
        ({"sample_weight": np.arange(120) == 0}, "2 held-out rows"),
        ({"time": np.arange(120), "folds": np.arange(120) % 4}, "one period"),
        ({"fit_params": {"a": 1}}, "fits nothing"),
        ({"groups": GROUPS, "time": GROUPS}, "time"),
    ],
)
def test_refusals(about, message):
    with pytest.raises(dc.InputError, match=message):
        dc.cvc_from_losses(close_models(120, 3), **about)


@pytest.mark.parametrize(("cv", "groups"), [(GroupKFold(4), GROUPS), (KFold(4), None)])
def test_a_search_takes_them_as_grid_search_does(cv, groups):
    model, values = DecisionTreeRegressor(random_state=0), {"max_depth": [1, 2, 3]}
    ours, theirs = (
        search(model, values, cv=cv, scoring="neg_mean_squared_error").fit(
            X, y, groups=groups, sample_weight=WEIGHTS, check_input=True
        )
        for search in (dc.CVCSearch, GridSearchCV)
    )
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X))


def test_a_search_predicts_without_the_columns_of_groups_and_weights():
    frame = pd.DataFrame(X).rename(columns=str)
    search = dc.CVCSearch(Ridge(), {"alpha": [1.0]})
    search.fit(frame.assign(patient=GROUPS, weight=WEIGHTS), y, groups="patient", sample_weight="weight")
    np.testing.assert_allclose(search.predict(frame), Ridge().fit(X, y, WEIGHTS).predict(X))
