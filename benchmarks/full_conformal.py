"""Full conformal prediction, beside online-cp and a grid of refits."""

import math

import numpy as np
from joblib import Parallel, cpu_count, delayed
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import Lasso, Ridge
from sklearn.svm import SVR

import daskconform as dc
from benchmarks.bands import ends
from benchmarks.harness import Row, agree, linear_data, measure, workload


def trial_values(y):
    """The grid that R's conformalInference takes by default."""
    return np.linspace(-1.25, 1.25, 100) * np.abs(y).max()


def grid_band(model, X, y, x, order, fit_options):
    """The outermost accepted trial values of one new row. One model does every fit, so it can start warm."""
    model, rows, accepted = clone(model), np.asarray(np.vstack([X, x]), order=order), []
    rank = math.ceil(0.9 * len(rows))
    with config_context(assume_finite=True, skip_parameter_validation=True):
        for trial in trial_values(y):
            values = np.append(y, trial)
            scores = np.abs(values - model.fit(rows, values, **fit_options).predict(rows))
            if scores[-1] <= np.partition(scores[:-1], rank - 1)[rank - 1]:
                accepted.append(trial)
    return min(accepted), max(accepted)


def beside_grid(ours, name, model, X, y, new, order="C", **fit_options):
    """Time the grid on every core, and check that each of our ends lies within a step outside its end."""
    with Parallel(n_jobs=cpu_count()) as parallel:
        parallel(delayed(clone)(model) for _ in range(8))  # starts the processes
        peer = measure(lambda: parallel(delayed(grid_band)(model, X, y, x, order, fit_options) for x in new), name)
    step = np.diff(trial_values(y))[0]
    agree((ends(ours.result) - peer.result) * [-1, 1], step / 2, atol=step / 2 + 0.01)
    return peer


@workload("1", "full conformal, ridge, 5,000 x 50, 1,000 new rows")
def full_ridge():
    from online_cp import ConformalRidgeRegressor

    (X, y), (new, _) = linear_data(5_000, 50), linear_data(1_000, 50, 1)
    model = Ridge(fit_intercept=False)  # as online-cp's

    def online():
        band = ConformalRidgeRegressor(a=model.alpha, epsilon=0.1, warnings=False)
        band.learn_initial_training_set(X, y)
        return [(found.lower, found.upper) for found in map(band.predict, new)]

    ours, peer = measure(lambda: dc.full_conformal(model, X, y, new)), measure(online, "online-cp")
    agree(ends(ours.result), peer.result, atol=0.1)  # online-cp gives each tail half of alpha
    agree(ends(ours.result)[:3], ends(dc.full_conformal(model, X, y, new[:3], engine="refit", tol=1e-8)))
    yield Row(ours, peer, 100)


@workload("2", "full conformal, lasso, 200 x 2,000, 50 new rows")
def full_lasso():
    (X, y), (new, _) = linear_data(200, 2_000), linear_data(50, 2_000, 1)
    ours = measure(lambda: dc.full_conformal(Lasso(0.2), X, y, new))
    refit = dc.full_conformal(Lasso(0.2, tol=1e-12, max_iter=10**5), X, y, new[:2], engine="refit", tol=1e-8)
    agree(ends(ours.result)[:2], ends(refit), atol=1e-6)
    name, model = "100 warm-started fits a row", Lasso(0.2, warm_start=True)
    yield Row(ours, beside_grid(ours, name, model, X, y, new, "F", check_input=False), 20)


@workload("3", "full conformal, SVR, 500 x 10, 20 new rows")
def full_svr():
    (X, y), (new, _) = linear_data(500, 10), linear_data(20, 10, 1)
    ours = measure(lambda: dc.full_conformal(SVR(), X, y, new))
    yield Row(ours, beside_grid(ours, "100 fits a row under joblib", SVR(), X, y, new), 2)
