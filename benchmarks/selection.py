"""Cross-validation with confidence beside searches that give no confidence set, and other bootstraps."""

import itertools
from functools import partial

import numpy as np
from dask.system import CPU_COUNT
from scipy import stats
from sklearn.datasets import make_friedman1
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import Lasso, LassoCV, LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.tree import DecisionTreeRegressor

import daskconform as dc
from benchmarks.harness import Row, agree, cluster, fastest, linear_data, measure, no_slower, workload

SEARCH = {"cv": KFold(5), "scoring": "neg_mean_squared_error", "refit": False}


def sklearn_search(model, values, X, y, n_jobs):
    return -GridSearchCV(model, values, n_jobs=n_jobs, **SEARCH).fit(X, y).cv_results_["mean_test_score"]


def dask_ml_search(model, values, X, y):
    from dask_ml.model_selection import GridSearchCV

    return -GridSearchCV(model, values, **SEARCH).fit(X, y).cv_results_["mean_test_score"]


@workload("8", "CVC, 100 lasso penalties, 200,000 x 100, 5 folds")
def lasso_path():
    # Nearer 1, where the first variable enters, the peers stop at zero within their tolerance.
    (X, y), alphas = linear_data(200_000, 100), np.geomspace(0.9, 0.001, 100)
    ours = measure(lambda: dc.cvc(dc.grid(Lasso(), alpha=alphas), X, y, cv=KFold(5)))

    def path(n_jobs):
        return LassoCV(alphas=alphas, cv=KFold(5), n_jobs=n_jobs).fit(X, y).mse_path_.mean(axis=1)

    peer = fastest({f"LassoCV, n_jobs={n}": partial(path, n) for n in (1, CPU_COUNT)})
    agree(ours.result.mean_loss, peer.result, atol=1e-4)
    yield Row(ours, peer, 2)
    search = partial(sklearn_search, Lasso(precompute=True), {"alpha": alphas[::10]}, X, y)
    peer = fastest({f"GridSearchCV, n_jobs={n}, from 10 penalties": partial(search, n) for n in (1, CPU_COUNT)})
    agree(ours.result.mean_loss[::10], peer.result, atol=1e-4)
    yield Row(ours, peer.scaled(10), 100)


def bootstrap_one_model(losses, model, draws=1000):
    differences = losses[:, [model]] - np.delete(losses, model, axis=1)
    mean, deviation, rows = differences.mean(axis=0), differences.std(axis=0, ddof=1), len(losses)
    normals = np.random.default_rng(model).standard_normal((draws, rows))
    maxima = (normals @ (differences - mean) / (deviation * np.sqrt(rows - 1))).max(axis=1)
    return (maxima > np.sqrt(rows) * (mean / deviation).max()).mean()


@workload("9", "CVC from losses, 10,000 rows")
def from_losses():
    from arch.bootstrap import MCS

    rng = np.random.default_rng(0)
    losses = (rng.standard_normal((10_000, 1)) + 0.1 * rng.standard_normal((10_000, 1000))) ** 2
    ours = measure(lambda: dc.cvc_from_losses(losses))
    peer = measure(lambda: [bootstrap_one_model(losses, m) for m in range(8)], "a NumPy bootstrap a model, from 8")
    agree(ours.result.p_value[:8], peer.result, atol=0.1)  # Monte Carlo error
    yield Row(ours, peer.scaled(1000 / 8), 300, case="1,000 close models")

    def confidence_set(method):
        MCS(fewer, 0.05, reps=1000, block_size=1, method=method, bootstrap="circular", seed=0).compute()

    fewer = losses[:, :200].copy()
    peer = fastest({f"arch's MCS ({method})": partial(confidence_set, method) for method in ("R", "max")})
    yield Row(measure(lambda: dc.cvc_from_losses(fewer)), peer, 10, case="200 close models")


def beside_searches(model, values, X, y, atol=1e-9):
    ours = measure(lambda: dc.cvc(dc.grid(model, **dict(sorted(values.items()))), X, y, cv=KFold(5)))
    peer = fastest(
        {
            "scikit-learn's GridSearchCV": partial(sklearn_search, model, values, X, y, CPU_COUNT),
            "dask-ml's GridSearchCV": partial(dask_ml_search, model, values, X, y),
        }
    )
    agree(ours.result.mean_loss, peer.result, atol=atol)
    return ours, peer


@workload("10", "CVC, gradient boosting, 16 sizes x 3 depths, 2,000 x 20")
def boosting_sizes():
    values = {"n_estimators": list(range(10, 161, 10)), "max_depth": [2, 3, 4]}
    yield Row(*beside_searches(GradientBoostingRegressor(random_state=0), values, *linear_data(2000, 20)), 4)


