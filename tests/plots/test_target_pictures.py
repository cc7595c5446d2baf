import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import daskconform as dc

pytestmark = pytest.mark.usefixtures("synchronous")


def band_and_truth(names, **options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(108, 2))
    y = pd.DataFrame(X[:, :1] + rng.normal(size=(108, len(names))), columns=names)
    return dc.split_conformal(Ridge(), X[:100], y[:100], X[100:], random_state=0, **options), y[100:]


def crosses(ax):
    return [point for line in ax.lines if line.get_marker() == "x" for point in line.get_xydata().tolist()]


def test_two_targets_are_boxes():
    band, y = band_and_truth(["a", "b"], alpha=0.5)
    (ax,) = dc.plot(band, y=y[["b", "a"]]).axes
    missed = ((y.values < band.lower.values) | (y.values > band.upper.values)).any(axis=1)
    np.testing.assert_allclose([box.get_xy() for box in ax.patches], band.lower)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "b")
    assert crosses(ax) == y[missed].values.tolist() != []


def test_a_few_targets_have_a_panel_each_and_their_own_coverage():
    band, y = band_and_truth(["a", "b", "c"], alpha=[0.1, 0.5])
    assert [ax.get_title() for ax in dc.plot(band, y=y).axes] == ["a", "b", "c"]
    labels = dc.plot(dc.evaluate(band, y)).axes[0].get_yticklabels()
    assert [label.get_text() for label in labels] == ["all at once", "a", "b", "c"]


def test_a_curve_is_placed_by_its_numbers():
    band, y = band_and_truth(np.linspace(5, 1, 40), alpha=0.9)
    (ax,) = dc.plot(band.isel(row=3), y=y.iloc[3]).axes
    missed = y.iloc[3][(y.values < band.lower.values)[3] | (y.values > band.upper.values)[3]].sort_index()
    assert crosses(ax) == [list(point) for point in missed.items()] != []
