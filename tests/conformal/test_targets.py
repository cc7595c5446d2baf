"""Several targets with one joint band."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import ElasticNet, HuberRegressor, Lasso, LinearRegression, Ridge, SGDRegressor
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

import daskconform as dc
from daskconform.data.block import Block
from daskconform.data.splits.fixed import GivenFolds
from daskconform.fitting.engines import linear_targets
from daskconform.fitting.targets import takes_several_targets
from tests.helpers import assert_same_numbers, frame, in_chunks

pytestmark = pytest.mark.usefixtures("synchronous")

NAMES = ["u", "v", "w"]
TRAIN = np.arange(120) % 2 == 0


def data(rows=120, seed=0):
    """Three targets in very different units."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 4))
    return X, (X[:, :3] + X[:, 3:] + rng.normal(size=(rows, 3))) * [1, 100, 0.01] + [0, 5000, 1]


X, Y = data()
NEW, Y_NEW = data(30, seed=1)
TABLE = frame(X).join(pd.DataFrame(Y, columns=NAMES))


def band(estimator=None, X=X, y=Y, new=NEW, **options):
    return dc.split_conformal(estimator or Ridge(), X, y, new, **{"split": TRAIN, "random_state": 0} | options)


def literal(fit, X=X, new=NEW):
    """The ends at alpha = 0.1, where ``fit(mask)`` gives a model fitted on those rows."""
    folds = GivenFolds(np.where(TRAIN, -1, 0)).nested(0, 3, 0).fold_of(Block.without_data(0, 120))
    residuals = [Y[folds == k] - fit(TRAIN & (folds != k)).predict(X[folds == k]) for k in range(3)]
    sizes, model = np.abs(np.concatenate(residuals)).mean(axis=0), fit(TRAIN)
    scores = np.sort((np.abs(Y[~TRAIN] - model.predict(X[~TRAIN])) / sizes).max(axis=1))
    margins = scores[int(np.ceil(61 * 0.9)) - 1] * sizes
    return model.predict(new) - margins, model.predict(new) + margins


@pytest.mark.parametrize(
    ("estimator", "apart", "engine"),
    [
        (Ridge(), False, "linear"),
        (DecisionTreeRegressor(max_depth=3, random_state=0), False, "refit"),
        (SVR(), True, "refit"),
        (make_pipeline(SelectKBest(f_regression, k=2), Ridge()), True, "refit"),
        (MultiOutputRegressor(DecisionTreeRegressor(max_depth=3, random_state=0)), False, "refit"),
    ],
)
def test_it_is_the_literal_method(estimator, apart, engine):
    result = band(estimator)
    expected = literal(
        lambda rows: clone(MultiOutputRegressor(estimator) if apart else estimator).fit(X[rows], Y[rows])
    )
    np.testing.assert_allclose([result.lower, result.upper], expected, rtol=1e-9)
    assert (result.lower.dims, result.engine) == (("row", "target"), engine)


def test_a_frozen_model_is_only_scored():
    model = KNeighborsRegressor().fit(*data(seed=2))
    result = band(FrozenEstimator(model), in_chunks(X, [50, 70]), split=0.25)
    half_widths = ((result.upper - result.lower) / 2).values
    assert (result.n_training_rows, result.n_calibration_rows) == (0, 90)
    np.testing.assert_allclose(result.prediction, model.predict(NEW))
    np.testing.assert_allclose(half_widths[0] / half_widths[0, 0], [1, 100, 0.01], rtol=0.5)


@pytest.mark.parametrize(
    "estimator",
    [
        LinearRegression(),
        Ridge(30, fit_intercept=False),
        make_pipeline(StandardScaler(), Ridge(30, fit_intercept=False)),
        make_pipeline(StandardScaler(), Lasso(0.004, tol=1e-13)),
        ElasticNet(0.005, tol=1e-13, max_iter=100_000),
    ],
)
def test_shared_moments_give_what_refits_do(estimator):
    wider = [np.column_stack([own * [1, 1e3, 1, 1] + 50, np.ones(len(own))]) for own in (X, NEW)]
    fast = band(estimator, in_chunks(wider[0], [1, 0, 49, 70]), new=wider[1])
    assert fast.engine == "linear"
    assert_same_numbers(fast, band(estimator, wider[0], new=wider[1], engine="refit"), rtol=1e-7)