@workload("11", "CVC, 2,000 small trees, 300 x 10, two worker processes")
def small_trees():
    values = {"max_depth": [1, 2, 3, 4, 5], "min_samples_leaf": list(range(1, 41)), "max_features": list(range(1, 11))}
    with cluster(2):
        yield Row(*beside_searches(DecisionTreeRegressor(random_state=0), values, *linear_data(300, 10)), 2)


@workload("12", "CVC, least squares on 65,536 subsets of 16 variables, 5,000 rows")
def all_subsets():
    X, y = linear_data(5000, 16)
    ours = measure(lambda: dc.cvc(dc.subsets(LinearRegression(), range(16)), X, y, cv=KFold(5)))
    subsets = [own for size in range(17) for own in itertools.combinations(range(16), size)]
    sample = np.arange(1, len(subsets), 256)

    def fit_and_score():
        return [
            np.mean((cross_val_predict(LinearRegression(), X[:, subsets[i]], y, cv=KFold(5)) - y) ** 2) for i in sample
        ]

    peer = measure(fit_and_score, f"scikit-learn's fits over the cores, from {len(sample)} subsets")
    agree(ours.result.mean_loss[sample], peer.result)
    yield Row(ours, peer.scaled(len(subsets) / len(sample) / CPU_COUNT), 5, most_bytes=4e9)


@workload("search", "CVCSearch, 60 trees, 5,000 x 20")
def search():
    (X, y), model = linear_data(5000, 20), DecisionTreeRegressor(random_state=0)
    values = {"max_depth": [2, 4, 6, 8, 10, 12], "min_samples_leaf": list(range(5, 55, 5))}
    ours = measure(lambda: dc.CVCSearch(model, values, cv=KFold(5)).fit(X, y))
    peer = measure(
        lambda: GridSearchCV(model, values, n_jobs=CPU_COUNT, **SEARCH | {"refit": True}).fit(X, y), "GridSearchCV"
    )
    agree(ours.result.predict(X), peer.result.predict(X))
    yield no_slower(ours, peer)


@workload("21", "CVC with race=True, 200 sampled boosters, 20,000 x 20")
def racing():
    from lightgbm import LGBMRegressor
    from sklearn.experimental import enable_halving_search_cv  # noqa: F401
    from sklearn.model_selection import HalvingGridSearchCV

    X, y = make_friedman1(20_000, 20, noise=1, random_state=0)
    model = LGBMRegressor(n_estimators=25, max_bin=63, verbose=-1)
    values = {
        "learning_rate": stats.loguniform(0.03, 0.6),
        "num_leaves": stats.randint(4, 32),
        "min_child_samples": stats.randint(5, 200),
        "colsample_bytree": stats.uniform(0.3, 0.7),
    }
    candidates = dc.sample(model, 200, **values)
    search = partial(dc.cvc, X=X, y=y, cv=KFold(5), random_state=0)
    search(dc.sample(model, 4, **values), race=True)  # to warm up, since each long call is timed once
    ours, peer = (measure(partial(search, candidates, race=race), f"race={race}") for race in (True, False))
    assert ours.result.best == peer.result.best, "The answers differ"
    yield Row(ours, peer, 2.5)
    settings = [{name: [value] for name, value in candidates.params(i).items()} for i in range(200)]
    halving = HalvingGridSearchCV(model.set_params(n_jobs=1), settings, n_jobs=CPU_COUNT, random_state=0, **SEARCH)
    theirs = measure(lambda: halving.fit(X, y).best_params_, "HalvingGridSearchCV")
    chosen = settings.index({name: [value] for name, value in theirs.result.items()})
    place = int((peer.result.mean_loss <= peer.result.mean_loss[chosen]).sum())
    yield Row(ours, theirs, 1, case=f"beside a search whose choice ranks {place} of 200")


@workload("cvc-groups", "CVC with groups, 20 ridges, 20 columns")
def groups():
    candidates, rng = dc.grid(Ridge(), alpha=np.geomspace(0.1, 1e4, 20)), np.random.default_rng(0)
    for rows, count in [(1_000_000, 1000), (1_000_000, 200_000), (12_000_000, 10_000_000)]:
        X, y = linear_data(rows, 20)
        search, labels = partial(dc.cvc, candidates, X, y, random_state=0), rng.permutation(rows) % count
        ours, peer = measure(partial(search, groups=labels), "with groups"), measure(search, "the same without groups")
        yield Row(ours, peer, 0.5, case=f"{count:,} scattered groups, {rows:,} rows")
