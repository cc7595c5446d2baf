"""Quantile tracking against its definition, one step at a time."""

import math

import numpy as np
import pytest

from daskconform.stats.ranks import conformal_rank
from daskconform.stats.tracking import QuantileTracker


def window_threshold(steps, scores, alpha):
    size = max(100, math.ceil(10 / alpha))
    latest = np.sort(scores[steps >= np.sort(steps)[-size]] if len(steps) > size else scores)
    rank = conformal_rank(len(latest), alpha)
    return latest[rank - 1] if rank <= len(latest) else np.nan


def literal(series, steps, scores, alpha, horizon):
    thresholds = np.full(len(steps), np.nan)
    for step in np.unique(steps):
        known = steps <= step - horizon
        for one in np.unique(series[steps == step]):
            own = known & (series == one)
            base = window_threshold(steps[own], scores[own], alpha)
            base = window_threshold(steps[known], scores[known], alpha) if np.isnan(base) else base
            banded = own & ~np.isnan(thresholds)
            _, which, counts = np.unique(steps[banded], return_inverse=True, return_counts=True)
            shares = np.bincount(which, (scores > thresholds)[banded]) / counts
            thresholds[(steps == step) & (series == one)] = base * np.exp(0.2 / horizon**0.5 * (shares - alpha).sum())
    return thresholds


def in_pieces(series, steps, scores, alphas, horizon, edges):
    tracker, found = QuantileTracker.start(np.array(alphas), horizon), np.empty((len(steps), len(alphas)))
    pieces = np.digitize(steps, edges)
    for piece in range(len(edges) + 1):
        own = pieces == piece
        tracker, thresholds = tracker.advance(series[own], steps[own], scores[None, own])
        found[own] = thresholds[0]
    return tracker, found


@pytest.mark.parametrize("horizon", [1, 7])
@pytest.mark.parametrize(("n_series", "n_steps", "rows"), [(1, 400, 500), (1, 30, 900), (3, 300, 1200), (40, 25, 600)])
def test_thresholds_follow_the_definition_however_the_steps_arrive(n_series, n_steps, rows, horizon):
    rng = np.random.default_rng(rows)
    series, steps = rng.integers(n_series, size=rows), rng.integers(n_steps, size=rows)
    steps = np.where(series == 2, n_steps // 2 + steps // 2, steps)  # starts late
    scores = (0.1 + rng.exponential(size=rows) * (1 + series + 5 * (steps > n_steps / 2))).round(1)
    expected = np.column_stack([literal(series, steps, scores, alpha, horizon) for alpha in (0.05, 0.3)])
    assert np.isnan(expected).any()
    for edges in ([], [n_steps // 2], np.arange(1, n_steps, 3)):
        np.testing.assert_allclose(in_pieces(series, steps, scores, [0.05, 0.3], horizon, edges)[1], expected, 1e-12)


def test_a_forecast_knows_every_step_and_an_unseen_series_borrows():
    rng = np.random.default_rng(0)
    series, steps, scores = np.arange(600) % 2, np.arange(600) // 2, rng.exponential(size=600)
    tracker, _ = in_pieces(series, steps, scores, [0.1], 5, [100, 200])
    later = literal(np.r_[series, 0, 1, 2], np.r_[steps, 304, 304, 304], np.r_[scores, 0, 0, 0], 0.1, 5)
    np.testing.assert_allclose(tracker.forecast(3)[0, :, 0], later[-3:])
    assert len(tracker.steps) == 2 * (100 + 4)


SEQUENCES = {
    "abrupt shifts": lambda noise: np.abs(noise) * np.repeat([1, 1000, 0.001, 50], 1500),
    "growing": lambda noise: np.exp(np.arange(len(noise)) / 200),
    "zero at first": lambda noise: np.abs(noise) * (np.arange(len(noise)) > 100),
    "negative at first": lambda noise: noise - 5 * (np.arange(len(noise)) < 3000),
}


@pytest.mark.parametrize("horizon", [1, 9])
@pytest.mark.parametrize("name", SEQUENCES)
def test_the_long_run_miss_rate_is_alpha_plus_a_vanishing_term(name, horizon):
    scores, steps = SEQUENCES[name](np.random.default_rng(0).normal(size=6000)), np.arange(6000)
    tracker, thresholds = in_pieces(0 * steps, steps, scores, [0.1], horizon, [])
    missed = (scores > thresholds[:, 0])[~np.isnan(thresholds[:, 0]) & (steps < tracker.steps[0])]
    assert missed.mean() == pytest.approx(0.1 + tracker.log_scales.item() / (tracker.learning_rate * len(missed)))
    assert missed.mean() == pytest.approx(0.1, abs=0.005)


@pytest.mark.parametrize("share", [0, 0.02])
def test_a_series_that_was_long_predicted_exactly_is_soon_covered_again(share):
    rng, steps = np.random.default_rng(0), np.arange(3000)
    scores = np.where(steps < 2800, 3 * (rng.random(3000) < share), np.abs(rng.normal(size=3000)))
    thresholds = in_pieces(0 * steps, steps, scores, [0.1], 1, [1000, 2810])[1][:, 0]
    assert (scores <= thresholds)[2830:].mean() > 0.85  # with no floor under l, under 0.4
