import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import check_estimator

import daskconform as dc


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1500)
    return np.column_stack([y + rng.normal(size=1500), rng.integers(2, size=1500)]), np.array(["a", "b", "c"])[y]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning", "ignore:divide by zero")
def test_scikit_learn_checks():
    outcomes = check_estimator(dc.ConformalClassifier(GaussianNB()), on_fail=None)
    assert len(outcomes) > 40
    assert [(own["check_name"], own["exception"]) for own in outcomes if own["status"] == "failed"] == []


@pytest.mark.parametrize(("score", "more"), [("lac", {"by": 1, "by_class": True}), (dc.RAPS(0.1, 1), {"delta": 0.1})])
def test_it_gives_the_sets_of_the_function(rows, score, more):
    X, y = rows
    model = dc.ConformalClassifier(GaussianNB(), conformity_score=score, random_state=0, **more).fit(X, y)
    found = model.predict_dataset(X[:50])
    sets = dc.conformal_sets(GaussianNB(), X, y, X[:50], score=score, random_state=0, **more)
    xr.testing.assert_identical(found, sets)
    assert_array_equal(model.predict(X[:50]), sets.prediction)
    assert_array_equal(model.predict_set(da.from_array(X[:50], chunks=20)).compute(), sets.in_set)


@pytest.mark.parametrize("groups", [None, np.arange(1500) % 401])
def test_sets_by_thresholds_are_those_by_p_values_even_for_an_unseen_value_of_by(rows, groups):
    X, y = rows[0].round(), rows[1]  # with ties
    model = dc.ConformalClassifier(GaussianNB(), by=1, by_class=True, random_state=0).fit(X, y, groups=groups)
    new, alphas = np.vstack([X[:200], [0, 7]]), [0.1, 0.25, 0.5]
    with pytest.warns(dc.DaskconformWarning, match="where by is 7") as caught:
        assert_array_equal(model.predict_set(new, alphas), model.predict_dataset(new, alphas).in_set)
    assert len(caught) == 2
    with pytest.warns(dc.DaskconformWarning, match="Every set holds"):
        assert model.set_params(by=None).fit(X, y, groups=groups).predict_set(new, 1e-4).all()


def test_sets_and_probabilities_do_not_call_predict(rows, monkeypatch):
    model = dc.ConformalClassifier(GaussianNB()).fit(*rows)
    expected = model.predict_dataset(rows[0])
    monkeypatch.setattr(GaussianNB, "predict", None)
    assert_array_equal(model.predict_set(rows[0]), expected.in_set)
    assert_array_equal(model.predict_proba(rows[0]), model.estimator_.predict_proba(rows[0]))


def test_a_row_has_one_randomised_set_alone_in_any_order_and_in_any_partition(rows):
    X, y = rows
    frame = pd.DataFrame({"x": X[:, 0], "count": X[:, 1].astype(int), "text": np.resize(["u", "v", None], len(X))})
    encoder = make_column_transformer((OneHotEncoder(sparse_output=False), ["text"]), remainder="passthrough")
    model = dc.ConformalClassifier(make_pipeline(encoder, GaussianNB()), conformity_score="aps", random_state=0)
    new, sets = frame[:300], model.fit(frame[300:], y[300:]).predict_set(frame[:300], 0.5)
    assert abs(sets[model.classes_ == y[:300, None]].mean() - 0.5) < 0.1
    assert_array_equal(np.concatenate([model.predict_set(new[i : i + 1], 0.5) for i in range(12)]), sets[:12])
    assert_array_equal(model.predict_set(new.iloc[::-1, ::-1].astype({"count": float}), 0.5), sets[::-1])
    assert_array_equal(model.predict_set(dd.from_pandas(new, npartitions=3), 0.5).compute(), sets)
    assert_array_equal(model.predict_dataset(dd.from_pandas(new[7:], npartitions=2), 0.5).in_set, sets[7:])
