"""The conformal estimators: fitting now, and predicting later."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge

import daskconform as dc
from benchmarks.bands import halves, repeats_for
from benchmarks.harness import Row, agree, linear_data, measure, workload


@workload("estimators", "ConformalRegressor, ridge, 20 columns")
def fit_and_predict() -> Iterator[Row]:
    for rows in (2000, 1_000_000):
        yield from _beside_mapie(*linear_data(rows, 20))


def _beside_mapie(X: np.ndarray, y: np.ndarray) -> Iterator[Row]:
    from mapie.regression import SplitConformalRegressor

    def mapie() -> SplitConformalRegressor:
        parts = halves(X, y)
        return SplitConformalRegressor(Ridge(), prefit=False).fit(*parts[:2]).conformalize(*parts[2:])

    fitted = measure(lambda: dc.ConformalRegressor(Ridge(), random_state=0).fit(X, y), repeats=repeats_for(y))
    peer = measure(mapie, "MAPIE", repeats_for(y))
    yield Row(fitted, peer, 2, case=f"fit, {len(y):,} rows")
    ours = measure(lambda: fitted.result.predict_interval(X), repeats=repeats_for(y))
    theirs = measure(lambda: peer.result.predict_interval(X)[1][..., 0], "MAPIE", repeats_for(y))
    agree(np.diff(ours.result).mean(), np.diff(theirs.result).mean(), rtol=0.1)  # their splits differ
    yield Row(ours, theirs, 2, case=f"predict_interval, {len(y):,} rows")


@workload("one-row", "predict_interval for one row of 20 columns, which may add 1 ms")
def one_row() -> Iterator[Row]:
    X, y = linear_data(20_000, 20)
    frame = pd.DataFrame(X).add_prefix("x").assign(x19=np.arange(len(X)) % 7)
    booster = HistGradientBoostingRegressor(max_iter=20)
    yield _added("ridge, an array", dc.ConformalRegressor(Ridge()).fit(X, y), X[:1])
    yield _added("boosting, a frame", dc.ConformalRegressor(booster, delta=0.1).fit(frame, y), frame[:1])
    logged = TransformedTargetRegressor(Ridge(), func=np.log, inverse_func=np.exp)
    yield _added("ridge on log y, an array", dc.ConformalRegressor(logged).fit(X, np.exp(y)), X[:1])
    yield _added("boosting, a frame, by", dc.ConformalRegressor(booster, by="x19").fit(frame, y), frame[:1])


def _added(case: str, model: dc.ConformalRegressor, row: np.ndarray | pd.DataFrame) -> Row:
    ours = measure(lambda: model.predict_interval(row), repeats=100)
    own = measure(lambda: model.estimator_.predict(row), "the model's predict", repeats=100)
    return Row(ours, own, 1, slack=0.001, case=case)
