import pytest
from threadpoolctl import threadpool_limits

from daskconform.fitting.engines.glm import fold, shape, sums


@pytest.fixture(scope="module")
def one_thread():
    """On tables this small, scikit-learn's threads only wait for each other."""
    with threadpool_limits(1):
        yield


@pytest.fixture(params=["in one task", "by passes", "by passes, as if wide"])
def either_way(request, monkeypatch):
    if request.param != "in one task":
        request.getfixturevalue("by_passes")
    if request.param == "by passes, as if wide":
        monkeypatch.setattr(shape, "_VALUES_FOR_PATIENCE", 0)


@pytest.fixture
def by_passes(monkeypatch):
    """Treats a small table as a large one: a start from a sample, shared Hessians, and passes over blocks."""
    monkeypatch.setattr(shape, "_FEW_VALUES", 0)
    monkeypatch.setattr(fold, "_CHEAP_HESSIAN", 0)
    monkeypatch.setattr(sums, "_WORTH_SHARING", 0)
    monkeypatch.setattr(sums, "_MANY_GRAMS", 4)
