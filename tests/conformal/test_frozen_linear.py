"""Frozen linear models, against their own predictions."""

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import daskconform as dc
from tests.helpers import assert_same_numbers, frame, regression

pytestmark = [pytest.mark.strict, pytest.mark.usefixtures("synchronous")]

X, y = regression()


@pytest.mark.parametrize("form", [np.asarray, frame, np.float32])
def test_the_band_is_that_of_predict(form):
    models = [FrozenEstimator(own.fit(frame(X) if form is frame else X, y)) for own in (Ridge(), Lasso(0.1))]
    data = models, form(X), y, form(X[:9])
    fast, slow = (dc.split_conformal(*data, split=range(0, 120, 3), engine=own) for own in ("auto", "refit"))
    assert fast.engine == "linear"
    assert_same_numbers(fast, slow)


@pytest.mark.parametrize("form", [np.asarray, frame])
@pytest.mark.parametrize("edges", [[0.5], [0.2, 0.5, 0.7]])
def test_the_sets_are_those_of_predict_proba(form, edges):
    labels = np.array(list("dcba"))[np.digitize(y, np.quantile(y, edges))]
    model, new = LogisticRegression().fit(form(X), labels), form(np.vstack([X[:30], 1e4 * X[:3]]))
    data, options = (FrozenEstimator(model), form(X), labels, new), {"score": "aps", "random_state": 0}
    fast, slow = (dc.conformal_sets(*data, split=range(0, 120, 3), engine=own, **options) for own in ("auto", "refit"))
    assert fast.engine == "linear"
    assert fast.equals(slow)
    fitted = dc.ConformalClassifier(FrozenEstimator(model)).fit(form(X), labels)
    np.testing.assert_allclose(fitted.predict_proba(new), model.predict_proba(new), atol=1e-14)
    with pytest.raises(ValueError, match=r"missing|NaN"):
        fitted.predict_set(new * np.array([1, np.nan, 1, 1]))


def test_a_class_that_the_model_never_saw_has_probability_0():
    model, labels = FrozenEstimator(LogisticRegression().fit(X, 2 * (y > np.median(y)))), np.arange(len(y)) % 3
    assert (dc.ConformalClassifier(model).fit(X, labels).predict_proba(X)[:, 1] == 0).all()


def test_other_columns_are_matched_and_a_gap_is_named():
    model = FrozenEstimator(Ridge().fit(frame(X), y))
    plain, moved = (dc.split_conformal(model, frame(X)[list(own)], y, frame(X)) for own in ("abcd", "dcba"))
    assert_same_numbers(moved, plain)
    with pytest.raises(dc.InputError, match="'c'"):
        dc.split_conformal(model, frame(X).assign(c=np.nan), y, frame(X))


@pytest.mark.parametrize("targets", [(), (2,)])
def test_any_other_frozen_model_is_given_a_block_at_a_time(monkeypatch, targets):
    rng, lengths, predict = np.random.default_rng(0), [], Ridge.predict
    X, y = rng.normal(size=(120, 4)), rng.normal(size=(120, *targets))
    model = FrozenEstimator(make_pipeline(StandardScaler(), Ridge()).fit(X, y))
    expected = dc.split_conformal(model, X, y, X, random_state=0)
    monkeypatch.setattr(Ridge, "predict", lambda self, rows: lengths.append(len(rows)) or predict(self, rows))
    monkeypatch.setattr("daskconform.data.table.BLOCK_BYTES", X.nbytes // 3)
    np.testing.assert_allclose(dc.split_conformal(model, X, y, X, random_state=0).upper, expected.upper)
    assert max(lengths) <= len(X) / 2
    assert sum(lengths) == 2 * len(X)
