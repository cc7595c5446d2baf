"""LOCO's default, the cross-fitted mean, against its definition."""

import itertools

import dask.array as da
import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor

import daskconform as dc
from daskconform.stats.multiple_testing import adjusted_p_values
from tests import literal
from tests.helpers import assert_same_numbers
from tests.samples import INFERENCE, assert_matches, classification, pinball, regression

pytestmark = [pytest.mark.strict, pytest.mark.usefixtures("synchronous")]

X, y = regression()
FOLDS, EACH = np.arange(120) % 7 // 2, [[0], [1], [2], [3]]  # the last fold is half the size of the others


@pytest.mark.parametrize("estimator", [Ridge(), Lasso(alpha=0.25, tol=1e-12), KNeighborsRegressor()])
def test_the_estimate_and_its_variance(estimator, engine):
    result = dc.loco(estimator, X, y, cv=FOLDS, engine=engine)
    assert_matches(result, INFERENCE, literal.cross_fitted_loco(estimator, X, y, FOLDS, EACH, 0.1))


def test_folds_whose_means_differ_widen_the_interval():
    rows = X * np.where(FOLDS == 0, 5, 1)[:, None]
    target = 2 * rows[:, 0] + X[:, 2]
    result = dc.loco(Ridge(), rows[:, :2], target, cv=FOLDS, variables=[0], loss="squared")
    expected = literal.cross_fitted_loco(Ridge(), rows[:, :2], target, FOLDS, [[0]], 0.1, literal.squared)
    assert_matches(result, INFERENCE, expected)
    assert result.lower < 0.1 * result.estimate


def test_leaving_out_one_row_at_a_time(engine):
    result = dc.loco(Ridge(), X[:20], y[:20], cv="loo", variables=[0], engine=engine)
    assert_matches(result, INFERENCE, literal.cross_fitted_loco(Ridge(), X[:20], y[:20], np.arange(20), [[0]], 0.1))


def test_a_splitter_may_leave_rows_unscored():
    result = dc.loco(Ridge(), X, y, cv=TimeSeriesSplit(3))
    excess = [
        literal.excess_losses(Ridge(), X[: n + 30], y[: n + 30], np.arange(n + 30) < n, EACH) for n in (30, 60, 90)
    ]
    assert_matches(result, ["estimate"], [np.mean(excess, axis=(0, 2))])
    assert result.n_test_rows == 90


def test_mad_and_baseline_use_all_rows():
    result = dc.loco(Ridge(), X, y, cv=FOLDS, loss="squared", rescale=True)
    mad, errors = np.median(np.abs(y - np.median(y))), literal.out_of_fold(Ridge(), X, y, FOLDS, literal.absolute)
    baseline = literal.sign_test(errors / mad - 1, 0.1)[:3]
    assert_matches(result, ["mad", "baseline", "baseline_lower", "baseline_upper"], [mad, *baseline])
    expected = literal.cross_fitted_loco(Ridge(), X, y, FOLDS, EACH, 0.1, literal.squared)
    assert_matches(result, INFERENCE[:3], np.array(expected[:3]) / y.var())


def test_the_sample_does_not_depend_on_the_chunks():
    rows, target = regression(3000)
    lazy = da.from_array(rows, chunks=((1, 1999, 0, 1000), 4))
    assert_same_numbers(dc.loco(Ridge(), lazy, target, random_state=0), dc.loco(Ridge(), rows, target, random_state=0))


class Lucky(RegressorMixin, BaseEstimator):
    """Predicts a constant that its seed decides."""

    seeds = []  # noqa: RUF012

    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X, y):
        self.seeds.append(self.random_state)
        return self

    def predict(self, X):
        return np.full(len(X), np.random.default_rng(self.random_state).normal())


@pytest.mark.parametrize(("given", "different"), [(None, 5), (3, 1)])
def test_each_fold_has_its_own_seed_with_and_without_the_variable(given, different):
    Lucky.seeds.clear()
    assert_matches(dc.loco(Lucky(given), X, y), INFERENCE, [0, 0, 0, 1, 1], 0)
    assert len(set(Lucky.seeds)) == different
    Lucky.seeds.clear()
    dc.variance_importance(Lucky(given), X, y)
    assert len(set(Lucky.seeds)) == different


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.filterwarnings("ignore:One row carries")  # two trees give some true label no probability
def test_an_interrupted_run_resumes_to_the_same_answer(lazy, store, monkeypatch):
    rows, labels = classification()
    given = RandomForestClassifier(2, max_depth=2), da.from_array(rows, chunks=(40, 3)) if lazy else rows, labels
    options, fit, fits = {"random_state": 0, "engine": "refit"}, RandomForestClassifier.fit, itertools.count(1)

    def failing_once(model, X, y):
        if next(fits) == 19:
            raise OSError("interrupted")
        return fit(model, X, y)

    expected = dc.loco(*given, **options)
    monkeypatch.setattr(RandomForestClassifier, "fit", failing_once)
    with pytest.raises(dc.FitError, match="interrupted"):
        dc.loco(*given, store=store, **options)
    assert_same_numbers(dc.loco(*given, store=store, **options), expected)
    assert next(fits) < 30  # of which 20 are needed


