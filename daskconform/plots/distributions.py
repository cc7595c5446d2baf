"""Predictive distributions, and how well they were calibrated."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from daskconform.data.types import VectorLike
from daskconform.plots.bands import MOST_ROWS, as_numbers, draw_band, rows_note, scale_y
from daskconform.plots.canvas import INK, SERIES, AxesLike, Canvas
from daskconform.plots.marks import dots
from daskconform.plots.rows import Sample, along, evenly, labels_of, place_rows, title_of
from daskconform.plots.text import method_name, name, score_note, share_shown

MOST_BANDS = 4


def plot_distribution(
    result: xr.Dataset, ax: AxesLike = None, x: VectorLike | None = None, y: VectorLike | None = None
) -> Figure:
    """A curve for each of a few rows; for more, or against ``x``, bands between opposite quantiles."""
    sample = Sample(result, MOST_ROWS)
    across, truth, canvas = sample.column(x, "x"), sample.column(y, "y"), Canvas(ax)
    part, label = along(sample.result, "level").sortby("level"), title_of(truth, name(result.attrs.get("target", "y")))
    if across is None and sample.total <= len(SERIES):
        _draw_curves(canvas, part, as_numbers(truth))
        canvas.axes[0].set(xlabel=label, ylabel="Probability of a value up to this", ylim=(0, 1))
        count = sample.total
    else:
        band, names = _between_quantiles(part)
        places = place_rows(canvas.axes[0], across, part.prediction.values, "prediction")
        limits = scale_y(canvas, result, as_numbers(truth), part.prediction, part.quantiles)
        count = draw_band(canvas, canvas.axes[0], band, places, as_numbers(truth), limits, names, across)
        canvas.label_y(label)
    return canvas.finish(method_name(result), score_note(result), rows_note({count}, sample.total))


def _between_quantiles(result: xr.Dataset) -> tuple[xr.Dataset, list[str]]:
    """Bands from the least level to the greatest, the second to the last but one, and so on; and their names."""
    levels, quantiles = result.level.values, result.quantiles.transpose("row", "level").values
    lows = evenly(max(len(levels) // 2, 1), MOST_BANDS)
    ends = {"lower": (("row", "alpha"), quantiles[:, lows]), "upper": (("row", "alpha"), quantiles[:, -1 - lows])}
    band = xr.Dataset({"prediction": ("row", result.prediction.values), **ends}, {"alpha": lows})
    return band, [f"{100 * levels[low]:.6g}% to {100 * levels[-1 - low]:.6g}% quantiles" for low in lows]


def _draw_curves(canvas: Canvas, result: xr.Dataset, truth: np.ndarray | None) -> None:
    ax, has_cdf = canvas.axes[0], "value" in result.dims
    for k, label in enumerate(labels_of(result, "row")):
        row = result.isel(row=k)
        style: dict[str, Any] = {"color": SERIES[k], "linewidth": 1.4}
        marks = ax.plot(row.quantiles, row.level, marker="o", markersize=4, linestyle="" if has_cdf else ":", **style)
        if has_cdf:
            marks += ax.plot(np.sort(row.value), row.cdf.sortby("value"), **style)
        canvas.key(f"row {name(label)}", tuple(marks))
        if truth is not None:
            ax.axvline(truth[k], color=SERIES[k], linestyle="--", linewidth=0.9)
    if truth is not None:
        canvas.key("true value", ax.plot([], [], color=INK, linestyle="--", linewidth=0.9)[0])


def plot_calibration(result: xr.Dataset, ax: AxesLike = None) -> Figure:
    """From `evaluate`: the share of y up to each quantile, and the pinball loss, against the level."""
    result, canvas = along(result.compute(), "level").sortby("level"), Canvas(ax, 2)
    groups = labels_of(result, "group") if "group" in result.dims else [None]
    for k, place in enumerate(evenly(len(groups), len(SERIES))):
        part = result.isel(group=place, missing_dims="ignore")
        for panel, measure in zip(canvas.axes, (part.coverage, part.pinball_loss), strict=True):
            panel.plot(part.level, measure, color=SERIES[k], linewidth=1)
            mark = dots(panel, (part.level, measure), color=SERIES[k])
        canvas.key(name(groups[place]), mark if "group" in result.dims else None)
    canvas.key("level", canvas.axes[0].plot([0, 1], [0, 1], color=INK, linestyle="--", linewidth=0.8)[0])
    for panel, title in zip(canvas.axes, ("Share of y up to the quantile", "Mean pinball loss"), strict=True):
        panel.set(xlabel="Level", ylabel=title)
    note = share_shown(min(len(groups), len(SERIES)), len(groups), "groups")
    return canvas.finish(method_name(result, "evaluated"), score_note(result), note)
