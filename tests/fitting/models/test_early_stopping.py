import lightgbm
import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost
from catboost import CatBoostClassifier, CatBoostRegressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import daskconform as dc
from daskconform.fitting.models.arguments import FitArguments
from daskconform.fitting.models.early_stopping import evaluation_rows, stops_early
from daskconform.fitting.models.model import fit_model, predicting_step
from daskconform.fitting.seeding import clone
from tests.samples import classification, regression

X, y = regression(200)
XGBOOST = xgboost.XGBRegressor(
    n_jobs=1, n_estimators=50, max_depth=2, learning_rate=1, early_stopping_rounds=2, random_state=0
)
LIGHTGBM = lightgbm.LGBMRegressor(
    n_estimators=50, learning_rate=1, early_stopping_round=2, verbose=-1, n_jobs=1, random_state=0
)
CATBOOST = CatBoostRegressor(
    thread_count=1, iterations=50, depth=3, learning_rate=1, early_stopping_rounds=2, random_state=0
)


def best_round(booster):
    return booster.best_iteration if hasattr(booster, "best_iteration") else booster.best_iteration_


@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated", "ignore:X does not have valid feature")
@pytest.mark.parametrize("model", [XGBOOST, LIGHTGBM, CATBOOST])
def test_it_is_the_fit_with_that_evaluation_set_written_out(model, capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ours = fit_model(make_pipeline(StandardScaler(), clone(model)), X, y).estimator
    assert capfd.readouterr().out == ""
    scaled, held = StandardScaler().fit_transform(X), evaluation_rows(model, y, {})
    theirs = clone(model).fit(scaled[~held], y[~held], eval_set=[(scaled[held], y[held])])
    np.testing.assert_allclose(ours.predict(X), theirs.predict(scaled))
    assert held.sum() == 20
    assert best_round(ours[-1]) < 40


@pytest.mark.parametrize("routing", [False, True])
def test_weights_are_divided_with_the_rows(routing):
    weights, held = np.linspace(0, 2, len(y)), evaluation_rows(XGBOOST, y, {})
    with sklearn.config_context(enable_metadata_routing=routing):
        last = clone(XGBOOST).set_fit_request(sample_weight=True) if routing else clone(XGBOOST)
        ours = fit_model(make_pipeline("passthrough", last), X, y, arguments=FitArguments(weights)).estimator
    evaluation = {"eval_set": [(X[held], y[held])], "sample_weight_eval_set": [weights[held]], "verbose": False}
    theirs = clone(XGBOOST).fit(X[~held], y[~held], sample_weight=weights[~held], **evaluation)
    assert ours[-1].evals_result() == theirs.evals_result()


@pytest.mark.parametrize("y", [y, np.column_stack([y, -y])], ids=["one target", "two targets"])
def test_on_a_transformed_target(y):
    ours = fit_model(TransformedTargetRegressor(clone(XGBOOST), func=np.arcsinh, inverse_func=np.sinh), X, y).estimator
    theirs = fit_model(clone(XGBOOST), X, np.arcsinh(y)).estimator
    np.testing.assert_allclose(ours.predict(X), np.sinh(theirs.predict(X)))


@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
@pytest.mark.parametrize(
    ("model", "params"),
    [
        (xgboost.XGBClassifier(n_jobs=1, learning_rate=1, callbacks=[xgboost.callback.EarlyStopping(2)]), {}),
        (
            lightgbm.LGBMClassifier(learning_rate=1, verbose=-1, n_jobs=1),
            {"callbacks": [lightgbm.early_stopping(2, verbose=False)]},
        ),
        (
            CatBoostClassifier(thread_count=1, iterations=99, depth=3, learning_rate=1, cat_features=["site"]),
            {"early_stopping_rounds": 2},
        ),
    ],
)
def test_classifiers_that_ask_in_other_ways(model, params):
    rows, labels = classification()
    frame = pd.DataFrame(rows).add_prefix("x")
    frame = frame.assign(site="a") if isinstance(model, CatBoostClassifier) else frame
    fitted = fit_model(clone(model), frame, labels, arguments=FitArguments(params=params)).estimator
    assert best_round(predicting_step(fitted)) < 30
    assert (fitted.predict(frame).ravel() == labels).mean() > 0.6


def test_a_given_evaluation_set_is_left_alone():
    assert stops_early(make_pipeline(XGBOOST), {})
    assert not stops_early(make_pipeline(XGBOOST), {"xgbregressor__eval_set": [(X, y)]})
    assert not stops_early(lightgbm.LGBMRegressor(early_stopping_round=0), {})


def test_whole_groups_or_the_latest_times():
    groups, order = np.repeat([f"g{i}" for i in range(40)], 5), np.random.default_rng(0).permutation(200)
    held = evaluation_rows(XGBOOST, y, {"groups": groups})
    assert held.sum() == 20
    assert not set(groups[held]) & set(groups[~held])
    np.testing.assert_array_equal(evaluation_rows(XGBOOST, y, {"groups": groups[order]}), held[order])
    np.testing.assert_array_equal(evaluation_rows(XGBOOST, y, {"time": order // 4}), order >= 180)


def test_no_class_is_only_evaluated_on():
    model = xgboost.XGBClassifier(random_state=0)
    held = evaluation_rows(model, np.arange(200) % 2, {})
    labels = np.where(np.arange(200) == held.argmax(), 2, np.arange(200) % 2)
    assert np.flatnonzero(evaluation_rows(model, labels, {}) != held).tolist() == [held.argmax()]


def test_rows_that_cannot_be_divided_are_refused():
    with pytest.raises(dc.InputError, match="Turn early stopping off"):
        evaluation_rows(XGBOOST, y, {"time": np.zeros(200)})
