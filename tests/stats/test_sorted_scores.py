import numpy as np
import pytest

from daskconform.stats.sorted_scores import SortedScores

RNG = np.random.default_rng(0)
STRATA = [
    RNG.normal(size=900),
    [],
    RNG.integers(5, size=700),
    np.exp(RNG.normal(size=400) * 30),
    [1.0] * 50,
    [-np.inf, 0.0, 1.0, np.inf],
    [-1e308, 0.0, 1e308],
    [0.0, 5e-324],
    [2.0],
]


@pytest.mark.parametrize("inclusive", [False, True])
@pytest.mark.parametrize("step", [1, 500], ids=["by the index", "too few for it"])
def test_counts_are_those_of_numpy(inclusive, step):
    values, strata = np.concatenate(STRATA), np.repeat(np.arange(len(STRATA)), [len(own) for own in STRATA])
    scores = SortedScores.of(values[None], strata, len(STRATA))
    queries = np.concatenate([values, np.nextafter(values, 9), np.nextafter(values, -9)])[::step]
    for segment, own in [*enumerate(STRATA), (-1, [])]:
        expected = np.searchsorted(np.sort(own), queries, "right" if inclusive else "left")
        np.testing.assert_array_equal(scores.count_below(segment, queries, inclusive), expected)


@pytest.mark.parametrize("n_strata", [1, 3])
@pytest.mark.parametrize("kind", ["smooth", "tied", "a heavy row that a sample misses", "no weight"])
def test_rounding_up_low_scores_changes_no_threshold(kind, n_strata):
    rng, alphas, rows = np.random.default_rng(1), np.array([0.01, 0.1, 0.2]), 60_000
    values, strata = rng.normal(size=(2, rows)), rng.integers(n_strata, size=rows)
    weights, sizes = rng.exponential(size=rows) * np.exp(-values[0]), rng.integers(1, 9, size=rows)
    if kind == "tied":
        values = values.round()
    elif kind == "no weight":
        weights[:] = 0
    elif kind != "smooth":
        values[:, 1], weights[1] = -9, 1e9
    new = np.resize(np.arange(n_strata), 12), np.append(0, np.geomspace(1e-3, 1e4, 11))
    whole, rounded = (SortedScores.of(values, strata, n_strata, weights, level) for level in (0, 0.8))
    np.testing.assert_array_equal(rounded.weighted_thresholds(alphas, *new), whole.weighted_thresholds(alphas, *new))
    if kind == "smooth":
        assert len(np.unique(rounded.values)) < 0.7 * len(whole.values)
    whole, rounded = (SortedScores.of_groups(values, strata, n_strata, sizes, level) for level in (0, 0.8))
    np.testing.assert_array_equal(rounded.thresholds(alphas), whole.thresholds(alphas))
    np.testing.assert_array_equal(rounded.counts, whole.counts)


@pytest.mark.parametrize("level", [0, 0.9])
def test_infinite_scores_count(level):
    scores, strata = np.random.default_rng(0).normal(size=(1, 20_000)), np.zeros(20_000, int)
    scores[0, :1600] = np.inf
    found = SortedScores.of(scores, strata, 1, np.ones(20_000), level)
    assert found.weighted_thresholds(np.array([0.1]), strata[:1], np.ones(1)).item() == np.sort(scores[0])[18_000]
