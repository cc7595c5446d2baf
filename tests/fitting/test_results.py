import pytest
from sklearn.neighbors import KNeighborsRegressor

import daskconform as dc
from daskconform.fitting import results
from tests.helpers import assert_same_numbers, in_chunks, regression

X, Y = regression()
MODELS = dc.grid(KNeighborsRegressor(), n_neighbors=range(1, 8))
CALLS = {
    "cvc": lambda: dc.cvc(MODELS, in_chunks(X, [25, len(X) - 25]), Y, keep_losses=True, random_state=0),
    "bands": lambda: dc.split_conformal(MODELS, X, Y, X[:9], random_state=0),
}


@pytest.mark.filterwarnings("ignore::daskconform.DaskconformWarning")
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_stacking_the_predictions_of_many_batches_changes_no_answer(monkeypatch, call):
    expected, counts, stacked = call().compute(), [], results.stacked

    def counted(*outputs):
        counts.append((len(outputs), len((joined := stacked(*outputs)).predictors)))
        return joined

    monkeypatch.setattr(results, "_JOINED_ABOVE", 1)
    monkeypatch.setattr(results, "stacked", counted)
    assert_same_numbers(call().compute(), expected)
    assert counts and all(after < before for before, after in counts)
