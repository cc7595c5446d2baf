"""What ``groups=`` costs beside the same call without it."""

import os
import tempfile
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import daskconform as dc
from benchmarks.harness import Measured, Row, cluster, linear_data, measure, workload

CALLS = {
    "split conformal": lambda X, y, new, **groups: dc.split_conformal(Ridge(), X, y, new, **groups),
    "LOCO": lambda X, y, new, **groups: dc.loco(Ridge(), X, y, **groups),
    "CVC": lambda X, y, new, **groups: dc.cvc(dc.grid(Ridge(), alpha=np.logspace(-2, 4, 20)), X, y, **groups),
}


@workload("groups", "ridge with groups, 1,000,000 x 20")
def in_memory():
    (X, y), rng = linear_data(1_000_000, 20), np.random.default_rng(1)
    scattered = rng.integers(100_000, size=len(y))
    layouts = {
        "200 scattered groups": rng.integers(200, size=len(y)),
        "100,000 groups in order": np.arange(len(y)) // 10,
        "100,000 scattered groups": scattered,
        "100,000 scattered texts": pd.Series(scattered).map("customer-{:06}".format),
    }
    for name, call in CALLS.items():
        without = measure(partial(call, X, y, X[:1000]), "without groups")
        for layout, groups in layouts.items():
            yield Row(measure(partial(call, X, y, X[:1000], groups=groups)), without, 0.5, case=f"{name}, {layout}")


def write_parquet(folder: Path, files: int, columns: int, labels: np.ndarray) -> None:
    for number, own in enumerate(np.array_split(labels, files)):
        X, y = linear_data(len(own), columns, seed=number)
        frame = pd.DataFrame(X).add_prefix("x").assign(y=y, group=own)
        frame.to_parquet(folder / f"{number}.parquet", compression=None, use_dictionary=False)


@workload("groups-large", "ridge with 100,000 scattered groups, 2.1 GB of Parquet, two 1 GB workers")
def larger_than_memory():
    with tempfile.TemporaryDirectory() as folder:
        write_parquet(Path(folder), 60, 20, np.random.default_rng(1).integers(100_000, size=12_000_000))
        frame = dd.read_parquet(folder)
        with cluster(2, "1GB"):
            run = partial(dc.loco, Ridge())
            run(frame.partitions[:2], "y", groups="group")  # compiles the kernels
            without = measure(partial(run, frame.drop(columns="group"), "y"), "without groups")
            yield Row(measure(partial(run, frame, "y", groups="group"), "ours"), without, 0.5, case="LOCO")


@workload("groups-many", "ridge with 10,000,000 scattered groups, 20,000,000 x 3 in Parquet, two 1 GB workers")
def many_groups():
    with tempfile.TemporaryDirectory() as folder:
        write_parquet(Path(folder), 40, 3, np.random.default_rng(1).permutation(20_000_000) // 2)
        frame = dd.read_parquet(folder)
        with cluster(2, "1GB") as client:
            workers, new = client.run(os.getpid), frame.head(10).drop(columns="y")
            for name in ("split conformal", "LOCO"):
                ours = measure(partial(CALLS[name], frame, "y", new, groups="group"), "ours")
                assert client.run(os.getpid) == workers, "A worker was restarted"
                yield Row(ours, Measured(90, 0, name="a limit of 90 s"), 1, case=name)
