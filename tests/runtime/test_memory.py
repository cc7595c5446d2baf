import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge

import daskconform as dc
from daskconform.runtime.memory import pickled_bytes
from tests.store.watched import Watched, table

pytestmark = pytest.mark.usefixtures("synchronous")


def test_a_model_is_as_large_as_its_pickle():
    forest = RandomForestRegressor(5).fit(table(2000), np.arange(2000))
    assert pickled_bytes(forest) == pytest.approx(len(pickle.dumps(forest)), rel=0.01)


@pytest.mark.parametrize(("memory", "refused"), [("700MB", True), ("1GB", False)])
def test_a_partition_is_planned_by_what_it_takes_to_read(memory, refused):
    X = da.zeros((60_000, 100), chunks=-1)  # 48 MB
    with dask.config.set({"daskconform.worker-memory": memory}):
        try:
            dc.loco(Ridge(), X, np.arange(60_000), compute=False)
        except dc.TooLargeError as error:
            assert refused and "reads a partition of 4" in str(error)
        else:
            assert not refused


def test_a_result_too_large_to_hold_is_refused_but_can_stay_lazy():
    alphas, new = np.linspace(0.1, 0.9, 1000), np.zeros((300_000, 3))
    X, y = table().to_numpy()[:, :3], table().y
    with dask.config.set({"daskconform.worker-memory": "8GB"}):
        with pytest.raises(dc.TooLargeError, match="fewer error rates"):
            dc.split_conformal(Ridge(), X, y, new, alpha=alphas)
        upper = dc.split_conformal(Ridge(), X, y, da.from_array(new, chunks=-1), alpha=alphas).upper.data
    assert upper.blocks[0].compute().nbytes <= 2**25


def test_many_error_rates_in_many_groups_are_refused_before_any_fit(watch):
    rows, alphas = table(200_000).assign(group=np.arange(200_000) // 2), np.linspace(0.1, 0.9, 1000)
    with dask.config.set({"daskconform.worker-memory": "8GB"}), pytest.raises(dc.TooLargeError, match="error rates"):
        dc.split_conformal(Watched(str(watch.folder)), rows, "y", rows[:5], by="group", alpha=alphas, compute=False)


def test_row_losses_too_large_to_hold_are_refused_before_any_fit():
    with dask.config.set({"daskconform.worker-memory": "8GB"}), pytest.raises(dc.TooLargeError, match="The result"):
        dc.cvc(dc.grid(Ridge(), alpha=range(1, 2000)), table(200_000), "y", keep_losses=True, compute=False)
