import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.callbacks import Callback
from matplotlib.figure import Figure
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KernelDensity

import daskconform as dc


@pytest.fixture(scope="module")
def band(rows):
    X, y = rows
    return dc.split_conformal(Ridge(), X, y, X[:60], random_state=0)


def test_bars_stand_at_each_rows_x_and_misses_are_crossed(band, rows, points, segments):
    X, y = (part[:60] for part in rows)
    (ax,) = dc.plot(band, x=X.c, y=y).axes
    expected = np.column_stack([X.c, band.lower, X.c, band.upper])[np.argsort(X.c)]
    np.testing.assert_allclose(segments(ax).reshape(-1, 4), expected)
    missed = (y < band.lower.values) | (y > band.upper.values)
    assert missed.any()
    assert set(points(ax, "x")[:, 1]) == set(y[missed])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("c", "price")


def test_a_smooth_band_is_a_ribbon_for_each_alpha(rows, legend):
    X, y = rows[0][["a"]], rows[1]
    result = dc.split_conformal(Ridge(), X, y, X, alpha=[0.5, 0.1], random_state=0)
    figure = dc.plot(result, x=X)
    assert legend(figure) == ["Absolute residuals", "90% interval", "50% interval", "prediction"]
    for ribbon, alpha in zip(figure.axes[0].collections, [0.1, 0.5], strict=True):
        heights, level = ribbon.get_paths()[0].vertices[:, 1], result.sel(alpha=alpha)
        assert set(heights) == {*level.lower.values, *level.upper.values}


def test_an_infinite_end_reaches_the_edge_with_an_arrowhead(band, points, segments):
    few = band.isel(row=slice(5)).copy(deep=True)
    few.upper[1], few.lower[3] = np.inf, -np.inf
    (ax,) = dc.plot(few).axes
    bottom, top = ax.get_ylim()
    assert points(ax, "^").tolist() == [[1, top]] == [segments(ax)[1, 1].tolist()]
    assert points(ax, "v").tolist() == [[3, bottom]] == [segments(ax)[3, 0].tolist()]


@pytest.mark.parametrize(
    "x",
    [
        pd.date_range("2024-01-01", periods=60, tz="UTC").to_series(),
        ["n", "s", None] * 20,
        np.arange(60) % 2 > 0,
    ],
    ids=["dates", "text", "flags"],
)
def test_x_need_not_be_a_number(band, x, segments):
    assert len(np.unique(segments(dc.plot(band, x=x).axes[0])[:, 0, 0])) == 60


@pytest.mark.parametrize("container", ["numpy", "array", "series", "xarray"])
def test_a_long_lazy_band_is_thinned_block_by_block_and_stays_paired(container, points, legend):
    n = 2_000_000
    values = da.arange(n, chunks=n // 10, dtype=float)
    result = xr.Dataset({"prediction": ("row", values), "lower": ("row", values - 1), "upper": ("row", values + 1)})
    y = {
        "numpy": np.arange(n),
        "array": values.rechunk(n // 7),
        "series": dd.from_dask_array(values),
        "xarray": result.prediction,
    }[container]
    sizes = []
    with Callback(posttask=lambda key, value, *_: sizes.append(getattr(value, "size", 0))):
        figure = dc.plot(result, x=values, y=y)
    drawn = points(figure.axes[0], "o")
    assert max(sizes) < n / 5
    assert len(drawn) == 2000 and np.ptp(drawn[:, 0]) > 0.99 * n
    np.testing.assert_array_equal(drawn[:, 0], drawn[:, 1])
    assert legend(figure)[0] == "2,000 of 2,000,000 rows, drawn at random"


def test_candidates_get_a_panel_each_up_to_six(rows, legend):
    X, y = rows
    figure = dc.plot(dc.split_conformal(dc.grid(Ridge(), alpha=range(1, 10)), X, y, X[:40], random_state=0))
    assert [ax.get_title() for ax in figure.axes][::5] == ["Ridge(alpha=1)", "Ridge(alpha=9)"]
    assert legend(figure)[0] == "Absolute residuals\n6 of 9 models"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": np.zeros(61)}, "60 rows, but y has 61"),
        ({"y": ["cheap"] * 60}, "y must hold numbers"),
        ({"x": "a"}, "x must hold a value for each row"),
        ({"x": np.zeros((60, 2))}, "x must be one column"),
        ({"y": pd.Series(0.0, index=range(59, -1, -1))}, "another order"),
        ({"top": 3}, "top has no use"),
        ({"ax": "left"}, "ax must be Matplotlib axes"),
    ],
)
def test_bad_options_are_refused_by_name(band, options, message):
    with pytest.raises(dc.InputError, match=message):
        dc.plot(band.assign_coords(row=np.arange(60)), **options)


