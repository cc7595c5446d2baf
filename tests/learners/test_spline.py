import numpy as np
import pytest
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq

from daskconform.learners import SmoothingSpline


def literal_term(x, df):
    """Green and Silverman's matrices: rows to distinct values, and the penalty that gives trace ``df``."""
    knots = np.unique(x)
    incidence, h = (x[:, None] == knots).astype(float), np.diff(knots)
    Q = np.diff(np.diff(np.eye(len(knots)), axis=0) / h[:, None], axis=0)
    R = np.diag((h[:-1] + h[1:]) / 3) + np.diag(h[1:-1] / 6, 1) + np.diag(h[1:-1] / 6, -1)
    K, W = Q.T @ np.linalg.solve(R, Q), incidence.T @ incidence
    log_penalty = brentq(lambda t: np.trace(np.linalg.solve(W + np.exp(t) * K, W)) - df, -20, 10)
    return incidence, np.exp(log_penalty) * K


def literal_fit(X, y, df):
    """Each column's values at its knots, and the fitted values."""
    incidences, penalties = zip(*(literal_term(x, df) for x in X.T), strict=True)
    design = np.hstack(incidences)
    system, start = design.T @ design, 0
    for penalty in penalties:
        system[start : start + len(penalty), start : start + len(penalty)] += penalty
        start += len(penalty)
    values = np.linalg.lstsq(system, design.T @ y, rcond=1e-13)[0]
    return values, design @ values


def smoother_matrix(x, df):
    return np.column_stack([SmoothingSpline(df).fit(x, y).predict(x) for y in np.eye(len(x))])


@pytest.mark.parametrize("df", [2.5, 6, 20])
def test_agrees_with_the_textbook_formula_on_tied_x(df):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 4, size=(120, 1)).round(1)
    y = np.sin(2 * x[:, 0]) + rng.normal(size=120)
    curve = CubicSpline(np.unique(x), literal_fit(x, y, df)[0], bc_type="natural")
    new = np.linspace(-3, 9, 200)
    inside = np.clip(new, x.min(), x.max())
    expected = curve(inside) + (new - inside) * curve(inside, 1)
    np.testing.assert_allclose(SmoothingSpline(df).fit(x, y).predict(new[:, None]), expected, atol=1e-7)


@pytest.mark.parametrize(("n", "p"), [(80, 3), (25, 12)])
def test_several_columns_give_the_additive_spline(n, p):
    rng = np.random.default_rng(1)
    X = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1))).round(1)
    X[:, 2] = X[:, 1]
    y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + rng.normal(size=n)
    X = (X * 3).round()
    np.testing.assert_allclose(SmoothingSpline(5).fit(X, y).predict(X), literal_fit(X, y, 5)[1], atol=1e-7)


@pytest.mark.parametrize("skewed", [False, True])
def test_fewer_knots_than_values_change_little(skewed):
    rng = np.random.default_rng(2)
    x = (rng.lognormal(size=(400, 1)) if skewed else rng.uniform(0, 6, size=(400, 1))).round(2)
    y = np.sin(x[:, 0]) + rng.normal(size=400)
    model = SmoothingSpline(10).fit(x, y)
    np.testing.assert_allclose(model.predict(x), literal_fit(x, y, 10)[1], atol=0.003)


@pytest.mark.parametrize("oddity", ["none", "outlier", "near ties", "skewed"])
def test_is_a_symmetric_linear_smoother_of_trace_df(oddity):
    rng = np.random.default_rng(3)
    x = rng.normal(size=(60, 1))
    if oddity == "outlier":
        x[0] = -1e6
    elif oddity == "near ties":
        x = x.round(1) + 10.0 ** rng.integers(-16, -3, size=x.shape)
    elif oddity == "skewed":
        x = np.exp(3 * x)
    smoother, y = smoother_matrix(x, 7), rng.normal(size=60)
    assert np.trace(smoother) == pytest.approx(7, abs=1e-6)
    np.testing.assert_allclose(smoother, smoother.T, atol=1e-9)
    np.testing.assert_allclose(SmoothingSpline(7).fit(x, y).predict(x), smoother @ y, atol=1e-11)


def test_the_extremes_of_df_are_a_line_and_the_means_at_each_value():
    x, y = np.repeat([0.0, 1, 3, 4, 8], 2), np.random.default_rng(4).normal(size=10)
    line, means = (SmoothingSpline(df).fit(x[:, None], y).predict(x[:, None]) for df in (2, 9))
    np.testing.assert_allclose(line, np.polyval(np.polyfit(x, y, 1), x), atol=1e-13)
    np.testing.assert_allclose(means, y.reshape(5, 2).mean(axis=1).repeat(2), atol=1e-13)
