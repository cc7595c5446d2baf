import numpy as np
import pytest
from sklearn.linear_model import Ridge

import daskconform as dc
from daskconform.fitting.engines.linear import predictor
from tests.helpers import assert_same_numbers, regression


def test_the_compiled_product_gives_the_same_band_and_names_a_gap(monkeypatch):
    X, y = regression()
    X = X + 1e6
    expected = dc.cv_plus(Ridge(), X, y, X[:5], cv=3, random_state=0)
    monkeypatch.setattr(predictor, "_WORTH_COMPILING", 0)
    assert_same_numbers(dc.cv_plus(Ridge(), X, y, X[:5], cv=3, random_state=0), expected)
    X[-1, 2] = np.nan
    with pytest.raises(dc.InputError, match="missing"):
        dc.split_conformal(Ridge(), X, y, X[:5], split=range(60))
