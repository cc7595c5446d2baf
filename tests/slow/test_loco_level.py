"""Default LOCO's power and error rates, by seeded simulations. With -s the figures are printed."""

import numpy as np
import pytest
from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.datasets import load_diabetes
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Lasso, Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.tree import DecisionTreeRegressor

import daskconform as dc

pytestmark = [
    pytest.mark.usefixtures("synchronous"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

ALPHA = 0.1
EFFECTS = np.array([1, 0.25, 0, 0])  # strong, weak and none
LEARNERS = {  # each with the number of runs that a test can afford
    "ridge": (Ridge(), 100),
    "lasso": (Lasso(alpha=0.03), 60),
    "tree": (DecisionTreeRegressor(min_samples_leaf=10), 20),
    "forest": (RandomForestRegressor(5, min_samples_leaf=10), 8),
    "boosting": (GradientBoostingRegressor(n_estimators=8, learning_rate=0.3, max_depth=2), 8),
    "mlp": (MLPRegressor(hidden_layer_sizes=(8,), max_iter=4, learning_rate_init=0.02), 40),
}


def draw(rng, rows, errors):
    X = rng.normal(size=(rows, len(EFFECTS)))
    return X, X @ EFFECTS + getattr(rng, errors)(size=rows)


def assert_rare(name, happened):
    """Fails if so many runs would have a chance under 1% at a rate of ALPHA."""
    print(f"\n{name}: {np.mean(happened):.3f} of {len(happened)} runs")
    assert stats.binom.sf(np.sum(happened) - 1, len(happened), ALPHA) > 0.01


def test_the_variables_known_to_matter_in_diabetes_are_found_for_most_seeds():
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    p_values = [dc.loco(Ridge(alpha=0.1), X, y, random_state=seed).p_adjusted for seed in range(200)]
    found = np.mean([own.sel(variable=["bmi", "bp", "s5"]) <= ALPHA for own in p_values], axis=0)
    print(f"\nbmi, bp and s5 are found in {found} of runs")
    assert (found >= 0.87).all()


@pytest.mark.parametrize("name", LEARNERS)
def test_noise_variables_are_rarely_flagged(name):
    (learner, runs), flagged, found = LEARNERS[name], [], []
    for seed in range(runs):
        X, y = draw(np.random.default_rng(seed), 1000, ["normal", "lognormal"][seed % 2])
        significant = dc.loco(learner, X, y, random_state=seed).p_adjusted.values <= ALPHA
        flagged.append(significant[EFFECTS == 0].any())
        found.append(significant[0])
    assert_rare(f"{name}, some noise variable is flagged", flagged)
    assert np.mean(found) >= 0.5


def targets(learner, X, y, folds, fresh):
    """Each variable's mean rise in absolute error on fresh rows, averaged over the folds' fits."""
    subsets = [np.arange(len(EFFECTS)) != left_out for left_out in range(-1, len(EFFECTS))]
    risks = np.zeros(len(subsets))
    for train in (folds != fold for fold in range(5)):
        fits = [clone(learner).fit(X[train][:, kept], y[train]).predict(fresh[0][:, kept]) for kept in subsets]
        risks += np.abs(fresh[1] - fits).mean(axis=1) / 5
    return risks[1:] - risks[0]


@pytest.mark.parametrize(
    ("learner", "runs"), [(Ridge(), 100), (DecisionTreeRegressor(min_samples_leaf=10, random_state=0), 25)]
)
def test_intervals_cover_at_zero_weak_and_strong_importance(learner, runs):
    missed, folds = [], np.arange(300) % 5
    for seed in range(runs):
        rng, errors = np.random.default_rng(seed), ["normal", "lognormal"][seed % 2]
        X, y = draw(rng, 300, errors)
        result = dc.loco(learner, X, y, cv=folds, correction=None, random_state=seed)
        target = targets(learner, X, y, folds, draw(rng, 10_000, errors))
        missed.append((target < result.lower.values) | (result.upper.values < target))
    for effect, own in zip(EFFECTS, np.transpose(missed), strict=True):
        assert_rare(f"{learner}, the interval misses at an effect of {effect}", own)


class HalfTrained(RegressorMixin, BaseEstimator):
    """Gets a random part of the way to the true effects, as a network does in one epoch."""

    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X, y):
        self.slope_ = np.random.default_rng([self.random_state, X.shape[1]]).uniform()
        return self

    def predict(self, X):
        return self.slope_ * X[:, 0]


def test_variance_importance_does_not_take_luck_for_importance():
    options, flagged = {"variables": [3], "correction": None}, []
    for seed in range(60):
        X, y = draw(np.random.default_rng(seed), 10_000, "normal")
        flagged.append(dc.variance_importance(HalfTrained(), X, y, random_state=seed, **options).p_value[0] <= ALPHA)
    assert_rare("luck flagged by variance importance", flagged)