def test_the_interval_lies_where_the_p_value_curve_crosses_alpha(rows, segments):
    X, y = rows
    result = dc.full_conformal(Ridge(), X, y, X[:2], alpha=0.2, grid=25)
    figure = dc.plot(result, y=y[:2])
    for k, ax in enumerate(figure.axes):
        row = result.isel(row=k)
        np.testing.assert_array_equal(ax.lines[0].get_xydata().T, [row.trial_value, row.p_value])
        assert segments(ax).tolist() == [[[row.lower, 0.2], [row.upper, 0.2]]]
    assert len(figure.axes) == 2
    assert len(dc.plot(result, x=X.a[:2]).axes) == 1


def test_class_sets_fill_their_labels_and_cross_the_misses(rows, points):
    X, y = rows[0], np.array(["low", "mid", "top"])[np.digitize(rows[1], [-1, 1])]
    result = dc.conformal_sets(LogisticRegression(), X, y, X[:25], alpha=0.3, random_state=0)
    (ax,) = dc.plot(result, y=y[:25]).axes
    np.testing.assert_array_equal(ax.collections[0].get_array().T > 0, result.in_set)
    covered = result.in_set.sel(label=xr.DataArray(y[:25], dims="row")).values
    assert not covered.all()
    assert points(ax, "x")[:, 0].tolist() == np.flatnonzero(~covered).tolist()
    with pytest.raises(dc.InputError, match="none of the result's labels"):
        dc.plot(result, y=np.zeros(25))


def test_columns_of_many_parquet_files_stay_paired(tmp_path, points):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 8)), columns=list("abcdefgh"))
    dd.from_pandas(table.assign(y=table.a), npartitions=12).to_parquet(tmp_path, write_index=False)
    frame = dd.read_parquet(tmp_path)
    result = dc.split_conformal(Ridge(), frame, "y", frame, random_state=0)
    (ax,) = dc.plot(result, x=frame["a"], y=frame["y"]).axes
    drawn = np.vstack([points(ax, "o"), points(ax, "x")])
    assert len(drawn) == 2000
    np.testing.assert_array_equal(*drawn.T)
    np.testing.assert_allclose(*ax.lines[0].get_xydata().T, atol=0.01)


def band_around(prediction, **coordinates):
    fields = {"prediction": prediction, "lower": prediction - 1, "upper": prediction + 1}
    return xr.Dataset({key: ("row", own) for key, own in fields.items()}, coordinates)


def test_bars_are_few_enough_to_tell_apart_and_keep_their_true_values(points, segments, legend):
    x, y = np.random.default_rng(0).normal(size=(2, 10_000))
    figure = dc.plot(band_around(y), x=x, y=y)
    np.testing.assert_allclose(segments(figure.axes[0]).mean(axis=1), points(figure.axes[0], "o"))
    assert legend(figure)[0] == "250 of 10,000 rows, drawn at random"


def test_no_ribbon_leads_across_categories_or_a_gap_in_time():
    values = np.linspace(0, 1, 150)
    (ax,) = dc.plot(band_around(values), x=list("abc") * 50).axes
    assert [set(piece.vertices[:, 0].round()) for piece in ax.collections[0].get_paths()] == [{0}, {1}, {2}]
    times = pd.Timestamp("2024") + pd.to_timedelta(np.r_[:100, 400:450], "h")
    (ax,) = dc.plot(band_around(values, time=("row", times)).assign_attrs(method="rolling_conformal")).axes
    assert len(ax.collections[0].get_paths()) == 2


