"""Bands over time, with their running coverage."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from daskconform.data.types import VectorLike
from daskconform.errors import InputError
from daskconform.plots.bands import as_numbers, draw_truth, levels_of, plot_band
from daskconform.plots.canvas import BLUE, GREY, SERIES, AxesLike, Canvas
from daskconform.plots.marks import broken, limits_of
from daskconform.plots.rows import Sample, along, evenly, place_rows, title_of
from daskconform.plots.text import alpha_of, interval_name, method_name, name, score_note, share_shown

MOST_ROWS = 200_000
MOST_SERIES = 5
MOST_STEPS = 200  # more would blur a band that changes at every step


def plot_rolling(result: xr.Dataset, ax: AxesLike = None, y: VectorLike | None = None) -> Figure:
    """The latest steps of the band, with a panel for each of a few series; given y, the running coverage too."""
    result = along(result[["prediction", "lower", "upper"]], "row")
    banded = result.lower.notnull().any([dim for dim in result.lower.dims if dim != "row"]).values
    if not banded.any():
        raise InputError("There is nothing to draw: no row has a band yet.")
    everything = Sample(result, MOST_ROWS, np.flatnonzero(banded))
    if (times := _labels(everything.result, "time")).nunique() == 1:  # no line leads through one step
        heading = f"Series, at {times.astype(str).iloc[0]}"
        return plot_band(result, ax, result["series"].rename(heading) if "series" in result.coords else None, y)
    labels = (
        _labels(everything.result, "series").dropna().drop_duplicates().sort_values()
        if "series" in result.coords
        else []
    )
    chosen = list(np.array(labels)[evenly(len(labels), MOST_SERIES)])
    canvas = Canvas(
        ax, max(len(chosen), 1) + (y is not None), 4.2 if y is None else 6.4, columns=2 if len(chosen) > 2 else 1
    )
    shortened = False
    for panel, label in zip(canvas.axes, chosen or [None], strict=False):
        sample = Sample(
            result, MOST_ROWS, np.flatnonzero(banded & (label is None or (result["series"] == label).values))
        )
        shortened |= _draw_latest(canvas, panel, sample, sample.column(y, "y"))
        panel.set_title("" if label is None else name(label), fontsize="medium")
    if (values := as_numbers(everything.column(y, "y"))) is not None:
        _draw_coverage(canvas, canvas.axes[-1], everything, values)
        if len(canvas.axes) == 2 and not shortened:
            canvas.axes[1].set_xlim(canvas.axes[0].get_xlim())
    notes = share_shown(len(chosen), len(labels), "series"), f"The band's last {MOST_STEPS} steps" * shortened
    return canvas.finish(method_name(result), score_note(result), "; ".join(filter(None, [*notes, everything.note])))


def _labels(result: xr.Dataset, coordinate: str) -> pd.Series:
    """A coordinate along the rows, with times in their own zone."""
    values = result.variables[coordinate]
    index = pd.Index(values.values.astype(object)) if values.dtype.kind == "T" else values.to_index()
    if zone := values.attrs.get("time_zone"):
        index = index.tz_localize("UTC").tz_convert(zone)
    return pd.Series(index, name=str(values.attrs.get("long_name", coordinate)).capitalize())


def _long_gaps(times: np.ndarray) -> np.ndarray:
    """Which steps between sorted times are so long that a band across them would be invented."""
    steps = np.diff(times).astype(float)
    return steps > (10 * np.quantile(steps[steps > 0], 0.9) if steps.any() else 0)


def _draw_latest(canvas: Canvas, ax: Axes, sample: Sample, truth: pd.Series | None) -> bool:
    """Returns whether earlier steps were left out."""
    times = _labels(sample.result, "time")
    steps = times.rank(method="dense").to_numpy()
    rows = np.argsort(steps, kind="stable")
    rows = rows[steps[rows] > steps.max() - MOST_STEPS]
    band, values = sample.result.isel(row=rows), as_numbers(None if truth is None else truth.iloc[rows])
    places, levels = place_rows(ax, times.iloc[rows], steps[rows], "time"), levels_of(band)
    gaps = _long_gaps(places)
    ax.set_ylim(limits := limits_of(values, *(band[field] for field in band)))
    for depth, level in zip(np.linspace(0.25, 0.4, len(levels)), levels, strict=True):
        at, low, high = broken(gaps, places, *np.clip([level.lower.values, level.upper.values], *limits))
        canvas.key(interval_name(level), ax.fill_between(at, low, high, color=BLUE, alpha=depth, linewidth=0))
    canvas.key("prediction", ax.plot(*broken(gaps, places, band.prediction.values), color=BLUE, linewidth=1)[0])
    if values is not None:
        draw_truth(canvas, ax, levels[0], places, values, 2.4, interval_name(levels[0]))
    ax.set_ylabel(title_of(truth, name(band.attrs.get("target", "y"))))
    return bool(steps.max() > MOST_STEPS)


def _draw_coverage(canvas: Canvas, ax: Axes, sample: Sample, values: np.ndarray) -> None:
    """The share of rows covered among those whose y is known, over all series, in a window of the latest steps."""
    times = _labels(sample.result, "time")
    for colour, level in zip(SERIES, levels_of(sample.result), strict=False):
        known = level.lower.notnull().values & ~np.isnan(values)
        if not known.any():
            raise InputError("y is missing in every row that has a band.")
        covered = pd.Series((level.lower.values <= values) & (values <= level.upper.values))[known]
        by_step = covered.groupby(times[known]).agg(["sum", "size"])
        window = max(len(by_step) // 15, min(int(np.ceil(50 / by_step["size"].mean())), len(by_step) // 2), 1)
        totals = by_step.rolling(window).sum()
        places = place_rows(ax, pd.Series(by_step.index, name=times.name), np.arange(len(by_step)), "time")
        ax.plot(places, (totals["sum"] / totals["size"]).to_numpy(), color=colour, linewidth=1.2)
        if (alpha := alpha_of(level)) is not None:
            canvas.key("target coverage", ax.axhline(1 - alpha, color=GREY, linestyle="--", linewidth=1))
    ax.set(ylabel="Coverage", ylim=(min(ax.get_ylim()[0], 0.75), 1.0))
    pooled = " of all series" * ("series" in sample.result.coords)
    ax.set_title(f"Running coverage{pooled} over {window:,} step{'s' * (window > 1)}", fontsize="medium")
