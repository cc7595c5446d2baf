"""Rolling conformal."""

import os
from collections.abc import Iterator

import dask.dataframe as dd
import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import daskconform as dc
from benchmarks.harness import Measured, Row, agree, cluster, linear_data, measure, workload


@workload("23", "rolling conformal, ridge, 1,000 series of 1,000 steps")
def rolling() -> Iterator[Row]:
    from mapie.regression import TimeSeriesRegressor

    X, y = linear_data(1_000_000, 10)
    time, series = np.divmod(np.arange(len(y)), 1000)
    ours = measure(lambda: dc.rolling_conformal(Ridge(), X, y, time=time, by=series))
    agree(dc.evaluate(ours.result, y).coverage, 0.9, atol=0.005)
    own_X, own_y = X[series == 0], y[series == 0]

    def adaptive_conformal_inference() -> None:
        model = TimeSeriesRegressor(Ridge().fit(own_X[:400], own_y[:400]), method="aci", cv="prefit")
        model.fit(own_X[400:500], own_y[400:500])
        for step in range(500, 1000):
            row = slice(step, step + 1)
            model.predict(own_X[row], confidence_level=0.9, allow_infinite_bounds=True)
            model.adapt_conformal_inference(own_X[row], own_y[row], gamma=0.01)

    yield Row(ours, measure(adaptive_conformal_inference, "MAPIE's ACI, from one series").scaled(1000), 300)


def sales(first_day: int, days: int = 3, shops: int = 100_000) -> pd.DataFrame:
    """Some days of every shop. The noise differs between shops, and grows with time."""
    rng = np.random.default_rng(first_day)
    day, shop = np.divmod(np.arange(first_day * shops, (first_day + days) * shops), shops)
    X = rng.random((9, len(day)))
    y = X.sum(axis=0) + (1 + shop % 5) * (1 + day / 1000) * rng.standard_normal(len(day))
    return pd.DataFrame(X.T, copy=False).add_prefix("x").assign(day=day, shop=shop, y=y)


@workload("rolling-large", "rolling conformal, ridge, 100,000 series of 222 steps, 2.1 GB, two 1 GB workers")
def larger_than_memory() -> Iterator[Row]:
    frame = dd.from_map(sales, range(0, 222, 3), meta=sales(0, 0))  # made anew for each pass
    next_day = sales(222, 1)
    with cluster(2, "1GB") as client:
        workers = client.run(os.getpid)
        ours = measure(
            lambda: dc.rolling_conformal(Ridge(), frame, "y", next_day.drop(columns="y"), time="day", by="shop"), "ours"
        )
        assert client.run(os.getpid) == workers, "A worker was restarted"
    agree(dc.evaluate(ours.result, next_day.y).coverage, 0.9, atol=0.02)
    yield Row(ours, Measured(60, 0, name="the limit of a minute"), 1)
