"""Prediction bands."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from daskconform.data.types import VectorLike
from daskconform.errors import InputError
from daskconform.plots.canvas import BLUE, INK, RED, AxesLike, Canvas
from daskconform.plots.marks import bars, broken, dots, limits_of, open_ends
from daskconform.plots.rows import MOST_NAMED, Sample, at_random, facets, labels_of, place_rows, title_of
from daskconform.plots.text import (
    inches_along,
    interval_name,
    method_name,
    name,
    name_ticks,
    plain_log_ticks,
    score_note,
)

MOST_ROWS = 2000
MOST_BARS = 250  # in a panel of full width; more would merge


def plot_band(
    result: xr.Dataset, ax: AxesLike = None, x: VectorLike | None = None, y: VectorLike | None = None
) -> Figure:
    """The band against x, or with the rows in order of their prediction; a panel for each model."""
    sample = Sample(result[["prediction", "lower", "upper"]], MOST_ROWS // min(result.sizes.get("model", 1), 4))
    across, truth = sample.column(x, "x"), sample.column(y, "y")
    values = as_numbers(truth)
    parts, note = facets(sample.result, "model")
    canvas, counts = Canvas(ax, len(parts)), set()
    limits = scale_y(canvas, result, values, *(part[field] for part in parts.values() for field in part))
    for panel, (title, part) in zip(canvas.axes, parts.items(), strict=True):
        if across is None and sample.total <= MOST_NAMED:
            places = np.arange(sample.total)
            name_ticks(panel.xaxis, places, labels_of(part, "row"))
            panel.set(xlabel="Row", xlim=(-0.7, sample.total - 0.3))
        else:
            places = place_rows(panel, across, part.prediction.values, "prediction")
        counts.add(draw_band(canvas, panel, part, places, values, limits, x=across))
        if title:
            panel.set_title(name(title), fontsize="medium")
    canvas.label_y(title_of(truth, name(result.attrs.get("target", "y"))))
    return canvas.finish(method_name(result), score_note(result), rows_note(counts, sample.total), note)


def rows_note(counts: set[int], total: int) -> str:
    """The note that the panels, which show these numbers of rows, leave some out; empty if they do not."""
    shown = " or ".join(f"{count:,}" for count in sorted(counts))
    return f"{shown} of {total:,} rows, drawn at random" * (min(counts) < total)


def scale_y(canvas: Canvas, result: xr.Dataset, *values: ArrayLike | None) -> tuple[float, float]:
    """Limits that hold these values. The scale is made logarithmic for a transformed target that grows by factors."""
    every = np.concatenate([np.ravel(part) for part in values if part is not None])
    finite = every[np.isfinite(every)]
    if result.attrs.get("scale") != "transformed" or not len(finite) or not 0 < 20 * finite.min() < finite.max():
        return limits_of(every)
    for panel in canvas.axes:
        panel.set_yscale("log")
        if finite.max() < 1000 * finite.min():
            plain_log_ticks(panel.yaxis)
    low, high = np.exp(limits_of(np.log(np.abs(every))))
    return float(low), float(high)


def as_numbers(truth: pd.Series | None) -> np.ndarray | None:
    """The true values as floats, if they were given."""
    try:
        return None if truth is None else truth.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"y must hold numbers ({error}).") from None


def is_smooth(curve: np.ndarray) -> bool:
    """Whether neighbours are so alike that a line through them invents nothing."""
    finite = curve[np.isfinite(curve)]
    jumps = np.count_nonzero(np.diff(np.isfinite(curve)))
    return bool(jumps <= 2 and (len(finite) < 2 or np.abs(np.diff(finite)).mean() <= 0.2 * finite.std()))


def draw_band(
    canvas: Canvas,
    ax: Axes,
    band: xr.Dataset,
    places: np.ndarray,
    truth: np.ndarray | None,
    limits: tuple[float, float],
    names: list[str] | None = None,
    x: pd.Series | None = None,
) -> int:
    """A ribbon where the band is a smooth function of the places; where not, a bar for as many rows as have room.

    ``names`` are for the legend, from the widest band on. ``x`` is what the places stand for. Returns the rows drawn.
    """
    order = np.argsort(places, kind="stable")
    levels = [level.isel(row=order) for level in levels_of(band)]
    category = places.round() if x is not None and x.dtype.kind not in "iufM" else np.zeros(len(places))
    few = len(places) <= max(MOST_NAMED, 10 * len(np.unique(category)))
    line = not few and is_smooth(levels[0].prediction.values)
    ribbon = line and all(is_smooth(level[end].values) for level in levels for end in ("lower", "upper"))
    room = min(inches_along(ax.xaxis) / 5.4, 1)
    if not ribbon:
        kept = at_random(len(order), max(round(MOST_BARS * room), 2 * MOST_NAMED))
        order, levels = order[kept], [level.isel(row=kept) for level in levels]
    places, prediction = places[order], levels[0].prediction.values
    gaps = np.diff(category[order]) > 0  # no line leads from one category to the next
    names = names or [interval_name(level) for level in levels]
    for depth, level, label in zip(np.linspace(0.22, 0.6, len(levels)), levels, names, strict=True):
        ends = level.lower.values, level.upper.values
        colour = tuple(1 - (depth if ribbon else depth + 0.15) * (1 - np.array(to_rgb(BLUE))))
        if ribbon:
            open_ends(canvas, ax, places, ends, limits, True, colour)
            at, low, high = broken(gaps, places, *np.clip(ends, *limits))
            mark: Any = ax.fill_between(at, low, high, color=colour, linewidth=0)
        else:
            width = np.clip(200 * room / max(len(places), 1), 0.8, 6)
            mark = bars(canvas, ax, places, ends, limits, upright=True, color=colour, linewidth=width)
        canvas.key(label, mark)
    size = np.clip(45 * np.sqrt(room / (len(places) + 1)), 1.6, 4.5)
    if line:
        canvas.key("prediction", ax.plot(*broken(gaps, places, prediction), color=BLUE, linewidth=1.2, zorder=4)[0])
    else:
        canvas.key("prediction", dots(ax, (places, prediction), "D", size, color=BLUE, mfc="w", mew=size / 5, zorder=4))
    if truth is not None:
        draw_truth(canvas, ax, levels[0], places, truth[order], size, names[0])
    return len(order)


def levels_of(band: xr.Dataset) -> list[xr.Dataset]:
    """The band at each error rate, widest first."""
    return [band.isel(alpha=k) for k in np.argsort(band.alpha.values)] if "alpha" in band.dims else [band]


def draw_truth(
    canvas: Canvas, ax: Axes, band: xr.Dataset, places: np.ndarray, truth: np.ndarray, size: float, label: str
) -> None:
    """Dots for the true values in a band called ``label``, and crosses for the rest. Many are faint, to let it show."""
    missed = (truth < band.lower.values) | (truth > band.upper.values)
    faint = 0.45 if len(places) > MOST_BARS else 1
    canvas.key("true value", dots(ax, (places[~missed], truth[~missed]), "o", size, color=INK, mew=0, alpha=faint))
    crosses = dots(ax, (places[missed], truth[missed]), "x", size + 1.3, color=RED, mew=0.3 + size / 6)
    canvas.key(f"outside the {label}", crosses)
