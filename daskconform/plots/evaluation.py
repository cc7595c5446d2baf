"""Coverage and width, as `evaluate` gives them."""

import itertools
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from scipy.stats import beta

from daskconform.errors import InputError
from daskconform.plots.canvas import INK, SERIES, AxesLike, Canvas
from daskconform.plots.marks import bars, dots, limits_of, open_ends
from daskconform.plots.rows import MOST_NAMED, along, names_of
from daskconform.plots.sweeps import Sweep
from daskconform.plots.text import (
    alpha_of,
    date_ticks,
    lines_for,
    method_name,
    name,
    name_ticks,
    score_note,
    share_shown,
)

MEASURES = {"coverage": "Coverage", "width": "Mean width", "set_size": "Mean size of a set", "power": "Power"}
DIMENSIONS = ("model", "group", "alpha")
MARKERS = "osD^vPX*"

NamedSeries = dict[str, tuple[np.ndarray, xr.Dataset]]
"""For each legend entry, its places along the axis and its part of the result."""


def plot_evaluation(result: xr.Dataset, ax: AxesLike = None, x: str | None = None) -> Figure:
    """Panels against the models, else the groups, else alpha. The other dimensions give the colours."""
    result = result.compute()
    dimensions = [own for own in DIMENSIONS if own in result.dims]
    parameter = "model" in dimensions and x is not None and x not in dimensions
    if x is not None and not parameter and x not in dimensions:
        raise InputError(f"x must name a swept parameter or one of the dimensions {dimensions}, not {name(x)!r}.")
    main = "model" if parameter else x or next(iter(dimensions), "group")
    result = along(result, main) if dimensions else result.expand_dims(everything=["all rows"])
    main, note = main if dimensions else "everything", ""
    sweep = Sweep.of(result, x if parameter else None) if main == "model" and x != "model" else None
    if main == "alpha":
        sweep = Sweep("Error rate alpha", result.alpha.values, {"": np.argsort(result.alpha.values)})
    periods = main == "group" and result["group"].dtype.kind == "M"
    if periods:
        sweep = Sweep("Start of the period", date2num(result["group"].values), {"": np.arange(result.sizes[main])})
    total = result.sizes[main]
    if sweep is None and total > MOST_NAMED:
        worst = np.argsort(result.coverage.min(set(result.dims) - {main}).values, kind="stable")[:MOST_NAMED]
        result, note = result.isel({main: worst}), f"The least covered {MOST_NAMED} of {total:,} {main}s"
    series, count = split_series(result, main, sweep)
    measures = MEASURES | ({"mean_absolute_error": "Mean absolute error"} if main == "model" else {})
    measures = {key: title for key, title in measures.items() if key in result}
    names = [] if sweep else names_of(result, main)
    height = 4.0 if sweep else 2.4 + len(names) * (0.16 * lines_for(names) + 0.06 * len(series))
    canvas = Canvas(ax, len(measures), height)
    for panel, (measure, title) in zip(canvas.axes, measures.items(), strict=True):
        draw_measure(canvas, panel, series, measure, sweep)
        if sweep:
            if periods:
                date_ticks(panel.xaxis)
            else:
                sweep.set_axis(panel)
            panel.set(xlabel=name(sweep.title), ylabel=title)
        else:
            name_ticks(panel.yaxis, range(len(names)), names, fold=True)
            panel.set(xlabel=title, ylim=(len(names) - 0.5, -0.5))
            panel.tick_params(labelleft=panel is canvas.axes[0])
    notes = score_note(result), note, share_shown(len(series), count, "series")
    return canvas.finish(method_name(result, "evaluated"), *notes)


def split_series(result: xr.Dataset, main: str, sweep: Sweep | None) -> tuple[NamedSeries, int]:
    """The first few named parts along the main dimension, with their places; and the number of parts."""
    places = sweep.places if sweep else np.arange(result.sizes[main])
    curves = (sweep.curves if sweep else {}) or {"": np.arange(len(places))}
    others = [own for own in DIMENSIONS if own in result.dims and own != main]
    choices = [list(enumerate(names_of(result, own))) for own in others]
    series: NamedSeries = {}
    for curve, *picks in itertools.islice(itertools.product(curves, *choices), len(SERIES)):
        words = [f"{own}={name(label)}".removeprefix("model=") for own, (_, label) in zip(others, picks, strict=True)]
        part = result.isel({own: k for own, (k, _) in zip(others, picks, strict=True)} | {main: curves[curve]})
        series[", ".join(filter(None, [curve * (len(curves) > 1), *words]))] = places[curves[curve]], part
    return series, len(curves) * int(np.prod([len(own) for own in choices]))


def sampling_range(part: xr.Dataset) -> np.ndarray:
    """The 95% Clopper-Pearson interval of each coverage."""
    rows, covered = part.rows.values, (part.coverage * part.rows).values
    low, high = beta.ppf(0.025, covered, rows - covered + 1), beta.ppf(0.975, covered + 1, rows - covered)
    return np.array([np.nan_to_num(low, nan=0), np.nan_to_num(high, nan=1)])


def draw_measure(canvas: Canvas, ax: Axes, series: NamedSeries, measure: str, sweep: Sweep | None) -> None:
    """One panel. A sweep runs across it, and a list of names runs down it."""
    upright, covering = sweep is not None, measure == "coverage"
    values = [part[measure].broadcast_like(part.coverage).values for _, part in series.values()]
    ranges = [sampling_range(part) for _, part in series.values() if covering]
    alphas = [part.coords.get("alpha", alpha_of(part)) for _, part in series.values() if covering]
    targets = [1 - np.array(alpha, dtype=float) for alpha in alphas if alpha is not None]
    limits = limits_of(*values, *ranges, *targets, None if covering or upright else 0)
    for k, (label, (places, _)) in enumerate(series.items()):
        if not upright:
            places = places + 0.6 * ((k + 0.5) / len(series) - 0.5)
        if covering:
            bar = bars(canvas, ax, places, ranges[k], limits, upright, color=SERIES[k], alpha=0.35)
            canvas.key("95% interval of the coverage", bar)
        open_ends(canvas, ax, places, (np.zeros(len(places)), values[k]), limits, upright, SERIES[k])
        if sweep and sweep.curves:
            ax.plot(places, values[k], color=SERIES[k], linewidth=1)
        mark = dots(ax, (places, values[k])[:: 1 if upright else -1], marker=MARKERS[k], color=SERIES[k])
        canvas.key(label, mark if label else None)
    style: dict[str, Any] = {"color": INK, "linestyle": "--", "linewidth": 0.8}
    for target in targets:
        if target.ndim:
            canvas.key("1 - alpha", ax.plot(1 - target, target, **style)[0])
        else:
            canvas.key("1 - alpha", (ax.axhline if upright else ax.axvline)(float(target), **style))
