import json
import os
from pathlib import Path

import pytest

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture(scope="session")
def reference():
    """What the R package conformalInference 1.1 computes on the diabetes data; see its "about" field."""
    return json.loads((Path(__file__).parent / "data" / "diabetes_reference.json").read_text())


@pytest.fixture(scope="session")
def diabetes():
    """X, y and X_new, as the reference values use them."""
    from sklearn.datasets import load_diabetes

    X, y = load_diabetes(return_X_y=True, scaled=False)
    return X[:402], y[:402], X[402:407]


@pytest.fixture(scope="session")
def _shared_client():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": "2GB"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(_shared_client):
    """Two worker processes on loopback, shared by the session and current for one test."""
    import dask

    with dask.config.set(scheduler=_shared_client), _shared_client.as_current():
        yield _shared_client
