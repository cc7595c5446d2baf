import gc
import json
import os
from pathlib import Path

import dask
import pytest

from tests.helpers import Counted, CountedStep
from tests.store.watched import Watch

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.setdefault("MPLBACKEND", "Agg")
# Idle threads of OpenMP and OpenBLAS would spin, and take the cores from the other test processes.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("strict"):  # first, so that a test's own filters override it
            errors = pytest.mark.filterwarnings("error::daskconform.DaskconformWarning", "error::RuntimeWarning")
            item.add_marker(errors, append=False)
    gc.freeze()  # or each full collection walks through every library and test again


@pytest.fixture(autouse=True)
def _fresh_counts():
    Counted.fits.clear()
    CountedStep.fits.clear()


@pytest.fixture
def synchronous():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(params=["auto", "refit"])
def engine(request):
    return request.param


@pytest.fixture
def store(tmp_path):
    return tmp_path / "run.zarr"


@pytest.fixture
def watch(tmp_path):
    watch = Watch(tmp_path / "watch")
    yield watch
    watch.release()


@pytest.fixture
def aside(tmp_path):
    """For the undisturbed run."""
    return Watch(tmp_path / "aside")


@pytest.fixture(scope="session")
def reference():
    """What the R package conformalInference 1.1 computes on the diabetes data; see its "about" field."""
    return json.loads((Path(__file__).parent / "fixtures" / "diabetes_reference.json").read_text())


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
    with dask.config.set(scheduler=_shared_client), _shared_client.as_current():
        yield _shared_client


@pytest.fixture(scope="session")
def public_data():
    """Finds a public data set that is kept outside the project. A test that lacks its data is skipped, and listed."""

    def find(name):
        path = Path(__file__).parents[2] / "shared" / "data" / name
        return path if path.exists() else pytest.skip(f"needs {name}, from the UCI repository")

    return find


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if "public_data" in getattr(item, "fixturenames", ()) else _unskipped(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _unskipped((yield))


def _unskipped(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"No test may be skipped in CI: {report.longrepr}"
    return report