@pytest.mark.parametrize(
    "options", [{"split": 0.5}, {"test": "sign"}, {"test": "wilcoxon"}, {"variables": "selected"}, {"repeats": 2}]
)
def test_what_needs_one_split_takes_an_even_one_and_refuses_cv(options):
    result = dc.loco(Lasso(0.1), X, y, **options)
    assert (result.n_test_rows, result.test, "n_folds" in result.attrs) == (60, options.get("test", "z"), False)
    with pytest.raises(dc.InputError, match=f"cv cannot be given with {next(iter(options))}"):
        dc.loco(Lasso(0.1), X, y, cv=5, **options)


def test_the_result_says_what_it_is():
    result = dc.loco(Lasso(1e3), X, y)
    about = {"statistic": "mean", "loss": "absolute", "n_folds": 5, "n_test_rows": 120, "n_variables_used": 0}
    assert about.items() <= result.attrs.items()


@pytest.mark.parametrize("analysis", [dc.loco, dc.variance_importance])
@pytest.mark.parametrize("correction", ["holm", "fdr"])
def test_a_correction_changes_the_adjusted_p_values_alone(analysis, correction):
    usual, result = (analysis(Ridge(), X, y, correction=own, random_state=0) for own in ("bonferroni", correction))
    assert_matches(
        result, INFERENCE, [*usual[list(INFERENCE[:4])].values(), adjusted_p_values(usual.p_value.values, correction)]
    )
    assert not result.p_adjusted.equals(usual.p_adjusted)


@pytest.mark.parametrize(
    ("loss", "meaning"),
    [
        ("poisson", lambda y, mean: 2 * (y * np.log(y / mean) - y + mean)),
        ("gamma", lambda y, mean: 2 * (np.log(mean / y) + y / mean - 1)),
        (dc.Pinball(0.9), pinball),
    ],
)
def test_losses_for_regressors(loss, meaning):
    model, positive = PoissonRegressor(), np.exp(y / 4)
    expected = literal.cross_fitted_loco(
        model, X, positive, FOLDS, [[0]], 0.1, lambda m, X, y: meaning(y, m.predict(X))
    )
    assert_matches(dc.loco(model, X, positive, cv=FOLDS, variables=[0], loss=loss, engine="refit"), INFERENCE, expected)


def brier(y, probabilities):
    return (probabilities[:, 1] - y) ** 2


@pytest.mark.parametrize("loss", [None, "brier", "squared", dc.Loss(brier, needs="probabilities")])
def test_losses_of_probabilities(loss):
    rows, labels = classification(120)
    model, cat = LogisticRegression(), labels == "cat"
    meaning = literal.log if loss is None else lambda model, X, y: brier(y, model.predict_proba(X))
    expected = literal.cross_fitted_loco(model, rows, cat, FOLDS, [[0]], 0.1, meaning)
    assert_matches(dc.loco(model, rows, cat, cv=FOLDS, variables=[0], loss=loss, engine="refit"), INFERENCE, expected)


def test_auc():
    rows, labels = classification(120)
    cat, falls = labels == "cat", []
    for out in (fold == FOLDS for fold in range(4)):
        scores = [
            LogisticRegression().fit(own[~out], cat[~out]).decision_function(own[out]) for own in (rows, rows[:, 1:])
        ]
        falls.append(metrics.roc_auc_score(cat[out], scores[0]) - metrics.roc_auc_score(cat[out], scores[1]))
    result = dc.loco(LogisticRegression(), rows, cat, cv=FOLDS, variables=[0, 2], loss="auc", engine="refit")
    assert result.estimate[0] == pytest.approx(np.average(falls, weights=np.bincount(FOLDS)))
    assert result.lower[0] > 0 > result.lower[1]
    with pytest.raises(dc.InputError, match="AUC"):
        dc.loco(LogisticRegression(), rows, cat, loss="auc", test="sign")


def test_auc_where_the_sample_has_one_class(monkeypatch):
    monkeypatch.setattr("daskconform.importance.sample.SAMPLE_ROWS", 1)
    rows, labels = classification(120)
    result = dc.loco(LogisticRegression(), rows, labels == "cat", cv=FOLDS, variables=[0], loss="auc")
    assert 0 < result.lower < result.upper < 1
