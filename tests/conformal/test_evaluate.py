"""Coverage, width and the interval score, against plain means."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.linear_model import LogisticRegression, Ridge

import daskconform as dc
from tests.samples import FROZEN_ZERO, assert_matches, classification, regression

pytestmark = [pytest.mark.strict, pytest.mark.usefixtures("synchronous")]

X, y = regression()
X_NEW, Y_NEW = regression(60, seed=1)
MEASURES = ("coverage", "width", "interval_score", "mean_absolute_error", "rows")


def measures(band, truth, alpha):
    found = []
    for centre, low, high, value in zip(*(band[v].values for v in band.data_vars), truth, strict=True):
        penalty = 2 / alpha * (low - value if value < low else value - high if value > high else 0)
        found.append((low <= value <= high, high - low, high - low + penalty, abs(value - centre)))
    return *np.mean(found, axis=0), len(found)


@pytest.mark.parametrize("lazy_truth", [False, True])
@pytest.mark.parametrize("lazy_band", [False, True])
def test_intervals_overall_and_by_group(lazy_band, lazy_truth):
    new = da.from_array(X_NEW, chunks=(25, 4)) if lazy_band else X_NEW
    truth, groups = (da.from_array(v, chunks=7) if lazy_truth else v for v in (Y_NEW, X_NEW[:, 3]))
    band = dc.split_conformal([Ridge(), Ridge(alpha=99)], X, y, new, alpha=[0.1, 0.5], random_state=0)
    overall, grouped = dc.evaluate(band, truth), dc.evaluate(band, truth, by=groups)
    for which in ({"model": 0, "alpha": 1}, {"model": 1, "alpha": 0}):
        own = band[["prediction", "lower", "upper"]].isel(which).compute()
        alpha = own.alpha.item()
        assert_matches(overall.isel(which), MEASURES, measures(own, Y_NEW, alpha))
        assert_matches(dc.evaluate(own, Y_NEW), MEASURES, measures(own, Y_NEW, alpha))
        for group in range(3):
            rows = X_NEW[:, 3] == group
            expected = measures(own.isel(row=rows), Y_NEW[rows], alpha)
            assert_matches(grouped.isel(which).sel(group=group), MEASURES, expected)


def test_the_ends_belong_to_the_interval():
    band = dc.split_conformal(FROZEN_ZERO, np.zeros((9, 1)), np.arange(1, 10), np.zeros((4, 1)))
    assert_matches(dc.evaluate(band, [-9, 9, 0, 10]), MEASURES, [0.75, 18, 23, 7, 4], 0)


def test_an_infinite_band_covers_and_has_infinite_width():
    with pytest.warns(dc.DaskconformWarning):
        band = dc.split_conformal(Ridge(), X[:10], y[:10], X_NEW)
    assert_matches(dc.evaluate(band, Y_NEW), MEASURES[:3], [1, np.inf, np.inf])
    assert_matches(dc.evaluate(band, Y_NEW, by=X_NEW[:, 3]), MEASURES[:3], [1, np.inf, np.inf])


def test_rows_without_a_group_form_their_own():
    band = dc.split_conformal(Ridge(), X, y, X_NEW, random_state=0)
    found = dc.evaluate(band, Y_NEW, by=pd.Series(["b", None, "a", "b"] * 15, dtype="category"))
    assert sorted(found.rows.values) == [15, 15, 30]
    assert found.rows.sel(group="b") == 30


def test_bins_are_in_their_own_order():
    band = dc.split_conformal(Ridge(), X, y, X_NEW, random_state=0)
    found = dc.evaluate(band, Y_NEW, by=pd.cut(np.arange(60), [-1, 2, 10, 99]))
    assert found.rows.values.tolist() == [3, 8, 49]


def test_columns_of_a_parquet_frame(tmp_path):
    """Reading one column fuses partitions, so its rows must be paired by their real lengths."""
    frame = pd.DataFrame(X, columns=list("abcd")).assign(y=y)
    frame["label"] = np.where(y > 5, "high", "low")
    dd.from_pandas(frame, npartitions=8).to_parquet(tmp_path)
    found = []
    for own in (frame, dd.read_parquet(tmp_path)):
        rows = own[list("abcd")]
        band = dc.split_conformal(Ridge(), rows, own["y"], rows, random_state=0)
        sets = dc.conformal_sets(LogisticRegression(), rows, own["label"], rows, random_state=0)
        found.append([dc.evaluate(band, own[["y"]], by=own["label"]), dc.evaluate(sets, own["label"], by=own["d"])])
    for eager, lazy in zip(*found, strict=True):
        xr.testing.assert_allclose(eager, lazy)


def test_sets():
    (rows, labels), (new, truth) = classification(), classification(50, seed=1)
    truth[:5] = "elk"  # in no set
    sets = dc.conformal_sets(LogisticRegression(), rows, labels, new, alpha=[0.1, 0.3], random_state=0)
    overall, grouped = dc.evaluate(sets, truth), dc.evaluate(sets, truth, by=truth)
    members = [set(sets.label.values[mask]) for mask in sets.in_set.sel(alpha=0.3).values]
    pairs = zip(members, truth, sets.prediction.values, strict=True)
    found = np.array([(true in own, len(own), true == predicted) for own, true, predicted in pairs])
    names = ("coverage", "set_size", "accuracy")
    assert_matches(overall.sel(alpha=0.3), names, found.mean(axis=0))
    for label in np.unique(truth):
        assert_matches(grouped.sel(alpha=0.3, group=label), names, found[truth == label].mean(axis=0))


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        (np.where(np.arange(60) == 7, np.nan, Y_NEW), "y_true.*row 7"),
        (np.where(np.arange(60) == 7, np.inf, Y_NEW), "y_true.*row 7"),
        (Y_NEW[1:], "y_true has 59"),
        (np.column_stack([Y_NEW, Y_NEW]), "y_true"),
        (da.ones((30, 2)), "y_true"),
        (["a"] * 60, "y_true"),
        (pd.Series(Y_NEW)[::-1], "another order"),
        (pd.DataFrame(Y_NEW)[::-1], "another order"),
        (pd.Series(Y_NEW)[::-1].to_xarray(), "another order"),
    ],
)
def test_true_values_that_cannot_be_paired_are_refused(truth, message):
    band = dc.split_conformal(Ridge(), pd.DataFrame(X), y, pd.DataFrame(X_NEW))
    with pytest.raises(dc.DaskconformError, match=message):
        dc.evaluate(band, truth)


def test_labels_of_another_type_are_refused():
    """They would match no label, and pass for a coverage of 0."""
    rows, labels = classification()
    sets = dc.conformal_sets(LogisticRegression(), rows, labels, rows)
    with pytest.raises(dc.DaskconformError, match="none of the result's labels"):
        dc.evaluate(sets, np.arange(150) % 3)


@pytest.mark.parametrize("lazy", [False, True])
def test_weights_count_as_copies_and_rows_without_a_band_as_absent(lazy):
    band = dc.split_conformal(Ridge(), X, y, X_NEW, alpha=[0.1, 0.3], random_state=0)
    started, weights, groups = np.arange(60) >= 15, np.arange(60) % 3, np.arange(60) // 10
    rolling, truth = band.where(xr.DataArray(started, dims="row")), np.where(started, Y_NEW, np.nan)
    for given, rows in [(None, np.arange(15, 60)), (weights, np.repeat(np.arange(60), weights * started))]:
        for by in (None, groups):
            found = dc.evaluate(rolling.chunk(row=7) if lazy else rolling, truth, by, sample_weight=given)
            expected = dc.evaluate(band.isel(row=rows), Y_NEW[rows], None if by is None else by[rows])
            xr.testing.assert_allclose(found.drop_vars("rows"), expected.drop_vars("rows"))
            assert found.rows.sum() == 45


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(("by", "frequency"), [("month", "MS"), ("ME", "MS"), ("day", "D"), ("12h", "12h")])
def test_periods_follow_the_local_clock(by, frequency, lazy):
    times = pd.date_range("2024-01-29", periods=60, freq="5h", tz="Asia/Tokyo", name="when")
    new = pd.DataFrame(X_NEW, index=times)
    band = dc.split_conformal(Ridge(), pd.DataFrame(X), y, dd.from_pandas(new, npartitions=3) if lazy else new)
    expected = pd.Series((band.upper - band.lower).values, times.tz_localize(None)).resample(frequency).count()
    given = dd.from_pandas(pd.Series(times), npartitions=2) if lazy else times
    for found in (dc.evaluate(band, Y_NEW, by=by), dc.evaluate(band.drop_vars("row"), Y_NEW, by=by, time=given)):
        assert found.rows.to_series().to_dict() == expected.to_dict()
    assert dc.plot(found).axes[0].get_xlabel() == "Start of the period"


def test_by_names_a_level_of_the_rows_labels():
    index = pd.MultiIndex.from_product([["a", "b"], pd.date_range("2024-01-20", periods=30)], names=["site", "date"])
    band = dc.split_conformal(Ridge(), pd.DataFrame(X), y, pd.DataFrame(X_NEW, index=index))
    assert dc.evaluate(band, Y_NEW, by="site").rows.values.tolist() == [30, 30]
    assert dc.evaluate(band, Y_NEW, by="month").rows.values.tolist() == [24, 36]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "month"}, "Pass time="),
        ({"by": "fortnight"}, "by must"),
        ({"by": "month", "time": np.arange(60)}, "time must hold dates"),
        ({"time": np.arange(60)}, "time is for"),
        ({"sample_weight": np.arange(60) - 1}, "sample_weight.*row 0"),
        ({"sample_weight": np.zeros(60)}, "nothing to evaluate"),
    ],
)
def test_bad_periods_and_weights(options, message):
    with pytest.raises(dc.InputError, match=message):
        dc.evaluate(dc.split_conformal(Ridge(), X, y, X_NEW), Y_NEW, **options)


@pytest.mark.parametrize("lazy", [False, True])
def test_ordered_categories_keep_their_order(lazy):
    band, order = dc.split_conformal(Ridge(), X, y, X_NEW, random_state=0), ["low", "unused", "medium", "high"]
    labels = ["high"] * 5 + [None] * 10 + ["medium"] * 20 + ["low"] * 25
    by = pd.Series(pd.Categorical(labels, order, ordered=True))
    found = dc.evaluate(band, Y_NEW, by=dd.from_pandas(by, 3) if lazy else by)
    assert found.group.values[:3].tolist() == ["low", "medium", "high"]
    assert found.rows.values.tolist() == [25, 20, 5, 10]