def test_a_band_of_logarithms_has_a_logarithmic_axis(rows):
    X, y = rows[0], np.exp(rows[1])
    result = dc.split_conformal(TransformedTargetRegressor(Ridge(), func=np.log, inverse_func=np.exp), X, y, X)
    result.upper[0] = np.inf
    (ax,) = dc.plot(result, y=y).axes
    assert ax.get_yscale() == "log" and 0 < ax.get_ylim()[0] < result.lower.min() < y.max() < ax.get_ylim()[1]
    assert dc.plot(result, y=y.where(X.a > 0, 0)).axes[0].get_yscale() == "linear"


@pytest.mark.parametrize(
    ("x", "tick"),
    [
        (pd.date_range("2024-03-04", periods=12), "\nMar"),
        (pd.date_range("2024-03-04", periods=90), "May\n2024"),
        (pd.date_range("2022-03-01", periods=20, freq="MS"), "Jan\n2023"),
        (np.arange(1942, 1955), "1950"),
    ],
)
@pytest.mark.parametrize("inches", [3, 7])
def test_dates_and_years_are_readable(x, tick, inches, collide):
    figure = dc.plot(band_around(np.zeros(len(x))), x=pd.Series(x), ax=Figure(figsize=(inches, 3)).subplots())
    assert not collide(figure, figure.axes[0].get_xticklabels)
    assert any(label.get_text().endswith(tick) for label in figure.axes[0].get_xticklabels())


def test_true_outliers_and_usual_rows_are_sorted_apart(rows, points, legend):
    X, odd = rows[0], np.arange(50) < 10
    result = dc.conformal_outliers(KernelDensity(), X[:150], X[150:] + 4 * odd[:, None], correction=None)
    figure = dc.plot(result, y=odd)
    for marker, own in ("^", odd), ("o", ~odd):
        drawn = points(figure.axes[0], marker)[:-1]  # the last is the legend's
        np.testing.assert_allclose(drawn.T, [np.arange(1, own.sum() + 1) / own.sum(), np.sort(result.p_value[own])])
    assert "true outliers (10 of 10 flagged)" in legend(figure)


def test_a_forecast_of_one_step_has_a_named_bar_for_each_series(segments):
    cities, values = [f"city {k:02}" for k in range(46)], np.arange(46.0)
    times = pd.to_datetime(["2015-07-01"] * 46)
    result = band_around(values, time=("row", times), series=("row", cities)).assign_attrs(method="rolling_conformal")
    (ax,) = dc.plot(result, y=values).axes
    assert ([label.get_text() for label in ax.get_xticklabels()], ax.get_xlabel()) == (cities, "Series, at 2015-07-01")
    np.testing.assert_allclose(segments(ax).mean(axis=1).T, [values, values])


def test_adaptive_sets_are_in_order_of_size_and_delta_is_named(rows, legend):
    X, y = rows[0], np.digitize(rows[1], [-1, 1])
    result = dc.conformal_sets(LogisticRegression(), X, y, X[:100], score="aps", delta=0.05, random_state=0)
    figure = dc.plot(result)
    sizes = (figure.axes[0].collections[0].get_array() > 0).sum(axis=0)
    expected = sorted(zip(result.prediction.values, result.in_set.values.sum(axis=1), strict=True))
    assert sizes.tolist() == [size for _, size in expected]
    assert legend(figure)[0] == "Adaptive sets (APS); its coverage holds with probability 0.95"


def test_a_missing_true_value_is_no_miss(rows, points):
    values = np.linspace(0, 1, 150)
    rolling = band_around(values, time=("row", np.arange(150))).assign_attrs(method="rolling_conformal")
    coverage = dc.plot(rolling, y=np.where(np.arange(150) % 2, values, np.nan)).axes[-1].lines[0].get_ydata()
    assert np.nanmin(coverage) == 1
    X, y = rows[0], np.digitize(rows[1], [-1, 1])
    sets = dc.conformal_sets(LogisticRegression(), X, y, X[:40], alpha=0.5, random_state=0)
    missed = ~sets.in_set.values[np.arange(40), y[:40]]
    (ax,) = dc.plot(sets, y=np.where(np.arange(40) < 20, y[:40], np.nan)).axes
    assert len(points(ax, "x")) == missed[:20].sum() > 0
