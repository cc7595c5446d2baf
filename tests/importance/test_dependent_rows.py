"""Importance with groups, time and weights, against the formulas and statsmodels."""

import warnings

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn.linear_model import Ridge

import daskconform as dc
from daskconform.analysis.call import Call
from daskconform.data.seeds import derived_seed
from daskconform.stats.clustered import GroupSizes
from daskconform.stats.location import normal_inference
from tests import literal
from tests.helpers import assert_same_numbers, frame, in_chunks, regression

pytestmark = pytest.mark.strict

ROWS = 240
X, Y = regression(ROWS)
RNG = np.random.default_rng(1)
EQUAL = RNG.permutation(np.arange(ROWS) // 10)
UNEQUAL = (RNG.exponential(size=ROWS) * 6).astype(int)
WEIGHTS = RNG.exponential(size=ROWS) * (np.arange(ROWS) % 9 > 0)
FACTS = [
    {"groups": UNEQUAL},
    {"time": EQUAL},
    {"sample_weight": WEIGHTS},
    {"groups": UNEQUAL, "sample_weight": WEIGHTS},
]


def errors(columns, train, weights=None):
    model = Ridge().fit(X[train][:, columns], Y[train], None if weights is None else weights[train])
    return (Y - model.predict(X[:, columns]))[~train]


def excess(train, weights=None):
    return abs(errors([0, 2, 3], train, weights)) - abs(errors([0, 1, 2, 3], train, weights))


def interval(train, **facts):
    result = dc.loco(Ridge(), X, Y, split=train, variables=[1], **facts)
    return np.ravel([result.lower, result.upper])


def allowing_for_skew(mean, error, quantile, sizes):
    shares = sizes[sizes > 0] / sizes.sum()
    skew = min(8**0.5, 2 * error / np.sqrt(shares @ shares) / abs(mean)) * sum(shares**3) / (shares @ shares) ** 1.5
    more = skew * (2 * stats.t.ppf(0.95, len(shares) - 1) ** 2 + 1) / 6
    return mean + error * np.array([-quantile - more * np.clip(-mean / error, 0, 1), quantile + more])


def test_equal_groups_give_the_clustered_test_of_statsmodels(engine):
    train = EQUAL < 9
    theirs = sm.OLS(excess(train), np.ones((~train).sum())).fit("pinv", "cluster", {"groups": EQUAL[~train]}, True)
    ours = dc.loco(Ridge(), X, Y, split=train, variables=[1], groups=EQUAL, engine=engine)
    np.testing.assert_allclose([ours.lower, ours.p_value], [theirs.conf_int(0.1)[:, 0], theirs.pvalues / 2])
    expected = allowing_for_skew(theirs.params[0], theirs.bse[0], stats.t.ppf(0.95, 14), np.ones(15))
    np.testing.assert_allclose(ours.upper, expected[1])


def test_unequal_weighted_groups_widen_the_clustered_interval_by_the_allowance():
    train = UNEQUAL % 2 == 0
    scored = WEIGHTS[~train] > 0
    labels, weights = UNEQUAL[~train][scored], WEIGHTS[~train][scored]
    theirs = sm.WLS(excess(train, WEIGHTS)[scored], np.ones(len(labels)), weights).fit(
        "pinv", "cluster", {"groups": labels}
    )
    sizes = GroupSizes.of(np.bincount(labels, weights))
    error, quantile = theirs.bse[0] * np.sqrt(sizes.inflation), stats.t.ppf(0.95, sizes.freedom)
    expected = allowing_for_skew(theirs.params[0], error, quantile, np.bincount(labels, weights))
    np.testing.assert_allclose(interval(train, groups=UNEQUAL, sample_weight=WEIGHTS), expected)


@pytest.mark.parametrize("mean", [-9, -0.4, 0.4, 9])
def test_skew_moves_the_lower_end_only_for_a_negative_mean(mean):
    sizes, error = np.arange(1.0, 21), np.ones(1)
    found = GroupSizes.of(sizes).allowing_for_skew(normal_inference(mean * error, error, 0.1), error, 0.1)
    np.testing.assert_allclose(np.ravel(found[1:3]), allowing_for_skew(mean, 1, stats.norm.ppf(0.95), sizes))


def test_the_allowance_follows_the_moments_of_the_clustered_variance():
    shares = np.array([9, 5, 1, 1, 2, 2]) / 20
    residuals = np.diag(shares) @ (np.eye(6) - shares)
    eigenvalues, sizes = np.linalg.eigvalsh(residuals @ residuals.T), GroupSizes.of(20 * shares)
    assert sizes.freedom == pytest.approx(eigenvalues.sum() ** 2 / (eigenvalues**2).sum())
    assert sizes.inflation == pytest.approx(shares @ shares / (eigenvalues.sum() * 6 / 5))


def test_runs_of_times_act_as_groups():
    train = EQUAL < 8  # which leaves 16 times, in 4 runs
    np.testing.assert_allclose(interval(train, time=EQUAL), interval(train, groups=EQUAL // 4))


def test_weights_give_the_sandwich_variance(engine):
    train = np.arange(ROWS) < 100
    scored = WEIGHTS[~train] > 0
    theirs = sm.WLS(excess(train, WEIGHTS)[scored], np.ones(scored.sum()), WEIGHTS[~train][scored]).fit(cov_type="HC1")
    np.testing.assert_allclose(interval(train, sample_weight=WEIGHTS, engine=engine), theirs.conf_int(0.1)[0])


def test_groups_of_one_row_and_equal_weights_change_nothing():
    options = {"cv": np.arange(ROWS) % 4, "random_state": 0}
    assert_same_numbers(dc.loco(Ridge(), X, Y, groups=np.arange(ROWS), **options), dc.loco(Ridge(), X, Y, **options))
    for analyse in (dc.loco, dc.variance_importance):
        weighted = analyse(Ridge(1e90), X, Y, sample_weight=np.full(ROWS, 1e90), **options)
        assert_same_numbers(weighted, analyse(Ridge(), X, Y, **options))


def test_variance_importance_sums_influence_values_by_group():
    folds = EQUAL % 3
    found = dc.variance_importance(
        Ridge(), X, Y, cv=folds, variables=[1], groups=EQUAL, sample_weight=WEIGHTS, random_state=0
    )
    call = Call("test", {"groups": EQUAL})
    call.table(X, Y)
    half, d = (
        call.folds(2, seed=derived_seed(0, "halves")).fold_of(call.rows()),
        (Y - np.average(Y, weights=WEIGHTS)) ** 2,
    )
    shares, variances, freedoms, squared = [], [], [], []
    spreads = WEIGHTS * (Y - Y.mean()) ** 2
    for own, columns in [(half == 0, [0, 1, 2, 3]), (half == 1, [0, 2, 3])]:
        e = np.empty(ROWS)
        for fold in range(3):
            e[folds == fold] = errors(columns, folds != fold, WEIGHTS) ** 2
        w, total = WEIGHTS * own, (WEIGHTS * own) @ d
        sizes = GroupSizes.of(np.bincount(EQUAL, own * spreads))
        shares.append(w @ e / total)
        variances.append((np.bincount(EQUAL, w * (e - shares[-1] * d) / total) ** 2).sum() * 12 / 11 * sizes.inflation)
        freedoms.append(sizes.freedom)
        squared.append(WEIGHTS * e)
    luck = literal.luck(squared[1] - squared[0], spreads, folds, EQUAL) * (spreads.sum() / (WEIGHTS @ d)) ** 2
    variances, freedoms = [*variances, luck], [*freedoms, 2]
    margin = stats.t.ppf(0.95, sum(variances) ** 2 / (np.square(variances) / freedoms).sum()) * np.sqrt(sum(variances))
    np.testing.assert_allclose(np.ravel([found.lower, found.upper]), shares[1] - shares[0] + margin * np.array([-1, 1]))


@pytest.mark.parametrize("facts", FACTS, ids=lambda facts: " and ".join(facts))
def test_the_answer_is_the_same_for_any_chunks_engine_and_memory(facts):
    lazy = in_chunks(frame(X).assign(**facts), (100, 0, 1, 139))
    for analyse in (dc.loco, dc.variance_importance)[: 1 if "time" in facts else 2]:
        expected = analyse(Ridge(), frame(X), Y, max_train_rows=150, random_state=0, **facts)
        named = {name: name for name in facts}
        found = analyse(Ridge(), lazy, Y, max_train_rows=150, engine="refit", random_state=0, **named)
        assert_same_numbers(found, expected, 1e-7)


def test_a_stored_run_is_told_apart_by_its_groups(store):
    first = dc.loco(Ridge(), X, Y, groups=EQUAL, store=store)
    assert first.attrs["n_groups"] == 24
    assert np.isnan(first.baseline_lower)
    assert_same_numbers(dc.loco(Ridge(), X, Y, groups=EQUAL, store=store), first)
    with pytest.raises(dc.StoreError, match="groups"):
        dc.loco(Ridge(), X, Y, groups=UNEQUAL, store=store)


@pytest.mark.parametrize("name", ["groups", "time", "sample_weight"])
@pytest.mark.parametrize("test", ["sign", "wilcoxon"])
def test_the_rank_tests_refuse_by_name(test, name):
    with pytest.raises(dc.InputError, match=f"cannot honour {name}"):
        dc.loco(Ridge(), X, Y, test=test, **{name: EQUAL})


def test_what_leaves_nothing_to_infer_from():
    with pytest.raises(dc.InputError, match="repeats needs random splits"):
        dc.loco(Ridge(), X, Y, time=EQUAL, repeats=2)
    with pytest.raises(dc.InputError, match="zero for every held-out row"):
        dc.loco(Ridge(), X, Y, split=EQUAL < 9, sample_weight=EQUAL < 9)
    assert interval(EQUAL > 0, groups=EQUAL).tolist() == [-np.inf, np.inf]


@pytest.mark.parametrize("facts", [{}, {"groups": np.arange(600) // 2}], ids=["rows", "groups"])
def test_a_mistyped_row_that_swamps_the_intervals_is_named(facts):
    X = np.random.default_rng(0).normal(size=(600, 3))
    X, y = X[:, :2], X.sum(axis=1)
    with warnings.catch_warnings(action="error", category=dc.DaskconformWarning):
        dc.loco(Ridge(), X, y, loss="squared", random_state=0, **facts)
    X[7, 1] = 1e4
    with pytest.warns(dc.DaskconformWarning, match="One .*row.* without variable 0 and 1 more.*loss='absolute'"):
        dc.loco(Ridge(), X, y, loss="squared", random_state=0, **facts)
