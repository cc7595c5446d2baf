import numpy as np
import pytest
from scipy.interpolate import CubicSpline
from sklearn.linear_model import Lasso
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from daskconform.learners import SparseAdditive


def literal_basis(x, new):
    """The natural splines that interpolate each unit vector at the knots, centred on ``x``."""
    knots = np.quantile(np.unique(x), np.linspace(0.05, 0.95, 5))
    curves = CubicSpline(knots, np.eye(5)[:, 1:], bc_type="natural")

    def at(points):
        inside = np.clip(points, knots[0], knots[-1])
        return curves(inside) + (points - inside)[:, None] * curves(inside, 1)

    return at(x) - at(x).mean(axis=0), at(new) - at(x).mean(axis=0)


def literal_spam(X, y, alpha, X_new):
    """Backfitting with soft thresholding (Ravikumar, Lafferty, Liu and Wasserman 2009)."""
    bases, new_bases = zip(*map(literal_basis, X.T, X_new.T), strict=True)
    inverses = [np.linalg.pinv(basis, rcond=1e-10) for basis in bases]
    coef, residual = np.zeros((X.shape[1], 4)), y - y.mean()
    for _ in range(300):
        for j, basis in enumerate(bases):
            residual += basis @ coef[j]
            coef[j] = inverses[j] @ residual
            coef[j] *= max(0, 1 - alpha / np.sqrt(np.mean((basis @ coef[j]) ** 2)))
            residual -= basis @ coef[j]
    return y.mean() + np.einsum("jik,jk->i", new_bases, coef), coef.any(axis=1)


def additive(seed, n, p):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + X[:, 2] + 0.5 * rng.normal(size=n)


@pytest.mark.parametrize(("n", "p", "alpha"), [(100, 5, 0), (100, 8, 0.1), (40, 45, 0.15), (50, 4, 10)])
def test_agrees_with_backfitting(n, p, alpha):
    (X, y), X_new = additive(0, n, p), 2 * additive(1, 30, p)[0]
    X[:, 2] = X[:, 2].round()
    expected, support = literal_spam(X, y, alpha, X_new)
    model = SparseAdditive(alpha).fit(X, y)
    np.testing.assert_array_equal(model.support_, support)
    np.testing.assert_allclose(model.predict(X_new), expected, atol=1e-6)


@pytest.mark.parametrize("binary", [False, True])
def test_two_knots_or_two_values_give_the_standardised_lasso(binary):
    (X, y), X_new = additive(2, 80, 10), additive(3, 20, 10)[0]
    X = (X > 0).astype(float) if binary else X
    lasso = make_pipeline(StandardScaler(), Lasso(0.1, tol=1e-14)).fit(X, y)
    model = SparseAdditive(0.1, n_knots=5 if binary else 2).fit(X, y)
    np.testing.assert_allclose(model.predict(X_new), lasso.predict(X_new), atol=1e-8)


def test_dropping_an_unused_column_leaves_no_solver_noise():
    X, y = additive(4, 60, 40)
    model = SparseAdditive(0.12).fit(X, y)
    unused = np.flatnonzero(~model.support_)
    assert len(unused) > 10
    for column in unused:
        rest = np.delete(X, column, axis=1)
        np.testing.assert_array_equal(SparseAdditive(0.12).fit(rest, y).predict(rest), model.predict(X))
