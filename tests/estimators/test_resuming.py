import dask.array as da
import numpy as np
import pytest
import xarray as xr
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB

import daskconform as dc
from daskconform.data import table
from daskconform.fitting.predictions import PredictionReader
from daskconform.store import results

pytestmark = pytest.mark.usefixtures("synchronous")

X = np.random.default_rng(0).normal(size=(200, 2))
Y = X[:, 0] + np.random.default_rng(1).normal(size=200)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("classifies", [False, True])
def test_predict_dataset_goes_on_where_it_stopped(store, monkeypatch, classifies, lazy):
    if classifies:
        model = dc.ConformalClassifier(GaussianNB(), conformity_score="aps").fit(X, np.where(Y > 0, "high", "low"))
    else:
        model = dc.ConformalRegressor(Ridge()).fit(X, Y)
    expected, every, predicted, room = model.predict_dataset(X), PredictionReader.every, [], [150]

    def counted(reader, block):
        if sum(predicted) >= room[0]:
            raise KeyboardInterrupt
        predicted.append(len(block))
        return every(reader, block)

    monkeypatch.setattr(PredictionReader, "every", counted)
    monkeypatch.setattr(table, "BLOCK_BYTES", X[:50].nbytes)
    monkeypatch.setattr(results, "CHUNK_VALUES", 100 if classifies else 50)
    with pytest.raises(KeyboardInterrupt):
        model.predict_dataset(da.from_array(X, chunks=(50, 2)) if lazy else X, store=store)
    room[0] = 1000
    found = model.predict_dataset(da.from_array(X, chunks=(25, 2)) if lazy else X, store=store).compute()
    assert sum(predicted) == 200
    xr.testing.assert_allclose(found.drop_vars("prediction"), expected.drop_vars("prediction"))
    assert found.prediction.values.tolist() == pytest.approx(expected.prediction.values.tolist())
