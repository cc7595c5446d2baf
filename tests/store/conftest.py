import dask
import pytest

from tests.store.watched import Watch


@pytest.fixture(autouse=True)
def _one_task_at_a_time():
    with dask.config.set(scheduler="synchronous"):
        yield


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
