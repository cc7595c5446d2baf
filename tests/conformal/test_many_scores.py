"""Calibration scores that do not fit in one task give the answers of those that do."""

import dask
import dask.array as da
import numpy as np
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import Ridge
from sklearn.preprocessing import PowerTransformer

import daskconform as dc
from daskconform.stats.score_bins import ScoreBins, ScoreRanges
from daskconform.stats.sorted_scores import SortedScores
from tests.helpers import assert_same_numbers
from tests.samples import regression, room_to_sort

pytestmark = [pytest.mark.strict, pytest.mark.usefixtures("synchronous")]

(X, y), X_NEW = regression(6000), regression(30, seed=1)[0]
BOX_COX = TransformedTargetRegressor(Ridge(), transformer=PowerTransformer("box-cox"))


def tilt(rows):
    return np.exp(rows[:, 0]).round(1)


CALLS = {
    "cv+": lambda *data: dc.cv_plus(Ridge(), *data, cv=3, alpha=[0.1, 0.7], random_state=0),
    "cv+ with a spread": lambda *data: dc.cv_plus(Ridge(), *data, cv=2, score=dc.Normalized(Ridge()), random_state=0),
    "shift": lambda *data: dc.split_conformal(
        [Ridge(), Ridge(1e4)], *data, shift=tilt, by=3, score=dc.Signed(), alpha=[0.1, 0.5], random_state=0
    ),
    "groups": lambda *data: dc.split_conformal(Ridge(), *data, groups=np.arange(6000) % 1598, random_state=0),
    "cdf": lambda *data: dc.conformal_distribution(Ridge(), *data, values=[2, 4, 5, 7], by=3, random_state=0),
}


@pytest.fixture
def excerpts(monkeypatch):
    """The length of each excerpt that is made."""
    lengths, make = [], ScoreBins.excerpt

    def excerpt(*arguments):
        found = make(*arguments)
        lengths.append(len(found.values))
        return found

    monkeypatch.setattr(ScoreBins, "excerpt", excerpt)
    return lengths


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("call", CALLS)
def test_the_answer_is_the_same(call, ties, excerpts):
    rows, target, new = (own.round() if ties else own for own in (X, y, X_NEW))
    expected = CALLS[call](rows, target, new)
    assert not excerpts
    with room_to_sort(2000):
        found = CALLS[call](da.from_array(rows, chunks=(700, 4)), target, da.from_array(new, chunks=(20, 4))).compute()
    assert 0 < max(excerpts) < 2000
    assert_same_numbers(found, expected)


def test_new_rows_are_cut_until_their_excerpts_fit(excerpts):
    with room_to_sort(2000):
        found = CALLS["cdf"](X, y, X_NEW)
    assert len(excerpts) > 1
    assert_same_numbers(found, CALLS["cdf"](X, y, X_NEW))


def test_each_fold_may_have_its_own_scale(excerpts):
    data, options = (BOX_COX, X[:, :1], np.exp(y / 4), X_NEW[:4, :1]), {"cv": 2, "random_state": 0}
    expected = dc.cv_plus(*data, **options)
    with room_to_sort(5000):
        assert_same_numbers(dc.cv_plus(*data, **options), expected)
    assert excerpts


@pytest.mark.parametrize("call", ["cv+", "cdf", "groups"])
def test_on_a_cluster(call, client):
    with room_to_sort(2000):
        found = CALLS[call](X, y, da.from_array(X_NEW, chunks=(20, 4))).compute()
    assert_same_numbers(found, CALLS[call](X, y, X_NEW))


@pytest.mark.parametrize("seed", range(20))
def test_an_excerpt_counts_as_all_the_scores_do(seed):
    rng = np.random.default_rng(seed)
    scores, strata = rng.normal(size=(2, 200)).round(seed % 3), rng.integers(3, size=200)
    weights = rng.integers(4, size=200) * np.repeat([1.0, 8.0], 100)
    parts = [SortedScores.of(scores[:, own], strata[own], 4, weights[own]) for own in np.split(np.arange(200), [1, 90])]
    edges = ScoreBins.choose_edges(*(ScoreBins.sample(part, 11) for part in parts))
    first, *others = (ScoreBins.of(part, edges) for part in parts)
    bins, segments, queries = sum(others, first), rng.integers(-1, 8, size=9), 2 * rng.normal(size=9).round(seed % 3)
    needed = np.flatnonzero(bins.holding(ScoreRanges(segments, queries, queries)))
    excerpt = bins.excerpt(*(bins.contents(part, needed) for part in parts))
    for inclusive, is_below in [(False, np.less), (True, np.less_equal)]:
        expected = [
            weights[(strata == own % 4) & is_below(scores[own // 4], query)].sum() * (own >= 0)
            for own, query in zip(segments, queries, strict=True)
        ]
        np.testing.assert_allclose(excerpt.count_below(segments, queries, inclusive) * excerpt.unit, expected)


@pytest.mark.parametrize(("labels", "new"), [(100_000, 1), (1, 300_000)])
def test_too_many_thresholds_or_ends_are_refused_at_once(labels, new):
    rows, alphas = np.arange(100_000.0)[:, None] % labels, np.arange(1, 1001) / 1001
    with dask.config.set({"daskconform.worker-memory": "4GB"}), pytest.raises(dc.TooLargeError):
        dc.split_conformal(Ridge(), rows, rows[:, 0], np.zeros((new, 1)), alpha=alphas, by=0, compute=False)


@pytest.mark.parametrize("option", ["shift", "groups"])
def test_a_band_from_the_upper_scores_alone_is_that_from_all(option):
    rng = np.random.default_rng(5)
    X = rng.normal(size=(40_000, 2))
    y = X[:, 0] + np.exp(X[:, 1] / 2) * rng.normal(size=len(X))
    given = {"shift": lambda rows: np.exp(-rows[:, 1]), "groups": rng.integers(300, size=len(X)) ** 2 // 300}
    options = {option: given[option], "random_state": 0}
    for score, widest in (dc.Absolute(), 0.99), (dc.Signed(), 0.6):
        few, more = (
            dc.split_conformal(Ridge(), X, y, X[:50], alpha=alpha, score=score, **options)
            for alpha in ([0.1], [0.1, widest])
        )
        np.testing.assert_array_equal(few.upper, more.upper.sel(alpha=[0.1]))
        np.testing.assert_array_equal(few.lower, more.lower.sel(alpha=[0.1]))
