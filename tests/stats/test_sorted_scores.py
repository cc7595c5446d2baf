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
