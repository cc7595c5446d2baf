"""Outlier p-values against their definition, and the false discovery rate by simulation."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.stats import false_discovery_control
from sklearn.ensemble import IsolationForest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.neighbors import KernelDensity, LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import daskconform as dc
from daskconform.conformal import sorted_parts
from daskconform.conformal.conformal_outliers import conformal_outliers
from tests.helpers import frame, in_chunks

pytestmark = [pytest.mark.strict, pytest.mark.usefixtures("synchronous")]

RNG = np.random.default_rng(0)
X, TRUTH = RNG.normal(size=(400, 4)).round(), np.arange(100) < 20
NEW = RNG.normal(size=(100, 4)).round() + 3 * TRUTH[:, None]


@pytest.mark.parametrize(
    "detector",
    [
        IsolationForest(n_estimators=10, random_state=0),
        make_pipeline(StandardScaler(), LocalOutlierFactor(novelty=True)),
        KernelDensity(kernel="tophat", bandwidth=2.5),  # gives ties, and -inf
    ],
)
def test_p_values_and_flags_follow_their_definitions(detector):
    results = {c: conformal_outliers(detector, X, NEW, split=range(201), correction=c) for c in ("fdr", None)}
    old, new = (detector.fit(X[:201]).score_samples(rows) for rows in (X[201:], NEW))
    p_values = (1 + (old <= new[:, None] + 1e-13).sum(axis=1)) / 200
    np.testing.assert_allclose(results["fdr"].p_value, p_values)
    assert results["fdr"].is_outlier.values.tolist() == (false_discovery_control(p_values) <= 0.1 + 1e-12).tolist()
    assert results[None].is_outlier.values.tolist() == (p_values <= 0.1).tolist()
    frozen = conformal_outliers(FrozenEstimator(detector), X[201:], NEW)
    np.testing.assert_allclose(frozen.p_value, p_values)


@pytest.mark.parametrize("as_frame", [False, True])
def test_chunks_parts_a_cluster_and_a_store_change_nothing(client, store, monkeypatch, as_frame):
    old, new = (frame(X), frame(NEW)) if as_frame else (X, NEW)
    with dask.config.set(scheduler="synchronous"):
        expected = conformal_outliers(KernelDensity(), old, new, random_state=0)
    monkeypatch.setattr(sorted_parts, "_room", lambda resources: 64)
    lazy = in_chunks(old, [9, 0, 391]), in_chunks(new, [60, 40])
    found = conformal_outliers(KernelDensity(), *lazy, random_state=0, store=store)
    np.testing.assert_allclose(found.p_value, expected.p_value)
    assert found.is_outlier.values.tolist() == expected.is_outlier.values.tolist()


class Distance:
    def fit(self, X, y=None):
        self.centre = X.mean(axis=0)
        return self

    def decision_function(self, X):
        return -np.abs(X - self.centre).sum(axis=1)


def test_the_false_discovery_rate_is_held_where_flagging_each_row_alone_is_not():
    rng, truth, rates = np.random.default_rng(1), np.arange(100) < 10, []
    for seed in range(150):
        old, new = rng.normal(size=(1000, 2)), rng.normal(size=(100, 2)) + 3 * truth[:, None]
        result = conformal_outliers(Distance(), old, new, alpha=0.2, random_state=seed)
        rates.append(
            [(flags & ~truth).sum() / max(flags.sum(), 1) for flags in (result.is_outlier, result.p_value <= 0.2)]
        )
    controlled, alone = np.mean(rates, axis=0)
    assert 0.14 < controlled < 0.2 < 0.5 < alone


def test_evaluation_and_pictures():
    result = conformal_outliers(KernelDensity(), X, NEW, random_state=0)
    flags, found = result.is_outlier.values, dc.evaluate(result, TRUTH)
    expected = [1 - flags[~TRUTH].mean(), flags[TRUTH].mean(), 1 - TRUTH[flags].mean()]
    np.testing.assert_allclose([found.coverage, found.power, found.false_discovery_proportion], expected)
    assert f"flagged ({flags.sum()})" in [text.get_text() for text in dc.plot(result, y=TRUTH).legends[0].get_texts()]
    assert dc.plot(dc.evaluate(result, TRUTH, by=np.arange(100) % 2)).axes
    with pytest.raises(dc.InputError, match="True or 1 for an outlier"):
        dc.evaluate(result, 1 - 2 * TRUTH)


def test_what_cannot_work_is_named():
    with pytest.raises(dc.InputError, match="novelty=True"):
        conformal_outliers(LocalOutlierFactor(), X, NEW)
    with pytest.warns(dc.DaskconformWarning, match="No row can be flagged.*at least 9"):
        assert not conformal_outliers(KernelDensity(), X[:10], NEW).is_outlier.any()


@pytest.mark.parametrize(
    ("correction", "message"), [("fdr", "either none or at least 50"), ("bonferroni", "at least 9,999 calibration")]
)
def test_too_few_calibration_rows_to_flag_a_glaring_outlier_are_named(correction, message):
    old, new = np.split(np.random.default_rng(2).normal(size=(1400, 2)), [400])
    new[0] = 50
    with pytest.warns(dc.DaskconformWarning, match=message):
        assert not conformal_outliers(Distance(), old, new, correction=correction, random_state=0).is_outlier.any()


def test_lazy_texts():
    texts = pd.Series(["red apple", "green apple", "red pear"] * 20)
    detector = make_pipeline(CountVectorizer(), IsolationForest(n_estimators=3))
    lazy = dd.from_pandas(texts, npartitions=2)
    expected, found = (conformal_outliers(detector, own, own, random_state=0) for own in (texts, lazy))
    np.testing.assert_allclose(found.p_value, expected.p_value)
