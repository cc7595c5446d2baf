"""Rolling conformal against a loop over time, and never ahead of its time."""

from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from lightgbm import LGBMRegressor
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.linear_model import QuantileRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

import daskconform as dc
from daskconform.conformal.rolling import tracking
from tests.helpers import Counted, in_chunks
from tests.stats.test_tracking import literal

pytestmark = [pytest.mark.strict, pytest.mark.usefixtures("synchronous")]


def only_x(model):
    return make_pipeline(make_column_transformer(("passthrough", ["x"])), model)


def panel(steps=160, seed=0):
    """Three shops in no order, with missing days. One opens late."""
    rng = np.random.default_rng(seed)
    days = pd.date_range("2026-03-01", periods=steps, tz="Europe/Berlin")
    rows = pd.MultiIndex.from_product([days, ["a", "b", "late"]], names=["day", "shop"]).to_frame(index=False)
    rows = rows[(rows.shop != "late") | (rows.day > days[3 * steps // 4])].sample(frac=0.9, random_state=seed)
    x = rng.normal(size=len(rows))
    return rows.assign(x=x, y=10 + x + rng.normal(size=len(x)) * np.where(rows.shop == "b", 2, 0.5))


def call(frame, model=None, new=None, **options):
    model = only_x(Ridge()) if model is None else model
    return dc.rolling_conformal(model, frame, "y", new, **{"time": "day", "by": "shop", "random_state": 0} | options)


def by_hand(frame, model, first, refits, horizon, window):
    steps, prediction = frame.day.rank(method="dense").to_numpy(int) - 1, np.full(len(frame), np.nan)
    edges = first + np.arange(refits + 1) * (steps.max() + 1 - first) // refits
    for low, high in pairwise(edges):
        training, own = (low - horizon - window < steps) & (steps <= low - horizon), (low <= steps) & (steps < high)
        prediction[own] = clone(model).fit(frame[training], frame.y[training]).predict(frame[own])
    scored, thresholds = steps >= first, np.full(len(frame), np.nan)
    scores = abs(frame.y.to_numpy() - prediction)
    thresholds[scored] = literal(frame.shop.to_numpy()[scored], steps[scored], scores[scored], 0.1, horizon)
    return prediction, thresholds


@pytest.mark.parametrize(("horizon", "window"), [(1, None), (5, 30)])
def test_bands_are_those_of_a_loop_over_time(engine, horizon, window):
    frame, model = panel(), only_x(Ridge())
    band = call(frame, start=0.25, refits=4, horizon=horizon, train_window=window, engine=engine)
    prediction, thresholds = by_hand(frame, model, frame.day.nunique() // 4, 4, horizon, window or 1000)
    np.testing.assert_allclose(band.prediction, prediction)
    np.testing.assert_allclose([band.lower, band.upper], [prediction - thresholds, prediction + thresholds])
    assert band.lower[frame.shop.to_numpy() == "late"].notnull().all()
    assert band["time"].to_index().equals(pd.Index(frame.day))
    assert band["series"].values.tolist() == frame.shop.tolist()
    assert band["row"].values.tolist() == frame.index.tolist()


MODELS = {
    "ridge": {},
    "tree": {"model": only_x(DecisionTreeRegressor(max_depth=3))},
    "normalized": {"score": dc.Normalized(only_x(Ridge()))},
    "signed": {"score": dc.Signed(), "alpha": [0.1, 0.3]},
    "quantiles": {"score": dc.Quantiles(*(only_x(QuantileRegressor(quantile=q, alpha=0)) for q in (0.1, 0.9)))},
    "log": {"model": TransformedTargetRegressor(only_x(Ridge()), func=np.log, inverse_func=np.exp)},
    "sampled": {"max_train_rows": 40},
}


@pytest.mark.parametrize("horizon", [1, 6])
@pytest.mark.parametrize("name", MODELS)
def test_changing_the_future_changes_no_earlier_band(name, horizon):
    frame, days = panel(), np.sort(panel().day.unique())
    changed = frame.assign(
        y=frame.y.where(frame.day < days[119], 50 * frame.y), x=frame.x.where(frame.day < days[119 + horizon], 1e3)
    )
    before, after = (call(own, horizon=horizon, refits=4, **MODELS[name]) for own in (frame, changed))
    earlier, following = (frame.day < days[119 + horizon]).to_numpy(), (frame.day == days[119 + horizon]).to_numpy()
    assert before.upper[earlier].notnull().sum() > 50
    xr.testing.assert_allclose(after.isel(row=earlier), before.isel(row=earlier), rtol=1e-12)
    assert (after.upper[following] != before.upper[following]).all()


def test_new_rows_get_a_fit_on_all_rows_and_the_last_thresholds():
    frame, days = panel(), np.sort(panel().day.unique())
    past, future = frame[frame.day < days[-3]], frame[frame.day >= days[-3]]
    future = pd.concat([future, future[:1].assign(shop="unseen")]).drop(columns="y")
    band, model = call(past, new=future, start=0.25, refits=4), only_x(Ridge())
    assert band.horizon == 3
    np.testing.assert_allclose(band.prediction, clone(model).fit(past, past.y).predict(future))
    prediction, _ = by_hand(past, model, past.day.nunique() // 4, 4, 3, 1000)
    scored = past.assign(step=past.day.rank(method="dense"), score=abs(past.y - prediction)).dropna()
    both = pd.concat([scored, future.assign(step=scored.step.max() + 3, score=0.0)])
    expected = literal(both.shop.to_numpy(), both.step.to_numpy(), both.score.to_numpy(), 0.1, 3)[len(scored) :]
    np.testing.assert_allclose(band.upper - band.prediction, expected)


@pytest.mark.parametrize(("new", "span"), [(False, 60), (True, 60), (False, 10_000)])
def test_shards_of_series_change_nothing(synchronous, monkeypatch, new, span):
    rng = np.random.default_rng(0)
    day, shop = rng.integers(300, size=3000), (rng.exponential(size=3000) * 6).astype(int)  # some have few rows
    frame = pd.DataFrame({"day": day, "shop": shop + 40 * (day > 280), "x": rng.normal(size=3000)})
    frame = frame.assign(y=frame.x + (1 + shop) * rng.normal(size=3000))
    future = pd.DataFrame({"day": 400, "shop": np.arange(100), "x": 0.0}) if new else None
    options = {"time": "day", "by": "shop", "alpha": [0.2, 0.3], "horizon": 3, "start": 0.1, "score": dc.Signed()}
    expected = dc.rolling_conformal(Ridge(), frame, "y", future, **options)
    monkeypatch.setattr(tracking, "SPAN_ROWS", span)
    monkeypatch.setattr(tracking, "SHARD_ROWS", 600)
    found = dc.rolling_conformal(Ridge(), in_chunks(frame, [900, 2100]), "y", future, **options)
    np.testing.assert_allclose([found.lower, found.upper], [expected.lower, expected.upper])


def test_many_long_series_are_planned_within_a_small_worker():
    day, shop = np.divmod(np.arange(400_000), 2000)
    with dask.config.set({"daskconform.worker-memory": "40MB", "scheduler": "synchronous"}):
        rows = da.from_array(shop[:, None] / 1, 20_000)
        plan = dc.rolling_conformal(Ridge(), rows, day, time=day, by=shop, compute=False)
    assert plan.costs["tracking"].task_bytes < 16e6  # all series' windows would take 32 MB


@pytest.mark.parametrize("new", [False, True])
def test_chunks_spans_clusters_and_stores_change_nothing(client, store, monkeypatch, new):
    frame, last = panel(), panel().day.max()
    past, future = (frame[frame.day < last], frame[frame.day == last]) if new else (frame, None)
    expected = call(past, new=future, bounds=(0, 20))
    monkeypatch.setattr(tracking, "SPAN_ROWS", len(past) // 5)
    monkeypatch.setattr(tracking, "SHARD_ROWS", len(past) // 3)
    lazy, lazy_new = (
        in_chunks(past, [7, 0, 100, len(past) - 107]),
        dd.from_pandas(future, 1, sort=False) if new else None,
    )
    found = call(lazy, new=lazy_new, bounds=(0, 20), store=store)
    assert found.lower.chunks
    np.testing.assert_allclose(found.upper, expected.upper)
    assert found["series"].values.tolist() == expected["series"].values.tolist()
    assert pd.DatetimeIndex(found["time"].values, tz="UTC").equals(expected["time"].to_index().tz_convert("UTC"))
    xr.testing.assert_identical(call(past, new=future, bounds=(0, 20), store=store.with_name("other")), expected)


def test_ways_to_give_times_agree():
    frame = panel()[lambda rows: rows.shop == "a"].sort_values("day").drop(columns="shop")
    X, days = frame[["x"]], frame.day
    expected = dc.rolling_conformal(Ridge(), X, frame.y, start=40).upper.values
    ways = [(days, str(days.iloc[40].date())), (days.dt.strftime("%Y-%m-%d"), days.iloc[40].date()), (days.rank(), 41)]
    elapsed = days - days.iloc[0]
    ways += [(elapsed, elapsed.iloc[40]), (elapsed, elapsed.iloc[40].to_timedelta64())]
    for time, start in ways:
        np.testing.assert_array_equal(dc.rolling_conformal(Ridge(), X, frame.y, time=time, start=start).upper, expected)


@pytest.mark.parametrize(("window", "elapsed"), [("2D", False), (np.timedelta64(2, "D"), False), ("2D", True)])
def test_a_training_window_may_be_a_duration(window, elapsed):
    X, time = np.zeros((40, 1)), pd.date_range("2026-01-01", periods=40, freq="12h")
    dc.rolling_conformal(
        Counted(), X, np.arange(40.0), time=time - time[0] if elapsed else time, refits=2, train_window=window
    )
    assert sorted(fit.tolist() for fit in Counted.fits) == [[16, 17, 18, 19], [26, 27, 28, 29]]


def test_too_short_a_history_gives_an_infinite_band_and_says_why():
    X = np.arange(12.0)[:, None]
    with pytest.warns(dc.DaskconformWarning, match="needs at least 9 rows from start on"):
        assert np.isinf(dc.rolling_conformal(Ridge(), X, X[:, 0], X[:1]).upper).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": "2030-01-01"}, "one after it"),
        ({"start": "soon"}, "start must be"),
        ({"start": 7}, "start must be"),
        ({"horizon": 100}, "at least 100 must come before"),
        ({"train_window": "a while"}, "train_window must be"),
        ({"train_window": "3000"}, "train_window must be"),
        ({"time": np.arange(len(panel())), "start": np.nan}, "start must be"),
        ({"time": panel().day - panel().day.min(), "start": 40}, "start must be"),
        ({"refits": 0}, "refits must be"),
        ({"new": panel()[:3]}, "not after the last time"),
        ({"new": panel()[:3].assign(day=5)}, "zoned times in X, but numbers in X_new"),
        ({"new": panel()[:3], "time": panel().day}, "pair of vectors"),
        ({"groups": "shop"}, "groups"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(dc.InputError, match=message):
        call(panel(), **options)


def test_an_unsorted_time_index_is_not_taken_for_time_order():
    with pytest.raises(dc.InputError, match=r"time=X\.index"):
        dc.rolling_conformal(Ridge(), panel().set_index("day")[["x", "y"]], "y")


@pytest.mark.parametrize("horizon", [1, 24])
def test_bike_rentals_are_covered_in_every_stretch(public_data, horizon):
    rentals = pd.read_csv(public_data("bike.csv"), parse_dates=["datetime"]).drop(columns=["casual", "registered"])
    rentals = rentals.assign(hour=rentals.datetime.dt.hour, weekday=rentals.datetime.dt.day_of_week)
    options = {"time": "datetime", "start": 0.3, "refits": 8, "horizon": horizon, "random_state": 0}
    band = dc.rolling_conformal(LGBMRegressor(verbose=-1), rentals, "count", **options)
    y = rentals["count"].to_numpy()
    covered = ((band.lower <= y) & (y <= band.upper))[band.lower.notnull()].to_series()
    assert covered.mean() == pytest.approx(0.9, abs=0.005)
    assert covered.rolling(500).mean().min() >= 0.85


@pytest.mark.parametrize("lazy", [False, True])
def test_the_picture_has_a_panel_for_each_series_and_one_for_coverage(lazy):
    frame = panel().replace({"shop": {"b": "$b$"}})
    band = call(in_chunks(frame, [100, len(frame) - 100]) if lazy else frame, alpha=[0.1, 0.3])
    *panels, coverage = dc.plot(band, y=frame.y.to_numpy()).axes
    assert [(panel.get_title(), panel.title.get_parse_math()) for panel in panels][:2] == [("$b$", False), ("a", True)]
    assert coverage.get_ylabel() == "Coverage"
    assert np.nanmean(coverage.lines[0].get_ydata()) == pytest.approx(0.9, abs=0.05)
    assert len(dc.plot(band).axes) == 3
    assert dc.plot(band, x=frame.x.to_numpy()).axes[0].get_xlabel() == "x"
