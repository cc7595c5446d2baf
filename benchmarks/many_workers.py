"""Every analysis on 32 workers. Reads, fits and predictions sleep, so that one small machine can stand for a cluster.

The ideal is the time that the same call sleeps on one thread, over 32. No chain of sleeps here is that long.
"""

import gc
import logging
import time
from collections import Counter
from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr
from distributed import Client, LocalCluster
from sklearn.base import BaseEstimator, ClassifierMixin, OutlierMixin, RegressorMixin
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_limits

import daskconform as dc
from benchmarks.harness import Measured, Row, linear_data, workload

WORKERS = 32
IDEAL_SECONDS = 12.0  # long beside the processor time of 32 workers and a scheduler that share one interpreter

# The workers are in this process, and so share these.
_seconds: dict[str, float] = {}  # for one "read", one "fit" or one predicted "row"
_counts: Counter[str] = Counter()


def _spend(kind, count=1):
    _counts[kind] += count
    time.sleep(count * _seconds.get(kind, 0))


class SlowRegressor(RegressorMixin, BaseEstimator):
    def __init__(self, penalty=1.0):
        self.penalty = penalty

    def fit(self, X, y):
        _spend("fit")
        X = np.asarray(X)
        self.coef_ = np.linalg.solve(X.T @ X + self.penalty * np.eye(X.shape[1]), X.T @ y)
        return self

    def predict(self, X):
        _spend("row", len(X))
        return np.asarray(X) @ self.coef_


class SlowClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        _spend("fit")
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def predict_proba(self, X):
        _spend("row", len(X))
        positive = 1 / (1 + np.exp(-np.asarray(X)[:, 0]))
        return np.column_stack([1 - positive, positive])


class SlowDetector(OutlierMixin, BaseEstimator):
    def fit(self, X, y=None):
        _spend("fit")
        self.centre_ = np.asarray(X).mean(axis=0)
        return self

    def score_samples(self, X):
        _spend("row", len(X))
        return -np.square(np.asarray(X) - self.centre_).sum(axis=1)


def _read(part):
    _spend("read")
    return part


def _frame(rows, columns, seed=0):
    X, y = linear_data(rows, columns, seed)
    return pd.DataFrame(X).rename(columns="x{}".format).assign(y=y)


def _slowly_read(frame, partitions):
    parts = [frame.iloc[rows] for rows in np.array_split(np.arange(len(frame)), partitions)]
    return dd.from_map(_read, parts, meta=frame.iloc[:0], enforce_metadata=False)


def _cases():
    """Each call, with the shares of its work that go to reads, fits and predictions."""
    model, narrow, wide, new = SlowRegressor(), _frame(6400, 5), _frame(1920, 31), _frame(6400, 5, 1).drop(columns="y")
    wider = _frame(1024, 127)
    classes, models = narrow.assign(y=narrow.y > 0), dc.grid(model, penalty=range(32))
    predicting, fitting, reading = {"fit": 0.002, "row": 0.998}, {"fit": 1}, {"read": 1}
    return {
        "split conformal": (partial(dc.split_conformal, model, narrow, "y", new), predicting),
        "split conformal, 3 partitions of new rows": (
            partial(dc.split_conformal, model, narrow, "y", dd.from_pandas(new, npartitions=3)),
            predicting,
        ),
        "split conformal, ridge, 96 partitions": (
            partial(dc.split_conformal, Ridge(), _slowly_read(narrow, 96), "y", new),
            reading,
        ),
        "in-sample": (partial(dc.in_sample_conformal, model, narrow, "y"), predicting),
        "CV+": (partial(dc.cv_plus, model, narrow, "y", new, cv=5), {"fit": 0.01, "row": 0.99}),
        "class sets": (partial(dc.conformal_sets, SlowClassifier(), classes, "y", new), predicting),
        "full conformal": (partial(dc.full_conformal, model, narrow[:100], "y", new[:256]), fitting),
        "distributions": (partial(dc.conformal_distribution, model, narrow, "y", new), predicting),
        "outliers": (partial(dc.conformal_outliers, SlowDetector(), new, new + 1), predicting),
        "rolling conformal": (partial(dc.rolling_conformal, model, narrow, "y", refits=32), {"fit": 0.7, "row": 0.3}),
        "LOCO": (partial(dc.loco, model, wide, "y"), {"fit": 0.7, "row": 0.3}),
        "local LOCO": (partial(dc.local_loco, model, wider, "y", wider), {"fit": 0.5, "row": 0.5}),
        "variance importance": (partial(dc.variance_importance, model, wide, "y"), {"fit": 0.7, "row": 0.3}),
        "CVC, 96 partitions": (partial(dc.cvc, models, _slowly_read(narrow, 96), "y"), {"read": 0.5, "fit": 0.5}),
        "CVC from losses, 96 partitions": (partial(dc.cvc_from_losses, _slowly_read(narrow**2, 96)), reading),
    }


@workload("26", "32 workers, with reads, fits and predictions that sleep")
def many_workers():
    places = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options = {"processes": False, "scheduler_kwargs": {"dashboard": False}, "silence_logs": logging.ERROR}
    with (
        dask.config.set({"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}),
        threadpool_limits(1),  # as worker processes have
        LocalCluster(n_workers=WORKERS, threads_per_worker=1, memory_limit=None, **places, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        for case, (call, shares) in _cases().items():
            _seconds.clear()
            _counts.clear()
            with dask.config.set(scheduler="synchronous"):
                expected = call(random_state=0).compute()
            _seconds.update({kind: share * IDEAL_SECONDS * WORKERS / _counts[kind] for kind, share in shares.items()})
            gc.freeze()  # a full collection would halt every worker at once
            start = time.perf_counter()
            with dask.config.set(scheduler=client):
                result = call(random_state=0).compute()
            seconds = time.perf_counter() - start
            xr.testing.assert_allclose(result, expected, rtol=1e-6)
            yield Row(Measured(seconds, 0), Measured(IDEAL_SECONDS, 0, name="the ideal"), 0.8, case=case)
