"""Logistic regression beside its fastest peers. To include adelie, set ADELIE_PYTHON to a Python that has it."""

import json
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from dask.system import CPU_COUNT
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

import daskconform as dc
from benchmarks.harness import Measured, Row, agree, fastest, measure, workload
from benchmarks.pipelines import beside_one_pass, ridge_pipeline


def logistic_data(rows=200_000, columns=50):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    return X, (X[:, :5].sum(axis=1) + rng.logistic(size=rows) > 0).astype(int)


@workload("14", "CVC, logistic regression, 30 values of C, 200,000 x 50, 5 folds")
def l2_path():
    (X, y), Cs = logistic_data(), np.geomspace(1e-5, 10, 30)
    ours = measure(lambda: dc.cvc(dc.grid(LogisticRegression(), C=Cs), X, y, cv=KFold(5)))

    def path(solver, n_jobs):
        search = LogisticRegressionCV(Cs=Cs, cv=KFold(5), scoring="neg_log_loss", refit=False)
        return -search.set_params(solver=solver, n_jobs=n_jobs).fit(X, y).scores_[1].mean(axis=0)

    settings = [(solver, n) for solver in ("lbfgs", "newton-cholesky") for n in (1, CPU_COUNT)]
    peer = fastest({f"LogisticRegressionCV, {solver}, n_jobs={n}": partial(path, solver, n) for solver, n in settings})
    agree(ours.result.mean_loss, peer.result, atol=1e-4)
    yield Row(ours, peer, 5)


def glum_fold(X, y, Cs):
    from glum import GeneralizedLinearRegressor

    train, test = next(KFold(5).split(X))
    alphas = list(1 / (Cs * len(train)))
    path = GeneralizedLinearRegressor(family="binomial", l1_ratio=1, alpha=alphas, alpha_search=True)
    path.fit(X[train], y[train])
    scores = path.coef_path_ @ X[test].T + path.intercept_path_[:, None]
    return np.logaddexp(0, scores * (1 - 2 * y[test])).mean(axis=1)


def adelie_path(python, X, y, Cs):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "problem.npz"), X=X, y=y, Cs=Cs)
        # Isolated, so that this folder's modules do not hide the standard library's.
        output = subprocess.check_output([python, "-I", Path(__file__).with_name("_adelie.py"), file])
    seconds, losses = json.loads(output.splitlines()[-1])
    return Measured(seconds, 0, losses, "adelie")


@workload("15", "CVC, L1 logistic regression, 30 values of C, 200,000 x 50, 5 folds")
def l1_path():
    (X, y), Cs = logistic_data(), np.geomspace(1e-4, 1, 30)
    candidates = dc.grid(LogisticRegression(l1_ratio=1, solver="saga"), C=Cs)
    ours = measure(lambda: dc.cvc(candidates, X, y, cv=KFold(5)))
    peer = measure(partial(glum_fold, X, y, Cs), "glum, from one fold", repeats=1)
    agree(dc.cvc(candidates, X, y, cv=[next(KFold(5).split(X))]).mean_loss, peer.result, atol=1e-4)
    yield Row(ours, peer.scaled(5), 2)
    if python := os.environ.get("ADELIE_PYTHON"):
        peer = adelie_path(python, X, y, Cs)
        agree(ours.result.mean_loss, peer.result, atol=1e-4)
        yield Row(ours, peer, 2)


def hidimstat_loco(X, y, n_jobs):
    from hidimstat import LOCO

    half = len(y) // 2
    fitted = LogisticRegression().fit(X[:half], y[:half])
    loco = LOCO(fitted, method="predict_proba", loss=log_loss, n_jobs=n_jobs)
    return loco.fit(X[:half], y[:half]).importance(X[half:], y[half:])


@workload("16", "LOCO, logistic regression, 200,000 x 50, one split")
def logistic_loco():
    X, y = logistic_data()
    ours = measure(lambda: dc.loco(LogisticRegression(), X, y, split=np.arange(len(y) // 2)))
    peer = fastest({f"hidimstat, n_jobs={n}": partial(hidimstat_loco, X, y, n) for n in (1, CPU_COUNT)})
    agree(ours.result.estimate, peer.result, atol=1e-4)
    yield Row(ours, peer, 10)


@workload("24-logistic", "CVC, 10 logistic Pipelines, 4 GB of Parquet with text and gaps, two 1 GB workers")
def four_gigabytes():
    pipeline = make_pipeline(ridge_pipeline()[0], LogisticRegression())
    candidates = dc.grid(pipeline, logisticregression__C=np.geomspace(1e-4, 10, 10))
    ours, one_pass = beside_one_pass(candidates, lambda frame: frame.assign(y=frame["y"] > 0))
    assert ours.result.attrs["engine"] == "glm"
    assert ours.result.mean_loss.min() < 0.35
    yield Row(ours, one_pass, 1 / 15, most_bytes=1e9)
