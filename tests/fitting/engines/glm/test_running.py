"""The GLM engine on any chunks and scheduler, in bounded memory, and from a store."""

from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import daskconform as dc
from daskconform.fitting.engines.glm import solving
from daskconform.fitting.engines.linear import pipelines
from tests.fitting.engines.glm.cases import logistic, table
from tests.helpers import assert_same_numbers, in_chunks

pytestmark = [
    pytest.mark.filterwarnings("ignore::daskconform.DaskconformWarning"),
    pytest.mark.usefixtures("by_passes"),
]
X, Y = table(2, 3000)
Y = (Y == "a").astype(int)


def select(lengths=None, **options):
    rows = (X, Y) if lengths is None else (in_chunks(X, lengths), in_chunks(Y, lengths))
    candidates = dc.grid(logistic(), C=[0.001, 1]) + dc.grid(logistic(1), C=[0.01, 1])
    return dc.cvc(candidates, *rows, cv=3, random_state=0, **options)


def test_chunks_and_memory_change_nothing():
    expected = select()
    assert_same_numbers(select([1, 1700, 0, 1299]), expected, 1e-11, 1e-11)
    with dask.config.set({"daskconform.worker-memory": "1MB"}):
        streamed = select([300] * 10)
        with pytest.raises(dc.TooLargeError):
            select([300] * 10, engine="refit")
    assert streamed.engine == "glm"
    assert_same_numbers(streamed, expected, 1e-11, 1e-11)


def test_a_cluster_changes_nothing(client):
    result = select([1000, 2000])
    with dask.config.set(scheduler="synchronous"):
        assert_same_numbers(result, select(), 1e-11, 1e-11)


def select_pipelines(last, **options):
    rows = pd.DataFrame({"a": np.where(X[:, 3] > 1, np.nan, X[:, 0]), "town": X[:, 1].round().astype(str), "y": Y})
    front = make_column_transformer((SimpleImputer(), ["a"]), (OneHotEncoder(handle_unknown="ignore"), ["town"]))
    return dc.cvc([make_pipeline(front, last)], dd.from_pandas(rows, 3), "y", cv=3, random_state=0, **options)


@pytest.mark.parametrize(
    ("run", "module", "name", "finished"),
    [
        (partial(select, [1000] * 3), solving, "block_sums", 6),
        (partial(select_pipelines, logistic()), solving, "block_sums", 6),
        (partial(select_pipelines, Ridge()), pipelines, "_block_moments", 2),
    ],
)
def test_it_resumes_from_the_blocks_that_it_finished(synchronous, store, monkeypatch, run, module, name, finished):
    calls, function, limit = [], getattr(module, name), [np.inf]

    def counted(*arguments):
        if len(calls) == limit[0]:
            raise KeyboardInterrupt
        calls.append(1)
        return function(*arguments)

    monkeypatch.setattr(module, name, counted)
    expected, needed = run(), len(calls)
    assert needed <= 3 * 8
    calls.clear()
    limit[0] = finished
    with pytest.raises(KeyboardInterrupt):
        run(store=store)
    limit[0] = np.inf
    assert_same_numbers(run(store=store), expected, 1e-11, 1e-11)
    assert len(calls) == needed
