"""The GLM engine against ``engine="refit"`` at a tight tolerance."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor, TweedieRegressor
from sklearn.model_selection import TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, SplineTransformer, StandardScaler

import daskconform as dc
from daskconform.analysis.call import Call
from daskconform.data.splits import Unsplit
from daskconform.fitting.candidates import Candidates
from daskconform.fitting.fit import plan_fits
from daskconform.runtime.run import Step
from tests.fitting.engines.glm.cases import KINDS, LIBLINEAR, NEWTON, REGRESSORS, awkward, logistic, table
from tests.helpers import ANALYSES, assert_same_numbers, frame

pytestmark = [
    pytest.mark.filterwarnings("ignore::daskconform.DaskconformWarning"),
    pytest.mark.usefixtures("synchronous", "one_thread"),
]
SEEDED = {"deadline": None, "derandomize": True, "database": None, "suppress_health_check": list(HealthCheck)}


def assert_same_cvc(candidates, X, y, engine="glm", atol=1e-6, **options):
    options = {"cv": 3, "random_state": 0, "keep_losses": True} | options
    ours = dc.cvc(candidates, X, y, **options)
    refits = dc.cvc(candidates, X.astype(float) if isinstance(X, np.ndarray) else X, y, engine="refit", **options)
    assert ours.engine == engine
    np.testing.assert_allclose(ours.loss, refits.loss, rtol=atol, atol=atol)
    return ours, refits


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore::scipy.linalg.LinAlgWarning")
@settings(max_examples=20, phases=[Phase.generate], **SEEDED)
@given(
    kind=st.sampled_from(KINDS),
    target=st.sampled_from([0, 2, 3]),
    model=st.integers(0, len(REGRESSORS) - 1),
    seed=st.integers(0, 1000),
)
def test_awkward_tables(either_way, kind, target, model, seed):
    options = [{}, {"fit_intercept": False}, {"class_weight": "balanced"}, {"class_weight": {"a": 3}}, {"C": 100}]
    estimator = logistic(**options[model]) if target else REGRESSORS[model]
    assert_same_cvc([estimator], *awkward(kind, target, seed))


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (logistic(1), 2),
        (logistic(1, fit_intercept=False), 2),
        (logistic(0.5, class_weight="balanced"), 2),
        (logistic(1), 3),
        (logistic(0.5), 4),
        (logistic(0, **LIBLINEAR, class_weight="balanced"), 2),
        (logistic(1, **LIBLINEAR, intercept_scaling=3), 2),
    ],
)
def test_penalties_and_their_zeros(either_way, estimator, target):
    X, y = table(target)
    ours, refits = assert_same_cvc(dc.grid(estimator, C=[0.1, 0.4, 3]), X + 0.5, y)
    np.testing.assert_array_equal(ours.complexity, refits.complexity)


@pytest.mark.parametrize("target", [2, 3])
def test_no_penalty(either_way, target):
    assert_same_cvc(dc.subsets(logistic(C=np.inf), [0, 1]), *table(target))


@pytest.mark.parametrize("loss", ["zero_one", "brier", "auc", dc.Loss(lambda y, p: p[:, 0], needs="probabilities")])
def test_losses_of_classifiers(loss):
    assert_same_cvc(dc.grid(logistic(), C=[0.01, 1]), *table(2), loss=loss)


@pytest.mark.parametrize("loss", ["log", "brier", "zero_one"])
@pytest.mark.parametrize("target", [2, 3])
def test_a_class_that_a_fold_lacks(target, loss):
    X, y = table(target)
    y[0] = "A"
    assert_same_cvc([logistic(), logistic(class_weight="balanced")], X, y, loss=loss)


def test_folds_with_other_classes_share_no_sums(by_passes):
    X, y = table(3)
    y[0] = "A"
    assert_same_cvc([logistic(), logistic(class_weight="balanced")], X, y, sample_weight=1 + np.arange(len(y)) % 3)


def test_forward_folds_and_sampled_rows(either_way):
    assert_same_cvc([logistic()], *table(2, 900), cv=TimeSeriesSplit(3))
    assert_same_cvc([logistic()], *table(2, 900), max_train_rows=100)


@pytest.mark.parametrize("name", ANALYSES)
def test_each_analysis_of_a_regressor(name):
    X, y = table(0, 60)
    ours, refits = (ANALYSES[name](REGRESSORS[0], X, y, X[:5], random_state=0, engine=e) for e in ("auto", "refit"))
    assert ours.engine == "glm"
    assert_same_numbers(ours, refits, 1e-6, 1e-6)


def test_class_sets():
    X, y = table(3)
    ours, refits = (
        dc.conformal_sets(logistic(), X[9:], y[9:], X[:9], random_state=0, engine=e) for e in ("auto", "refit")
    )
    assert ours.engine == "glm"
    assert_same_numbers(ours, refits)


def test_a_variable_that_the_l1_penalty_removes_has_no_importance(either_way):
    result = dc.loco(logistic(1, C=0.03), *table(2, 600), random_state=0)
    assert result.engine == "glm"
    assert result.lower[0] > 0
    assert result.upper[2:].values.tolist() == [0, 0]
    assert result.p_value[2:].values.tolist() == [1, 1]


def test_fits_that_use_no_variable_tie(by_passes):
    result = dc.cvc(dc.grid(logistic(1), C=[1e-5, 1e-4, 1e-3]), *table(2, 900), random_state=0)
    assert result.p_value.values.tolist() == [1, 1, 1]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("fault", ["separated", "one separated level", "collinear", "one class"])
def test_what_has_no_single_optimum_is_refitted(either_way, fault):
    X, y = table(2)
    if fault == "separated":
        y = X[:, 0] > 0
    elif fault == "one separated level":
        X[:, 3] = (y == "b") & (np.arange(len(y)) < 30)
    elif fault == "collinear":
        X[:, 3] = X[:, 0] + X[:, 1]
    else:
        y = np.arange(len(y)) == 0
    engine = "refit" if fault == "one class" else "glm+refit"
    assert_same_cvc([logistic(), logistic(C=np.inf, solver="lbfgs", tol=1e-4)], X, y, engine)


def test_a_penalty_settles_separation(either_way):
    X, _ = table(2)
    assert_same_cvc(dc.grid(logistic(), C=[1, 1e4]), X, X[:, 0] > 0, atol=1e-5)


def test_a_row_far_outside_the_sample(by_passes):
    X, y = table(0, 3000)
    X[1:4, 0] = 2000
    assert_same_cvc([REGRESSORS[0]], X, y, cv=[(np.arange(2900), np.arange(2900, 3000))])


@pytest.mark.parametrize(
    ("estimator", "reason"),
    [
        (LogisticRegression(max_iter=5), "max_iter=5 asks to stop before the optimum"),
        (LogisticRegression(tol=0.1), "tol=0.1 asks to stop before the optimum"),
        (LogisticRegression(solver="liblinear"), "solver='liblinear' does not solve this problem"),
        (LogisticRegression(C=-1), "C=-1 is not covered"),
        (TweedieRegressor(power=3), "power=3 with link='auto' may have several optima"),
    ],
)
def test_the_plan_says_what_is_declined(estimator, reason):
    plan = dc.cvc([estimator], *table(3 if isinstance(estimator, LogisticRegression) else 0), compute=False)
    assert plan.engine == "refit"
    assert reason in " ".join(str(plan).split())


def test_a_subclass_is_refitted():
    class Own(PoissonRegressor):
        pass

    assert dc.cvc([Own()], *table(0), compute=False).engine == "refit"


def test_bad_values_are_named():
    X, y = table(0)
    with pytest.raises(dc.FitError, match=r"GammaRegressor.*0 or negative"):
        dc.cvc([GammaRegressor()], X, np.floor(y))
    holed = frame(X).assign(c=np.where(np.arange(len(X)) == 3, np.inf, X[:, 2]))
    with pytest.raises(dc.InputError, match="'c'"):
        dc.cvc([GammaRegressor()], holed, y)
    with pytest.raises(dc.InputError, match="'c'"):
        dc.conformal_sets(LogisticRegression(), frame(X), y > 3, holed)


def test_a_gap_in_a_held_out_row_excludes_only_those_that_see_it():
    X, y = table(0)
    X[-1, 1] = np.nan
    cv = [(np.arange(100), np.arange(100, 150))]
    result = dc.cvc(dc.subsets(PoissonRegressor(), [0, 1]), X, y, cv=cv, on_error="exclude")
    assert np.isnan(result.mean_loss).values.tolist() == [False, False, True, True]


@pytest.mark.parametrize(("estimator", "target"), [(logistic(), 2), (logistic(), 3), (GammaRegressor(**NEWTON), 0)])
def test_it_gives_ordinary_estimators(estimator, target):
    X, y = table(target)
    X = frame(X + 5)
    rows = dd.from_pandas(X.assign(y=pd.Series(y)), npartitions=2)
    ours, own = dc.CVCSearch(estimator, {"max_iter": [500]}).fit(rows, "y").best_estimator_, clone(estimator).fit(X, y)
    assert type(ours) is type(own)
    assert vars(ours).keys() == vars(own).keys()
    np.testing.assert_allclose(ours.coef_, own.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.intercept_, own.intercept_, atol=1e-6)
    assert ours.score(X, y) == pytest.approx(own.score(X, y))


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (logistic(class_weight="balanced"), 3),
        (logistic(1, **LIBLINEAR, class_weight="balanced"), 2),
        (logistic(0.5, C=0.2), 2),
        (REGRESSORS[3], 0),
    ],
)
def test_weights_with_zeros(either_way, estimator, target):
    X, y = table(target)
    weights = np.random.default_rng(0).integers(0, 4, len(y)) / 2
    call = Call("test", {"options": {"random_state": 0}, "sample_weight": weights})
    rows = call.table(X, y, classes=target > 0)
    plan = plan_fits(call.spec(Candidates.of(estimator), Unsplit(len(y))), rows, call.resources, keep_models=True)
    fitted = call.perform(*plan.steps, Step("", plan.results))
    assert fitted.engine == "glm"
    ours, own = fitted.estimator(), clone(estimator).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(ours.coef_, own.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.intercept_, own.intercept_, atol=1e-6)


def mixed(target):
    """With gaps, an empty column, and levels that some fold lacks."""
    X, y = table(target, 240)
    rng = np.random.default_rng(0)
    town = [f"t{k}" for k in rng.geometric(0.4, len(X)) + (X[:, 1] > 0)]
    columns = {"a": X[:, 0], "gaps": np.where(X[:, 3] > 1, np.nan, 50 + X[:, 2]), "empty": np.nan, "town": town}
    return pd.DataFrame(columns), y


def behind(last, *numeric, **encoding):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), *numeric)
    text = OneHotEncoder(**{"handle_unknown": "ignore"} | encoding)
    front = make_column_transformer((numbers, ["a", "gaps", "empty"]), (text, ["town"]), sparse_threshold=0)
    return make_pipeline(front, last)


@pytest.mark.filterwarnings("ignore:Skipping features", "ignore:Found unknown categories")
@pytest.mark.parametrize(
    ("pipeline", "target"),
    [
        (behind(logistic(), StandardScaler()), 3),
        (behind(logistic(fit_intercept=False), MinMaxScaler(), min_frequency=5), 2),
        (behind(logistic(1, **LIBLINEAR), StandardScaler(), drop="first"), 2),
        (behind(REGRESSORS[0], SplineTransformer(n_knots=3)), 0),
    ],
)
def test_pipelines(either_way, pipeline, target):
    ours, refits = assert_same_cvc([pipeline], *mixed(target))
    np.testing.assert_array_equal(ours.complexity, refits.complexity)


@pytest.mark.filterwarnings("ignore:Skipping features")
def test_a_pipeline_leaves_out_its_columns_and_is_given_back():
    (X, y), pipeline = mixed(2), behind(logistic(), StandardScaler())
    ours, refits = (dc.loco(pipeline, X, y, cv=2, random_state=0, engine=engine) for engine in ("auto", "refit"))
    assert ours.engine == "glm"
    assert_same_numbers(ours, refits, 1e-6, 1e-6)
    best = dc.CVCSearch(pipeline, {"logisticregression__C": [1]}, cv=2).fit(X, y).best_estimator_
    np.testing.assert_allclose(best.predict_proba(X), clone(pipeline).fit(X, y).predict_proba(X), atol=1e-7)


@pytest.mark.filterwarnings("ignore:Skipping features")
def test_a_level_that_the_encoder_refuses():
    with pytest.raises(dc.DaskconformError, match="unknown categories"):
        dc.cvc([behind(logistic(), handle_unknown="error")], *mixed(2))