@pytest.mark.parametrize("estimator", [LinearRegression(), Ridge()])
@pytest.mark.parametrize("columns", [5, 90])
def test_shared_moments_with_weights_groups_and_dependent_columns(estimator, columns):
    mix = np.random.default_rng(0).normal(size=(4, columns))
    options = {"new": NEW @ mix, "sample_weight": np.arange(120) % 5, "groups": np.arange(120) // 2, "split": 0.5}
    fast = band(estimator, in_chunks(X @ mix, [30, 90]), **options)
    assert_same_numbers(fast, band(estimator, X @ mix, engine="refit", **options), rtol=1e-7)


def test_a_pipeline_with_text_keeps_the_linear_engine():
    table = TABLE.assign(a=np.where(TABLE.a > 0, "high", "low"))
    model = make_pipeline(make_column_transformer((OneHotEncoder(), ["a"]), remainder="passthrough"), Ridge())
    fast = band(model, table, NAMES, table[:5])
    assert fast.engine == "linear"
    assert_same_numbers(fast, band(model, table, NAMES, table[:5], engine="refit"))


def test_which_estimators_are_fitted_once():
    assert all(map(takes_several_targets, [MLPRegressor(), make_pipeline(StandardScaler(), KNeighborsRegressor())]))
    assert not any(map(takes_several_targets, [HuberRegressor(), dc.Streamed(MLPRegressor()), SGDRegressor()]))


@pytest.mark.parametrize("estimator", [Ridge(), SVR()])
def test_every_form_of_y_gives_the_same_band(estimator):
    expected, lazy, new = band(estimator), in_chunks(TABLE, [7, 0, 113]), frame(NEW)
    named = xr.DataArray(Y, dims=("sample", "output"), coords={"output": NAMES})
    for X_, y in [(lazy, NAMES), (lazy[list("abcd")], lazy[NAMES]), (frame(X), TABLE[NAMES]), (X, named)]:
        result = band(estimator, X_, y, in_chunks(new, [20, 10]))
        assert result.lower.chunks
        assert result["target"].values.tolist() == NAMES
        assert_same_numbers(result, expected)
    for X_, y in [(in_chunks(X, [60, 60]), da.from_array(Y, (50, 2))), (X, Y.tolist())]:
        assert_same_numbers(band(estimator, X_, y), expected)


def test_one_column_stays_one_target():
    expected = band(y=Y[:, 0])
    assert_same_numbers(band(y=Y[:, :1]), expected)
    assert_same_numbers(band(X=TABLE.drop(columns=["v", "w"]), y=["u"]), expected)


def test_a_level_of_the_index_may_be_called_target():
    new = frame(NEW).set_axis(pd.MultiIndex.from_arrays([range(30), range(30)], names=["site", "target"]))
    assert set(band(X=TABLE, y=NAMES, new=new).coords) == {"row", "site", "row_level_1", "target"}


def test_a_list_of_values_is_not_taken_for_names():
    with pytest.warns(dc.DaskconformWarning, match="is infinite"):
        result = band(X=pd.DataFrame(X[:3]), y=[0, 1, 2], split=[0, 1])
    assert "target" not in result.dims


def test_the_band_covers_all_targets_at_once():
    """Exactly 16/20 with 19 calibration rows. Bands for each target alone would cover far fewer."""
    covered = []
    for seed in range(4):
        (X, Y), (new, y_new) = data(2100, seed), data(4000, seed + 10)
        # Each value of `by` is a calibration of its own.
        by = np.arange(2100) % 100, np.arange(4000) % 100
        result = band(None, X, Y, new, alpha=0.2, split=np.arange(200), by=by)
        covered.append(dc.evaluate(result, y_new))
    found = xr.concat(covered, "seed").mean("seed")
    assert abs(found.coverage - 0.8) < 0.016  # 3 standard errors
    np.testing.assert_allclose(found.target_coverage, 0.8 ** (1 / 3), atol=0.025)


def test_alphas_delta_and_bounds():
    plain, both = band(alpha=0.3), band(alpha=[0.3, 0.1])
    assert both.lower.dims == ("row", "target", "alpha")
    assert_same_numbers(both.sel(alpha=0.3), plain)
    assert (band(alpha=0.3, delta=0.05).upper > plain.upper).all()
    np.testing.assert_array_equal(band(bounds=(Y.min(), None)).lower, band().lower.clip(Y.min()))


@pytest.mark.parametrize("analysis", [dc.split_conformal, dc.cv_plus])
def test_too_few_rows_under_bounds_span_them(analysis):
    with pytest.warns(dc.DaskconformWarning, match="The band spans the bounds: alpha=0.001"):
        analysis(Ridge(), X, Y[:, 0], NEW, alpha=0.001, bounds=(-20, 20))


def test_a_constant_target_does_not_widen_the_others(engine):
    result = band(y=np.column_stack([Y, np.full(120, 0.1)]), engine=engine)
    assert_same_numbers(result.isel(target=[0, 1, 2]), band())
    assert 0 < (result.upper - result.lower)[0, 3] < 0.1


def test_it_resumes_from_its_moments(store, monkeypatch):
    arguments = Ridge(), in_chunks(TABLE, [60, 60]), NAMES, in_chunks(frame(NEW), [20, 10])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("daskconform.conformal.scoring.JointScorer.scores", lambda *_: 1 / 0)
        band(*arguments, store=store)
    with monkeypatch.context() as patch:
        patch.setattr(linear_targets.TargetMoments, "of", lambda *_: 1 / 0)
        result = band(*arguments, store=store)
    assert_same_numbers(result, band())
    truth = pd.DataFrame(Y_NEW, columns=NAMES)[NAMES[::-1]]
    assert_same_numbers(dc.evaluate(result, truth), dc.evaluate(band(), Y_NEW))
    with pytest.raises(dc.DaskconformError, match="the names of the targets"):
        band(Ridge(), arguments[1].rename(columns={"u": "t"}), ["t", "v", "w"], arguments[3], store=store)


@pytest.mark.parametrize("estimator", [Ridge(), SVR()])
def test_on_a_cluster(client, estimator):
    with dask.config.set(scheduler=client):
        result = band(estimator, in_chunks(X, [50, 70]), new=in_chunks(NEW, [20, 10])).compute()
    assert_same_numbers(result, band(estimator))


def test_evaluate_gives_joint_and_own_coverage():
    result, truth = band(X=TABLE, y=NAMES, alpha=[0.2, 0.5]), pd.DataFrame(Y_NEW, columns=NAMES)
    inside = (result.lower.values <= Y_NEW[..., None]) & (Y_NEW[..., None] <= result.upper.values)
    for y in [Y_NEW, truth[NAMES[::-1]].assign(other="text"), in_chunks(truth[NAMES[::-1]], [10, 20])]:
        found = dc.evaluate(result, y)
        np.testing.assert_allclose(found.coverage, inside.all(axis=1).mean(axis=0))
        np.testing.assert_allclose(found.target_coverage, inside.mean(axis=0))
    by_half = dc.evaluate(result.chunk(row=7), truth, by=np.arange(30) // 15, sample_weight=np.ones(30))
    np.testing.assert_allclose(by_half.target_coverage.sel(group=1), inside[15:].mean(axis=0))
    np.testing.assert_allclose(dc.evaluate(result.sel(target="v"), truth.v).coverage, inside[:, 1].mean(axis=0))
    wrong = {"lacks the target 'w'": truth.rename(columns={"w": "x"}), "each of the 3": Y_NEW[:, 0]}
    for message, y in (wrong | {"first at row 4": truth.assign(v=truth.v.where(truth.index != 4))}).items():
        with pytest.raises(dc.InputError, match=message):
            dc.evaluate(result, y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"X": TABLE, "y": ["u", "vv"]}, "y names 'vv'"),
        ({"X": TABLE, "y": ["u", "u"]}, "more than one column named 'u'"),
        ({"X": TABLE.assign(v="text"), "y": NAMES}, "The target 'v' must hold numbers"),
        ({"y": np.where(Y[7, 2] == Y, np.nan, Y)}, "the first at row 7"),
        ({"X": np.where(X[0, 2] == X, np.nan, X)}, "missing or infinite values in column 2"),
        ({"score": dc.Signed()}, "score=dc.Signed is for one target"),
        ({"estimator": [Ridge(), Lasso()]}, "not candidates"),
        ({"estimator": TransformedTargetRegressor(func=np.arcsinh, inverse_func=np.sinh)}, "score=dc.Absolute"),
        ({"estimator": FrozenEstimator(Ridge().fit(X, Y))}, "split must be the share"),
        ({"estimator": FrozenEstimator(Ridge().fit(X, Y[:, 0])), "split": 0.5}, "and 3 targets"),
        ({"y": [[1, 2], [3]] * 60}, "2 targets in every row"),
        ({"split": [0]}, "at least 2 training rows"),
        ({"bounds": (0, None)}, "outside bounds"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(dc.DaskconformError, match=message):
        band(**options)


@pytest.mark.parametrize(
    "call",
    [
        lambda: dc.cv_plus(Ridge(), X, Y, NEW),
        lambda: dc.loco(Ridge(), TABLE, NAMES),
        lambda: dc.cvc([Ridge(), Lasso()], in_chunks(X, [60, 60]), da.from_array(Y)),
    ],
)
def test_other_analyses_refuse(call):
    with pytest.raises(dc.InputError, match=r"it has 3\. Only dc\.split_conformal takes several targets"):
        call()
