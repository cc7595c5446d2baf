"""A joint band for several targets, beside the same method written with scikit-learn."""

from functools import partial

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict

import daskconform as dc
from benchmarks.harness import Row, agree, measure, no_slower, workload


def curves(rows, columns, targets, seed):
    rng, shapes = np.random.default_rng(seed), np.sin(np.outer(np.arange(1, columns + 1), np.linspace(0, 3, targets)))
    X, y = rng.standard_normal((rows, columns)), rng.standard_normal((rows, targets))
    y *= np.linspace(1, 2, targets)
    y += X @ shapes
    return X, y


def our_band(X, y, new, train):
    return dc.split_conformal(Ridge(), X, y, new, split=train, random_state=0).upper.values


def literal_band(X, y, new, train):
    X_train, y_train = X[train], y[train]
    out_of_fold = cross_val_predict(Ridge(), X_train, y_train, cv=KFold(3, shuffle=True, random_state=0))
    sizes, model = np.abs(y_train - out_of_fold).mean(axis=0), Ridge().fit(X_train, y_train)
    scores = (np.abs(y[~train] - model.predict(X[~train])) / sizes).max(axis=1)
    rank = int(np.ceil(0.9 * (len(scores) + 1)))
    margins, prediction = np.partition(scores, rank - 1)[rank - 1] * sizes, model.predict(new)
    return (prediction - margins, prediction + margins)[1]


@workload("targets", "ridge, one band for all targets")
def several_targets():
    for rows, columns, targets in [(2000, 20, 3), (500_000, 20, 3), (2000, 20, 1000), (20_000, 20, 1000)]:
        (X, y), (new, _) = curves(rows, columns, targets, 0), curves(rows // 10, columns, targets, 1)
        arguments = X, y, new, np.arange(rows) % 2 == 0
        ours, peer = measure(partial(our_band, *arguments)), measure(partial(literal_band, *arguments), "scikit-learn")
        agree(ours.result, peer.result, atol=20 / np.sqrt(rows))  # each draws its own inner folds
        case = f"{targets:,} targets, {rows:,} rows, {columns} columns"
        yield Row(ours, peer, 2, case=case) if rows > 2000 else no_slower(ours, peer, case)
