import numpy as np
import pytest

from daskconform.learners import ForwardStepwise
from daskconform.learners.stepwise import forward_steps


def literal_stepwise(X, y, n_steps):
    """Refit least squares with each free column in turn, and keep the best."""

    def fit(columns):
        design = np.column_stack([np.ones(len(y)), X[:, columns]])
        coef = np.linalg.lstsq(design, y)[0]
        return np.sum((y - design @ coef) ** 2), coef

    chosen = []
    for _ in range(n_steps):
        chosen.append(min((j for j in range(X.shape[1]) if j not in chosen), key=lambda j: fit([*chosen, j])[0]))
    coef = np.zeros(X.shape[1])
    intercept, *coef[chosen] = fit(chosen)[1]
    return coef, intercept


def correlated(seed, n, p, shared=1.5):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + shared * rng.normal(size=(n, 1))
    return X, X[:, :3] @ [2, -2, 1] + rng.normal(size=n)


@pytest.mark.parametrize(
    ("n", "p", "n_steps", "shared"), [(60, 8, 8, 1.5), (30, 80, 6, 1.5), (50, 10, 0, 0), (50, 12, 6, 1e4)]
)
def test_agrees_with_refitting_every_column(n, p, n_steps, shared):
    X, y = correlated(0, n, p, shared)
    coef, intercept = literal_stepwise(X, y, n_steps)
    model = ForwardStepwise(n_steps).fit(X, y)
    np.testing.assert_array_equal(model.support_, coef != 0)
    np.testing.assert_allclose(model.predict(X), intercept + X @ coef, atol=1e-8)


@pytest.mark.parametrize("seed", range(20))
def test_a_qr_factor_serves_for_the_rows_even_with_ties(seed):
    # With 8 rows every column ties at the seventh step; copies and sums of columns tie earlier.
    X, y = correlated(seed, 8 if seed % 2 else 40, 12)
    X = np.column_stack([X, 3 * X[:, 0], X[:, 1] - X[:, 2], np.zeros(len(y))])
    X, y = X - X.mean(axis=0), y - y.mean()
    factor = np.linalg.qr(np.column_stack([X, y])[::-1], mode="r")
    from_rows, from_factor = forward_steps(X, y, 15), forward_steps(factor[:, :-1], factor[:, -1], 15)
    np.testing.assert_array_equal(from_rows != 0, from_factor != 0)
    np.testing.assert_allclose(from_factor, from_rows, rtol=1e-6)
    assert np.count_nonzero(from_rows) == min(len(y) - 1, 12)
    assert from_rows[12] == 0


def test_stops_at_an_exact_fit():
    X, _ = correlated(1, 50, 10)
    model = ForwardStepwise(6).fit(X, 4 + 2 * X[:, 7])
    assert list(np.flatnonzero(model.support_)) == [7]


def test_a_small_effect_is_found_beside_a_huge_one():
    X, _ = correlated(2, 50, 10)
    model = ForwardStepwise(2).fit(X, 1e9 * X[:, 4] + X[:, 6])
    np.testing.assert_allclose(model.coef_[[4, 6]], [1e9, 1], rtol=1e-5)
