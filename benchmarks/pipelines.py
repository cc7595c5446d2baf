"""Ridge regression behind imputing, scaling and one-hot steps, on tables with text and gaps."""

import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import daskconform as dc
from benchmarks.harness import Row, agree, linear_data, measure, workload
from benchmarks.large import small_workers

LEVELS = (3, 10, 25, 50, 100)
NUMBERS, TEXT = [f"x{j}" for j in range(15)], [f"text{count}" for count in LEVELS]
PENALTIES = np.geomspace(1e-2, 1e4, 20)


def text_and_gaps(rows, seed=0):
    """Fifteen numbers of which a twentieth are missing, and five text columns. The noise in y has variance 1."""
    rng, (X, y) = np.random.default_rng([seed, 1]), linear_data(rows, len(NUMBERS), seed)
    frame = pd.DataFrame(np.where(rng.random(X.shape) < 0.05, np.nan, X), columns=NUMBERS)
    for name, count in zip(TEXT, LEVELS, strict=True):
        codes = rng.integers(count, size=rows)
        frame[name] = pd.Series([f"level {code}" for code in range(count)]).array.take(codes)
        y += np.sin(codes) / 2
    return frame, y


def ridge_pipeline(sparse_threshold=0.3):
    numbers, text = make_pipeline(SimpleImputer(), StandardScaler()), OneHotEncoder(handle_unknown="ignore")
    front = make_column_transformer((numbers, NUMBERS), (text, TEXT), sparse_threshold=sparse_threshold)
    return make_pipeline(front, Ridge())


@workload("17", "CVC, 20 ridge Pipelines, 200,000 rows with text and gaps")
def cvc_of_pipelines():
    (X, y), candidates = text_and_gaps(200_000), dc.grid(ridge_pipeline(), ridge__alpha=PENALTIES)

    def search():  # on a fifth of the penalties: each costs it the same
        grid = {"ridge__alpha": PENALTIES[::5]}
        return GridSearchCV(ridge_pipeline(), grid, scoring="neg_mean_squared_error", n_jobs=-1, refit=False).fit(X, y)

    peer = measure(search, "GridSearchCV").scaled(5)
    ours = dc.cvc(candidates, X, y, cv=KFold(5)).mean_loss[::5]
    agree(ours, -peer.result.cv_results_["mean_test_score"], atol=1e-4)  # its solver for sparse rows stops early
    yield Row(measure(lambda: dc.cvc(candidates, X, y)), peer, 60)


@workload("18", "LOCO, the same Pipeline, one split")
def loco_of_a_pipeline():
    X, y = text_and_gaps(200_000)

    def loco(engine):
        return dc.loco(ridge_pipeline(), X, y, split=0.5, random_state=0, engine=engine)

    ours, peer = measure(lambda: loco("auto")), measure(lambda: loco("refit"), 'engine="refit"')
    agree(ours.result.estimate, peer.result.estimate, atol=1e-4)
    yield Row(ours, peer, 10)


def write_text_and_gaps(folder, files):
    """Files of 400,000 rows and 52 MB."""
    for part in range(files):
        frame, y = text_and_gaps(400_000, part)
        frame.assign(y=y).to_parquet(Path(folder, f"part-{part:05}.parquet"), index=False, use_dictionary=TEXT)
    return dd.read_parquet(folder)


def beside_one_pass(candidates, with_target=lambda frame: frame, files=78):
    """CVC on Parquet files and two 1 GB workers, and the quicker of two passes over every column.

    Those passes have 4 GB workers, since they pause smaller ones for good.
    """
    with tempfile.TemporaryDirectory() as folder:
        frame = write_text_and_gaps(folder, files)
        every_column = frame.map_partitions(lambda part: part.max().astype(str), meta=(None, str))
        with small_workers(1000, 4, "4GB") as (_, on_workers):
            every_column.partitions[:2].compute()
            passes = [on_workers(every_column.compute, "one pass over every column") for _ in range(2)]
        with small_workers(1000, 4) as (_, on_workers):
            dc.cvc(candidates, with_target(frame).partitions[:2], "y")
            ours = on_workers(lambda: dc.cvc(candidates, with_target(frame), "y"))
        return ours, min(passes, key=lambda own: own.seconds)


@workload("24", "CVC, 20 ridge Pipelines, 4 GB of Parquet with text and gaps, two 1 GB workers")
def four_gigabytes():
    ours, one_pass = beside_one_pass(dc.grid(ridge_pipeline(), ridge__alpha=PENALTIES))
    assert ours.result.attrs["engine"] == "linear"
    agree(ours.result.mean_loss.min(), 1 + 5 * 0.05, atol=0.01)
    yield Row(ours, one_pass, 1 / 5, most_bytes=1e9)
