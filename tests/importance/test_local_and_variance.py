"""Local LOCO and variance importance against their definitions."""

import dask.array as da
import numpy as np
import pytest
from sklearn.linear_model import Lasso, LinearRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor

import daskconform as dc
from daskconform.data.block import Block
from daskconform.data.seeds import derived_seed
from daskconform.data.splits import RandomFolds
from tests import literal
from tests.samples import INFERENCE, assert_matches, first, regression

pytestmark = [pytest.mark.strict, pytest.mark.usefixtures("synchronous")]

X, y = regression(80)
X_NEW, PART, FOLDS = regression(15, seed=1)[0], np.arange(80) % 5 < 2, np.arange(80) % 3
GROUPS = {"a": [0], "b": [2], "c": [1, 3]}
HALF = RandomFolds(80, derived_seed(0, "halves"), 2).fold_of(Block.without_data(0, 80)) == 0
ESTIMATORS = [Ridge(), Lasso(alpha=0.4, tol=1e-12), KNeighborsRegressor()]


def ranges(estimator, train, rows, lower, upper):
    """(lower, upper) x rows x groups."""
    full, found = literal.fit(estimator, X[train], y[train]).predict(rows), []
    for group in GROUPS.values():
        model = literal.fit(estimator, np.delete(X[train], group, axis=1), y[train])
        without = model.predict(np.delete(rows, group, axis=1))
        found.append(list(map(literal.local_range, lower, upper, full, without)))
    return np.transpose(found)


def assert_local(result, ends):
    assert_matches(result, ["lower", "upper", "share_positive"], [*ends, np.mean(ends[0] > 1e-9, axis=0)])


@pytest.mark.parametrize("spread", [None, Ridge()])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_local_loco_in_sample(estimator, spread, engine):
    options = {"score": spread and dc.Normalized(spread, cv=None), "variables": GROUPS, "engine": engine}
    result = dc.local_loco(estimator, X, y, alpha=0.4, split=PART, **options)
    _, lower, upper = literal.in_sample(estimator, X, y, PART, 0.4, spread)
    ends = np.empty((2, 80, 3))
    for rows in (PART, ~PART):
        ends[:, rows] = ranges(estimator, ~rows, X[rows], lower[rows], upper[rows])
    assert_local(result, ends)
    assert result.share_positive[0] > 0


def test_local_loco_gives_weights_to_its_fits(engine):
    weights = 1 + np.arange(80) % 4
    options = {"alpha": 0.4, "split": PART, "sample_weight": weights, "engine": engine}
    result, band = (
        dc.local_loco(Ridge(), X, y, X_NEW, variables=GROUPS, **options),
        dc.split_conformal(Ridge(), X, y, X_NEW, **options),
    )
    repeated = np.repeat(np.arange(80), weights)
    assert_local(result, ranges(Ridge(), repeated, X_NEW, band.lower.values, band.upper.values))


@pytest.mark.parametrize("spread", [None, Ridge()])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_local_loco_at_new_rows(estimator, spread, engine):
    options = {"score": spread and dc.Normalized(spread, cv=None), "variables": GROUPS, "engine": engine}
    new = X_NEW if spread is None else da.from_array(X_NEW, chunks=(4, 4))
    result = dc.local_loco(estimator, X, y, new, alpha=0.4, split=PART, **options)
    _, lower, upper = literal.split(estimator, X, y, X_NEW, PART, 0.4, spread)
    assert_local(result, ranges(estimator, slice(None), X_NEW, lower, upper))


def test_local_loco_takes_limits_when_the_band_is_infinite():
    with pytest.warns(dc.DaskconformWarning, match="infinite"):
        result = dc.local_loco(Ridge(), X, y, X_NEW, split=first(75, 80), variables=GROUPS)
    assert_local(result, ranges(Ridge(), slice(None), X_NEW, [-np.inf] * 15, [np.inf] * 15))


@pytest.mark.parametrize("new", [None, X_NEW])
def test_local_loco_of_variables_that_change_nothing(new, engine):
    options = {"alpha": 0.9, "split": PART, "engine": engine}
    unused = dc.local_loco(Lasso(alpha=0.6), X, y, new, variables=[2], **options)
    rows, new = (None if own is None else np.column_stack([own, 3 * own[:, 0]]) for own in (X, new))
    copied = dc.local_loco(LinearRegression(), rows, y + 1e6, new, variables=[0, 4], **options)
    for result in (unused, copied):
        assert_matches(result, ["lower", "upper", "share_positive"], [0, 0, 0], 0)


def test_local_loco_of_selected_variables():
    chosen = dc.local_loco(Lasso(alpha=0.6), X, y, X_NEW, split=PART, variables="selected")
    listed = dc.local_loco(Lasso(alpha=0.6), X, y, X_NEW, split=PART, variables=[0, 1])
    assert chosen.equals(listed)
    assert dc.local_loco(Lasso(alpha=1e3), X, y, variables="selected").lower.shape == (80, 0)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("count", [1, 3])
def test_variance_importance(estimator, count, engine):
    options = {"correction": "bonferroni" if count > 1 else None, "engine": engine, "random_state": 0}
    result = dc.variance_importance(estimator, X, y, cv=FOLDS, variables=GROUPS, **options)
    expected = literal.variance_importance(estimator, X, y, FOLDS, HALF, GROUPS.values(), 0.1 / count)
    assert_matches(result, INFERENCE, [*expected, np.minimum(1, count * expected[3])])


@pytest.mark.parametrize(("scale", "offset"), [(1e-100, 0), (1e100, 0), (1, 1e8)])
def test_variance_importance_has_no_units(scale, offset):
    result = dc.variance_importance(Ridge(), X, scale * y + offset, cv=FOLDS, variables=[0], random_state=0)
    assert_matches(result, INFERENCE[:4], literal.variance_importance(Ridge(), X, y, FOLDS, HALF, [[0]], 0.1), 1e-6)


def test_variance_importance_of_a_perfect_fit_ignores_rounding(engine):
    result = dc.variance_importance(LinearRegression(), X, 7 + X[:, 0] / 3, random_state=0, engine=engine)
    assert result.lower[0] > 0.5
    assert_matches(result.isel(variable=[1, 2, 3]), INFERENCE, [0, 0, 0, 1, 1], 0)


def test_variance_importance_with_no_selected_variable_is_empty():
    assert dc.variance_importance(Lasso(alpha=1e3), X, y, variables="selected").sizes["variable"] == 0


@pytest.mark.parametrize("value", [0, 0.1])
def test_a_constant_y_has_no_variance_to_explain(value):
    with pytest.raises(dc.DaskconformError, match="constant"):
        dc.variance_importance(Ridge(), X, np.full(80, value))
