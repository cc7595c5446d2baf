"""Weights, fit_params and precomputed kernels reach each fit as they would in scikit-learn."""

import numpy as np
import pytest
import sklearn
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

import daskconform as dc
from daskconform.data.block import Block
from daskconform.data.splits import RandomFolds
from daskconform.fitting.engines.incremental import engine as incremental
from daskconform.fitting.spread import Spread
from tests.fitting.running import fitted_by, read_every, read_held_out
from tests.helpers import in_chunks, regression

pytestmark = pytest.mark.usefixtures("synchronous")

X, Y = regression(60)
W = np.random.default_rng(1).exponential(size=60) * (np.arange(60) % 7 > 0)
FOLDS = RandomFolds(60, 0, 3)
FOLD_OF = FOLDS.fold_of(Block.without_data(0, 60))
LAZY = in_chunks(X, (25, 35))


@pytest.fixture(autouse=True)
def nothing_lazy_is_small(monkeypatch):
    monkeypatch.setattr(incremental, "SMALL_BYTES", 0)


def held_out(models, rows=X, **options):
    with fitted_by(models, FOLDS, rows, Y, **options) as fitted:
        return read_held_out(fitted)[0]


def by_hand(model, rows=X, **params):
    return cross_val_predict(model, rows, Y, cv=PredefinedSplit(FOLD_OF), params=params)


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def streamed(model):
    return dc.Streamed(model, batch_size=3, random_state=0)  # some batches have no weight


class Shifted(RegressorMixin, BaseEstimator):
    def fit(self, X, y, shifts=(0,)):
        self.shift_ = shifts.pop() if isinstance(shifts, list) else 0
        return self

    def predict(self, X):
        return np.full(len(X), float(self.shift_))


WEIGHTED = {
    "tree": (DecisionTreeRegressor(max_depth=2, random_state=0), "sample_weight"),
    "nested pipeline": (scaled(scaled(SVR())), "pipeline__svr__sample_weight"),
    "transformed": (
        TransformedTargetRegressor(scaled(SVR()), func=np.arcsinh, inverse_func=np.sinh),
        "svr__sample_weight",
    ),
    "search": (GridSearchCV(SVR(), {"C": [0.1, 1]}, cv=2), "sample_weight"),
    "streamed": (streamed(scaled(SGDRegressor(random_state=0))), "sample_weight"),
}


@pytest.mark.parametrize("rows", [X, LAZY], ids=["in memory", "lazy"])
@pytest.mark.parametrize(("model", "keyword"), WEIGHTED.values(), ids=WEIGHTED)
def test_weights_reach_each_fit(model, keyword, rows):
    found = held_out([model], rows, weights=W)[0]
    np.testing.assert_allclose(found, by_hand(model, **{keyword: W}))
    assert not np.allclose(found, by_hand(model))


def test_weights_reach_fits_that_share_steps_or_trees():
    forests = [scaled(RandomForestRegressor(size, random_state=0)) for size in (2, 3)]
    expected = [by_hand(own, randomforestregressor__sample_weight=W) for own in forests]
    np.testing.assert_allclose(held_out(forests, weights=W), expected)


def test_with_metadata_routing_the_steps_that_ask_get_the_weights():
    with sklearn.config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=True)
        models = [make_pipeline(scaler, Ridge(alpha).set_fit_request(sample_weight=True)) for alpha in (9, 99)]
        np.testing.assert_allclose(held_out(models, weights=W), [by_hand(own, sample_weight=W) for own in models])


@pytest.mark.parametrize("model", [SVR(), streamed(SGDRegressor())], ids=["refit", "streamed"])
def test_the_model_of_no_variable_is_the_weighted_mean(model):
    found = held_out(dc.subsets(model, [0]), LAZY, weights=W)
    np.testing.assert_allclose(found[0], by_hand(DummyRegressor(), sample_weight=W))


def test_the_spread_model_and_its_residuals_are_weighted():
    spread = Spread(DummyRegressor(), None)
    with fitted_by([SVR()], FOLDS, X, Y, X[:1], weights=W, spread=spread) as fitted:
        found = read_every(fitted)[0, 0, 0, 1]
    rows = FOLD_OF != 0
    residuals = np.abs(Y[rows] - SVR().fit(X[rows], Y[rows], W[rows]).predict(X[rows]))
    assert found == pytest.approx(np.average(residuals, weights=W[rows]))


def test_an_estimator_that_takes_no_weights_is_named():
    with pytest.raises(dc.InputError, match=r"KNeighborsRegressor\.fit takes no sample_weight"):
        held_out([Ridge(), scaled(KNeighborsRegressor())], weights=W)


def test_each_fit_gets_its_own_copy_of_fit_params():
    assert (held_out([scaled(Shifted())] * 2, spec={"fit_params": {"shifted__shifts": [1, 5]}}) == 5).all()


def test_fit_params_with_a_value_for_each_row_or_column_are_refused():
    with pytest.raises(dc.InputError, match="has a value for each row"):
        dc.in_sample_conformal(Shifted(), X, Y, fit_params={"shifts": list(Y)})
    with pytest.raises(dc.InputError, match="leave columns out"):
        held_out(dc.subsets(SGDRegressor(), [0]), spec={"fit_params": {"coef_init": np.ones(4)}})


KERNELS = {
    "kernel": (SVR(kernel="precomputed"), rbf_kernel),
    "distances": (make_pipeline(KNeighborsRegressor(metric="precomputed")), euclidean_distances),
}


@pytest.mark.parametrize(("model", "between"), KERNELS.values(), ids=KERNELS)
def test_a_precomputed_kernel_is_sliced_on_both_axes(model, between):
    pairs, new = between(X), between(X[:5] + 0.1, X)
    with fitted_by([model, clone(model)], FOLDS, in_chunks(pairs, (25, 35)), Y, new) as fitted:
        np.testing.assert_allclose(read_held_out(fitted)[0][1], by_hand(model, pairs))
        rows = FOLD_OF != 2
        expected = clone(model).fit(pairs[rows][:, rows], Y[rows]).predict(new[:, rows])
        np.testing.assert_allclose(read_every(fitted)[2, 0], expected)


def test_a_precomputed_kernel_is_refused_where_its_columns_would_be_variables():
    model, pairs = KernelRidge(kernel="precomputed"), rbf_kernel(X)
    with pytest.raises(dc.InputError, match="none can be left out"):
        dc.loco(model, pairs, Y)
    with pytest.raises(dc.InputError, match="spread estimator must take one too"):
        dc.split_conformal(model, pairs, Y, pairs, score=dc.Normalized(Ridge()))
