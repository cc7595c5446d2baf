"""Data larger than the workers' memory. The files go to the system's temporary folder, which needs 10 GB."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from sklearn.linear_model import Lasso, LogisticRegression, Ridge

import daskconform as dc
from benchmarks.harness import Measured, Row, agree, cluster, linear_data, measure, peak_memory, workload

FILE_BYTES = 64e6
PENALTIES = np.geomspace(1, 0.001, 20)


def write_parquet(folder: str, rows: int, columns: int) -> Any:
    length = int(FILE_BYTES / 8 / (columns + 1))
    for part, start in enumerate(range(0, rows, length)):
        X, y = linear_data(min(length, rows - start), columns, seed=part, signals=min(5, columns - 1))
        frame = pd.DataFrame(X, columns=[f"x{j}" for j in range(columns)]).assign(y=y)
        frame.to_parquet(Path(folder, f"part-{part:05}.parquet"), index=False, use_dictionary=False)
    return dd.read_parquet(folder)


@contextmanager
def small_workers(rows: int, columns: int, memory: str = "1GB") -> Iterator[tuple[Any, Callable[..., Measured]]]:
    """A frame, and a ``measure`` whose memory is the larger worker's peak. It fails if a worker restarts."""
    with tempfile.TemporaryDirectory() as folder, cluster(2, memory) as client:
        frame, workers = write_parquet(folder, rows, columns), set(client.nthreads())
        for warm_up in analyses(frame.partitions[:4]).values():
            warm_up()

        def on_workers(call: Callable[[], Any], name: str = "") -> Measured:
            with peak_memory(children=False) as grown:
                before, start, began = psutil.Process().memory_info().rss, time.perf_counter(), time.time()
                result = call()
                seconds = time.perf_counter() - start
            assert set(client.nthreads()) == workers, "a worker restarted"
            assert before + grown[0] < 1e9, "the client went over 1 GB"
            return Measured(seconds, max(client.run(_peak_since, began).values()), result, name)

        yield frame, on_workers


def _peak_since(began: float, dask_worker: Any) -> int:
    readings = dask_worker.monitor.quantities
    recent = [memory for at, memory in zip(readings["time"], readings["memory"], strict=False) if at >= began]
    return max([dask_worker.monitor.get_process_memory(), *recent])


def analyses(frame: Any) -> dict[str, Callable[[], Any]]:
    new = frame.partitions[0]
    return {
        "split conformal": lambda: dc.split_conformal(Ridge(), frame, "y", new).compute(),
        "LOCO": lambda: dc.loco(Ridge(), frame, "y"),
        "CVC of 20 penalties": lambda: dc.cvc(dc.grid(Lasso(), alpha=PENALTIES), frame, "y"),
    }


def beside_one_pass(rows: int, columns: int, targets: tuple[float, ...]) -> Iterator[Row]:
    with small_workers(rows, columns) as (frame, on_workers):
        one_pass = min(
            (on_workers(frame.sum().compute, "one pass that sums every column") for _ in range(2)),
            key=lambda m: m.seconds,
        )
        found = {case: on_workers(call) for case, call in analyses(frame).items()}
    band, importance, choice = (own.result for own in found.values())
    agree((band.upper - band.prediction)[0], 1.6449, atol=0.01)
    assert (importance.lower[: min(5, columns - 1)] > 0.1).all()
    agree(choice.mean_loss.min(), 1, atol=0.01)
    for (case, ours), passes in zip(found.items(), targets, strict=True):
        yield Row(ours, one_pass, 1 / passes, most_bytes=1e9, case=case)


@workload("13", "8 GB of Parquet (20,000,000 x 50), two 1 GB workers")
def eight_gigabytes():
    return beside_one_pass(20_000_000, 50, (5, 8, 8))


@workload("tenth", "a tenth of workload 13")
def a_tenth():
    return beside_one_pass(2_000_000, 50, (5, 8, 8))


@workload("narrow", "100,000,000 x 4 in Parquet, two 1 GB workers")
def narrow():
    return beside_one_pass(100_000_000, 4, (10, 20, 20))


