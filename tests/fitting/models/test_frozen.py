"""A model that was fitted elsewhere gets its own columns, whatever else the table holds."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor

import daskconform as dc
from daskconform.fitting.seeding import clone
from tests.samples import BAND, assert_matches, regression

pytestmark = [
    pytest.mark.strict,
    pytest.mark.usefixtures("synchronous"),
    pytest.mark.filterwarnings("error:X (has|does not have valid) feature names.*Ridge"),
]

ROWS, y = regression()
X = pd.DataFrame(ROWS, columns=["floor area", "age", "noise", "group"])
MIXED = X[["noise", "group", "age", "floor area"]].assign(extra="text")
LIGHTGBM = LGBMRegressor(n_estimators=3, verbose=-1)
MODELS = [
    Ridge(),
    make_pipeline("passthrough", StandardScaler(), Ridge()),
    LIGHTGBM,
    TransformedTargetRegressor(LIGHTGBM),
    XGBRegressor(n_estimators=3),
    CatBoostRegressor(iterations=3, depth=2, allow_writing_files=False, verbose=0),
]


def frozen(model, rows=X, target=y):
    return FrozenEstimator(clone(model).fit(rows, target))


def band(model, rows, **options):
    return dc.split_conformal(model, rows, y, rows[:5], random_state=0, **options)


@pytest.mark.parametrize("model", MODELS)
def test_columns_are_matched_by_name(model):
    model = frozen(model)
    expected = band(model, X)
    np.testing.assert_allclose(expected.prediction, model.predict(X[:5]))
    for rows in MIXED, ROWS, pd.DataFrame(ROWS):
        assert_matches(band(model, rows), BAND, [expected[name] for name in BAND])
    with pytest.raises(dc.InputError, match=r"^The frozen model .* column 'age', which X lacks"):
        band(model, MIXED.drop(columns="age"))


@pytest.mark.parametrize("model", MODELS)
def test_a_model_fitted_on_an_array_takes_columns_by_position(model):
    model = frozen(model, ROWS)
    for rows in X, ROWS:
        np.testing.assert_allclose(band(model, rows).prediction, model.predict(ROWS[:5]))
    with pytest.raises(dc.DaskconformError, match="fitted on 4 columns, but X has 5"):
        band(model, X.assign(extra=0))


@pytest.mark.parametrize("model", [MODELS[2], *MODELS[4:]])
def test_boosters_match_columns_that_are_labelled_by_numbers(model):
    numbered = pd.DataFrame(ROWS)
    model = frozen(model, numbered)
    np.testing.assert_allclose(band(model, numbered[[3, 1, 2, 0]]).prediction, model.predict(numbered[:5]))


def test_spread_and_quantile_models_are_matched_too():
    ends = [frozen(clone(LIGHTGBM).set_params(objective="quantile", alpha=alpha)) for alpha in (0.1, 0.9)]
    for score in dc.Normalized(frozen(LIGHTGBM, X, abs(y - 5))), dc.Quantiles(*ends):
        expected = band(frozen(Ridge()), X, score=score)
        assert_matches(band(frozen(Ridge()), MIXED, score=score), BAND, [expected[name] for name in BAND])


def test_a_column_transformer_does_not_need_the_columns_that_it_drops():
    model = frozen(make_pipeline(make_column_transformer((StandardScaler(), [0, 1])), Ridge()))
    np.testing.assert_allclose(band(model, X[["age", "floor area"]]).prediction, model.predict(X[:5]))


@pytest.mark.parametrize("wrap", [lambda model: model, CalibratedClassifierCV])
def test_a_frozen_classifier(wrap):
    labels = np.where(y > 5, "high", "low")
    model = wrap(frozen(LGBMClassifier(n_estimators=3, verbose=-1), X, labels))
    ordered, mixed = (dc.conformal_sets(model, rows, labels, rows, random_state=0) for rows in (X, MIXED))
    assert ordered.equals(mixed)
