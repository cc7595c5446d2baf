"""XGBoost and LightGBM, beside their own cross-validation and external-memory training, and beside hidimstat."""

import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from dask.system import CPU_COUNT
from sklearn.model_selection import KFold

import daskconform as dc
from benchmarks.harness import Measured, Row, agree, cluster, fastest, linear_data, measure, workload
from benchmarks.importance import hidimstat_loco
from benchmarks.large import _peak_since, write_parquet

SIZES, DEPTHS = [25, 50, 100, 150, 200], [3, 6]


def xgboost_cv(X, y, threads):
    import xgboost

    rows, params = xgboost.DMatrix(X, y), {"learning_rate": 0.1, "nthread": threads}
    curves = [xgboost.cv(params | {"max_depth": depth}, rows, max(SIZES), folds=KFold(5)) for depth in DEPTHS]
    return [curve["test-rmse-mean"][size - 1] ** 2 for curve in curves for size in SIZES]


def lightgbm_cv(X, y, threads):
    import lightgbm

    rows, params = lightgbm.Dataset(X, y, params={"verbose": -1}), {"num_threads": threads, "verbose": -1}
    curves = [lightgbm.cv(params | {"max_depth": depth}, rows, max(SIZES), KFold(5), metrics="l2") for depth in DEPTHS]
    return [curve["valid l2-mean"][size - 1] for curve in curves for size in SIZES]


@workload("19", "CVC, 5 sizes x 2 depths, 30,000 x 20")
def sizes_and_depths():
    from lightgbm import LGBMRegressor
    from xgboost import XGBRegressor

    X, y = linear_data(30_000, 20)
    cases = {
        "XGBoost": (XGBRegressor(learning_rate=0.1), xgboost_cv, "xgboost.cv"),
        "LightGBM": (LGBMRegressor(verbose=-1), lightgbm_cv, "lightgbm.cv"),
    }
    for case, (model, own_cv, name) in cases.items():
        ours = measure(
            partial(dc.cvc, dc.grid(model, max_depth=DEPTHS, n_estimators=SIZES), X, y, cv=KFold(5)), repeats=2
        )
        peer = fastest({name: partial(own_cv, X, y, CPU_COUNT)})
        agree(ours.result.mean_loss, peer.result, rtol=0.01)  # lightgbm.cv finds its bins from all the rows
        yield Row(ours, peer, 1, case=case)


@workload("20", "LOCO, XGBoost, 50 rounds, 500,000 x 30, one split")
def loco_xgboost():
    from xgboost import XGBRegressor

    X, y = linear_data(500_000, 30)
    loco = partial(dc.loco, XGBRegressor(n_estimators=50), loss="squared")
    loco(X[:1000], y[:1000], split=0.5)
    ours = measure(partial(loco, X, y, split=np.arange(len(y) // 2)), "daskconform")
    peer = measure(partial(hidimstat_loco, XGBRegressor(n_estimators=50), X, y, CPU_COUNT), "hidimstat")
    agree(ours.result.estimate, peer.result, atol=1e-5)
    yield Row(ours, peer, 2)


def _own_external_memory(folder: str, share: float, rounds: int) -> float:
    """The seconds that XGBoost takes, on one core, to train from the first ``share`` of the rows of each file."""
    import xgboost

    class Files(xgboost.DataIter):
        def reset(self):
            self.paths = iter(sorted(Path(folder).glob("*.parquet")))

        def next(self, input_data):
            for path in self.paths:
                frame = pd.read_parquet(path, use_threads=False)
                frame = frame[: int(share * len(frame))]
                input_data(data=frame.drop(columns="y"), label=frame["y"])
                return True
            return False

    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as cache:
        files = Files(cache_prefix=f"{cache}/bins")
        files.reset()
        xgboost.train({"nthread": 1}, xgboost.ExtMemQuantileDMatrix(files, nthread=1), rounds)
    return time.perf_counter() - start


def beyond_memory(rows: int, memory: float, rounds: int = 20) -> Iterator[Row]:
    """Each worker has one core, so the peer has one for each fit, and runs the same fits at once."""
    from xgboost import XGBRegressor

    model = XGBRegressor(n_estimators=rounds)
    with tempfile.TemporaryDirectory() as folder:
        frame, found = write_parquet(folder, rows, 50), {}
        calls = {
            "split conformal": lambda own: dc.split_conformal(model, own, "y", own.head(1000)),
            "CVC of 2 sizes, 2 folds": lambda own: dc.cvc(dc.grid(model, n_estimators=[5, rounds]), own, "y", cv=2),
        }
        with cluster(2, f"{memory:.0f}B") as client:
            workers = set(client.nthreads())
            calls["CVC of 2 sizes, 2 folds"](frame.partitions[0].sample(frac=0.01, random_state=0).compute())
            for case, call in calls.items():
                began, start = time.time(), time.perf_counter()
                result = call(frame)
                seconds = time.perf_counter() - start
                assert set(client.nthreads()) == workers, "a worker restarted"
                found[case] = Measured(seconds, max(client.run(_peak_since, began).values()), result)
        band, choice = (own.result for own in found.values())
        assert band.engine == choice.engine == "boosting"
        agree((band.upper - band.prediction)[0], 1.645 * np.sqrt(choice.mean_loss[1]), rtol=0.02)
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            for fits, (case, ours) in enumerate(found.items(), 1):
                seconds = max(pool.map(_own_external_memory, [folder] * fits, [0.5] * fits, [rounds] * fits))
                peer = Measured(seconds, 0, name="XGBoost's own external-memory training alone")
                yield Row(replace(ours, result=None), peer, 1 / 1.3, most_bytes=memory, case=case)


@workload("25", "XGBoost, 20 rounds, on 4 GB of Parquet (10,000,000 x 50), two 1.5 GB workers")
def four_gigabytes():
    return beyond_memory(10_000_000, 1.5e9)