@workload("every-method", "2.4 GB of Parquet (7,000,000 x 42), two 1 GB workers, into a store")
def every_method():
    with small_workers(7_000_000, 42) as (frame, on_workers), tempfile.TemporaryDirectory() as stores:
        one_pass = on_workers(frame.sum().compute, "one pass that sums every column")
        ridge, labelled = Ridge(), frame.assign(y=frame["y"] > 0)
        calls = {
            "full conformal, 100 new rows": lambda **o: dc.full_conformal(ridge, frame, "y", frame.head(100), **o),
            "in-sample": lambda **o: dc.in_sample_conformal(ridge, frame, "y", **o),
            "Normalized": lambda **o: dc.split_conformal(ridge, frame, "y", frame, score=dc.Normalized(ridge), **o),
            "3 candidates": lambda **o: dc.split_conformal(
                dc.grid(Lasso(), alpha=[1, 0.1, 0.01]), frame, "y", frame, **o
            ),
            "CV+": lambda **o: dc.cv_plus(ridge, frame, "y", frame.partitions[0], **o),
            "class sets": lambda **o: dc.conformal_sets(
                LogisticRegression(), labelled, "y", frame, max_train_rows=10**5, **o
            ),
            "local LOCO, 5 variables": lambda **o: dc.local_loco(ridge, frame, "y", variables=[0, 1, 2, 10, 11], **o),
            "LOCO, 2 repeats, rescaled": lambda **o: dc.loco(ridge, frame, "y", repeats=2, rescale=True, **o),
            "variance importance": lambda **o: dc.variance_importance(ridge, frame, "y", **o),
        }
        for number, (case, call) in enumerate(calls.items()):
            ours = on_workers(lambda call=call, number=number: call(store=f"{stores}/{number}.zarr"))
            if "prediction" in ours.result and ours.result.sizes["row"] == 7_000_000:
                y = (labelled if case == "class sets" else frame)["y"]
                agree(dc.evaluate(ours.result, y).coverage, 0.9, atol=0.002)
            yield Row(replace(ours, result=None), one_pass, 1 / 20, most_bytes=1e9, case=case)


def many_candidates(folder: str, store: str) -> Any:
    candidates = dc.grid(Lasso(), alpha=np.geomspace(1, 1e-4, 2000))
    with cluster(2, "1GB") as client:
        workers = set(client.nthreads())
        result = dc.cvc(candidates, dd.read_parquet(folder), "y", store=store, random_state=0)
        assert set(client.nthreads()) == workers, "a worker restarted"
    return result


def _kill_midway(folder: str, store: str) -> None:
    """Start the run in another process, and kill that process and its cluster two thirds through the longest stage."""
    code = f"from benchmarks.large import many_candidates; many_candidates({folder!r}, {store!r})"
    child = subprocess.Popen([sys.executable, "-c", code], start_new_session=True)
    try:
        while True:
            time.sleep(1)
            assert child.poll() is None, "the run ended before it could be killed"
            if Path(store, "_daskconform", "zarr.json").exists():
                status = dc.status(store)
                if status.stage == "loss covariances" and 3 * status.done >= 2 * status.total:
                    return
    finally:
        os.killpg(child.pid, signal.SIGKILL)
        child.wait()


@workload("resume", "CVC, 2,000 lasso penalties, 3 GB of Parquet (3,700,000 x 100), two 1 GB workers")
def killed_and_resumed():
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as stores:
        write_parquet(folder, 3_700_000, 100)
        whole = measure(lambda: many_candidates(folder, f"{stores}/whole.zarr"), "the undisturbed run")
        _kill_midway(folder, f"{stores}/killed.zarr")
        resumed = measure(lambda: many_candidates(folder, f"{stores}/killed.zarr"), "resumed")
    agree(resumed.result.p_value, whole.result.p_value, atol=0.002)
    agree(resumed.result.mean_loss, whole.result.mean_loss, atol=1e-12)
    yield Row(resumed, whole, 1.3, case="resumed after a kill")
