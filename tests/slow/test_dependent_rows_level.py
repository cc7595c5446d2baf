"""Importance on grouped and time-ordered rows holds its level where ignoring them fails.

-s prints the figures. MORE_RUNS=6 in the environment multiplies the runs by six.
"""

import os

import numpy as np
import pytest
from scipy import signal, stats
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import TimeSeriesSplit

import daskconform as dc
from daskconform.stats.clustered import GroupSizes
from daskconform.stats.location import normal_inference

pytestmark = pytest.mark.usefixtures("synchronous")

ALPHA = 0.1
MORE = int(os.environ.get("MORE_RUNS", "1"))
EFFECTS = np.array([1.0, 0.7, 0.0])  # of a column that varies by row, and of two that are constant within groups
VARIANCE = EFFECTS @ EFFECTS + 2


def assert_level(name, honoured, ignored):
    """Each is whether something went wrong in each run. The bounds are those that chance passes once in a hundred."""
    print(f"\n{name}: {np.mean(honoured):.3f} of {len(honoured)} runs, and {np.mean(ignored):.3f} when ignored")
    most = stats.binom.ppf(0.99, len(honoured), ALPHA)
    assert np.sum(honoured) <= most < np.sum(ignored)


def random_effects(rng, count, size, spread):
    """Scattered groups with lognormal sizes. Half of the noise is the group's."""
    sizes = np.ceil(size * rng.lognormal(-(spread**2) / 2, spread, count)).astype(int)
    groups = rng.permutation(np.repeat(np.arange(count), sizes))
    X = np.column_stack([rng.normal(size=len(groups)), rng.normal(size=(count, 2))[groups]])
    return X, X @ EFFECTS + rng.normal(size=count)[groups] + rng.normal(size=len(groups)), groups


def true_rises(X, y, trainings):
    """Each variable's rise in squared error on a new row, averaged over the fits. The columns are standard normal."""
    risks = np.zeros(4)
    for train in trainings:
        for slot, kept in enumerate(np.arange(3) != left_out for left_out in range(-1, 3)):
            design, coefficients = np.column_stack([X[train][:, kept], np.ones(len(y[train]))]), np.zeros(4)
            coefficients[[*kept, True]] = np.linalg.lstsq(design, y[train])[0]
            risks[slot] += np.square(coefficients - [*EFFECTS, 0]).sum() / len(trainings)
    return risks[1:] - risks[0]


def misses(result, target):
    return (target < result.lower.values) | (result.upper.values < target)


def loco_misses(X, y, seed, trainings, **options):
    result = dc.loco(LinearRegression(), X, y, loss="squared", correction=None, random_state=seed, **options)
    return misses(result, true_rises(X, y, trainings))


def misses_on_random_folds(X, y, seed):
    folds = np.random.default_rng(seed).integers(5, size=len(y))
    return loco_misses(X, y, seed, [folds != fold for fold in range(5)], cv=folds)


GROUPS = pytest.mark.parametrize(
    ("count", "size", "spread", "runs"),
    [(20, 40, 0, 80 * MORE), (20, 40, 1, 80 * MORE), (200, 15, 1, 60 * MORE), (2000, 25, 0.5, 25 * MORE)],
)


@pytest.mark.parametrize("count", [10, 20, 50])
@pytest.mark.parametrize("effect", [0.3, 0.7, 1.5])
def test_the_allowance_for_skew_holds_a_rise_in_squared_error_to_its_level(count, effect):
    """So many runs tell 10% from 12%, which those of whole analyses cannot."""
    column, noise = np.random.default_rng(0).normal(size=(2, 20_000, count))
    rises = np.square(effect * column + noise) - np.square(noise)
    error = rises.std(axis=1, ddof=1) / np.sqrt(count)
    plain = normal_inference(rises.mean(axis=1), error, ALPHA, count - 1)
    widened = GroupSizes.of(np.ones(count)).allowing_for_skew(plain, error, ALPHA)
    missed, without = (np.mean((effect**2 < own.lower) | (own.upper < effect**2)) for own in (widened, plain))
    assert 0.03 < missed <= ALPHA
    assert effect < 0.5 or without > ALPHA


@GROUPS
def test_loco_covers_the_importance_of_a_groups_own_columns(count, size, spread, runs):
    honoured, ignored = [], []
    for seed in range(runs):
        X, y, groups = random_effects(np.random.default_rng(seed), count, size, spread)
        honoured.append(loco_misses(X, y, seed, [groups % 5 != k for k in range(5)], cv=groups % 5, groups=groups))
        ignored.append(misses_on_random_folds(X, y, seed))
    for column, name in [(1, "useful"), (2, "useless")]:
        assert_level(
            f"{count} groups, {name} column missed", *(np.array(own)[:, column] for own in (honoured, ignored))
        )
    assert np.array(honoured)[:, 0].sum() <= stats.binom.ppf(0.99, runs, ALPHA)


def test_loco_does_not_flag_a_useless_column_that_names_the_group():
    honoured, ignored, found = [], [], []
    for seed in range(60):
        X, y, groups = random_effects(np.random.default_rng(seed), 20, 100, 0.5)
        p_values = dc.loco(Ridge(), X, y, groups=groups, correction=None, random_state=seed).p_value.values
        honoured.append(p_values[2] <= ALPHA)
        found.append(p_values[0] <= ALPHA)
        ignored.append(dc.loco(Ridge(), X, y, correction=None, random_state=seed).p_value.values[2] <= ALPHA)
    assert_level("20 groups, useless column flagged", honoured, ignored)
    assert np.mean(found) > 0.9


@GROUPS
def test_variance_importance_covers_with_random_effects(count, size, spread, runs):
    honoured, ignored, target = [], [], EFFECTS**2 / VARIANCE
    for seed in range(runs):
        X, y, groups = random_effects(np.random.default_rng(seed), count, size, spread)
        options = {"correction": None, "random_state": seed}
        honoured.append(misses(dc.variance_importance(Ridge(), X, y, groups=groups, **options), target))
        ignored.append(misses(dc.variance_importance(Ridge(), X, y, **options), target))
    assert_level(f"{count} groups, useful column's share missed", np.array(honoured)[:, 1], np.array(ignored)[:, 1])
    assert np.sum(honoured, axis=0).max() <= stats.binom.ppf(0.99, runs, ALPHA)


def test_loco_covers_with_autoregressive_errors():
    honoured, ignored, rows, memory = [], [], 3000, 0.9
    for seed in range(80 * MORE):
        shocks = np.random.default_rng(seed).normal(size=(rows + 100, 4)) * np.sqrt(1 - memory**2)
        series = signal.lfilter([1], [1, -memory], shocks, axis=0)[100:]
        X, y = series[:, :3], series @ [*EFFECTS, 1]
        trainings = [train for train, _ in TimeSeriesSplit(5).split(X)]
        honoured.append(loco_misses(X, y, seed, trainings, time=np.arange(rows)))
        ignored.append(misses_on_random_folds(X, y, seed))
    for column, name in [(1, "useful"), (2, "useless")]:
        assert_level(
            f"autoregressive, {name} column missed", *(np.array(own)[:, column] for own in (honoured, ignored))
        )
