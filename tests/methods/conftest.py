from pathlib import Path

import dask
import pytest

# A warning that a test does not expect is a false alarm.
STRICT = pytest.mark.filterwarnings("error::daskconform.DaskconformWarning", "error::RuntimeWarning")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(STRICT, append=False)


@pytest.fixture(autouse=True)
def _synchronous():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(params=["auto", "refit"])
def engine(request):
    return request.param
