"""Mapping intervals back from a transformed scale."""

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PowerTransformer, QuantileTransformer, StandardScaler

from daskconform.stats.monotone import MonotoneTransform

pytestmark = pytest.mark.strict

Y = np.random.default_rng(0).beta(1.2, 5, size=200)


def functions(forward, backward):
    return FunctionTransformer(forward, backward, check_inverse=False)


def monotone(transformer, y=Y):
    return MonotoneTransform.of(transformer.fit(y[:, None]), y.min(), y.max())


@pytest.mark.parametrize(
    ("transformer", "limits"),
    [
        (functions(np.log, np.exp), (0, np.inf)),
        (functions(np.log, lambda z: 1.2 * np.exp(z)), (0, np.inf)),  # corrected for bias, so no true inverse
        (functions(np.log1p, np.expm1), (-1, np.inf)),
        (functions(np.sqrt, np.square), (0, np.inf)),
        (functions(np.square, np.sqrt), (0, np.inf)),
        (functions(np.exp, np.log), (-np.inf, np.inf)),
        (functions(np.reciprocal, np.reciprocal), (0, np.inf)),
        (functions(np.negative, np.negative), (-np.inf, np.inf)),
        (functions(logit, expit), (0, 1)),
        (functions(lambda y: np.round(10 * y), lambda z: z / 10), (-np.inf, np.inf)),
        (make_pipeline(functions(np.log, np.exp), StandardScaler()), (0, np.inf)),
        (PowerTransformer("box-cox"), (0, np.inf)),
        (PowerTransformer(), (-np.inf, np.inf)),
        (QuantileTransformer(n_quantiles=20), (-np.inf, np.inf)),
    ],
)
def test_the_ends_are_those_of_the_set_of_y_within_the_bounds(transformer, limits):
    g = monotone(transformer)
    assert g.limits == limits
    values = g(Y)
    bounds = np.concatenate([values, np.linspace(2 * values.min() - values.max(), 2 * values.max() - values.min(), 99)])
    lower, upper = g.lower(bounds)[:, None], g.upper(bounds)[:, None]
    assert (lower <= Y)[values >= bounds[:, None]].all()
    assert (upper >= Y)[values <= bounds[:, None]].all()
    reached = (values.min() <= bounds) & (bounds <= values.max())
    assert (lower > Y - 1e-9)[(values < bounds[:, None]) & reached[:, None]].all()
    assert (upper < Y + 1e-9)[(values > bounds[:, None]) & reached[:, None]].all()
    assert (g.lower(np.array([-1e200])), g.upper(np.array([1e200]))) == limits
    assert (g.lower(np.array([-np.inf])), g.upper(np.array([np.inf]))) == (-np.inf, np.inf)


@pytest.mark.parametrize("function", [np.square, np.reciprocal, np.log, np.abs, np.zeros_like])
def test_a_transform_that_turns_or_fails_within_the_range_of_y_is_not_used(function):
    assert monotone(functions(function, function), Y - 0.1) is None


def test_a_row_with_no_band_gets_none():
    transform, ends = monotone(functions(np.log, np.exp)), np.array([np.nan, 0.0])
    np.testing.assert_allclose([transform.lower(ends), transform.upper(ends)], [[np.nan, 1]] * 2)
