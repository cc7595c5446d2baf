"""Joint bands for several targets, and their evaluation."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from daskconform.conformal.evaluate import in_order_of_targets
from daskconform.data.types import TableLike
from daskconform.plots.bands import as_numbers, draw_band, levels_of
from daskconform.plots.canvas import BLUE, INK, RED, AxesLike, Canvas
from daskconform.plots.evaluation import plot_evaluation
from daskconform.plots.marks import dots, limits_of, open_ends
from daskconform.plots.rows import MOST_NAMED, MOST_PANELS, Sample, labels_of, place_rows
from daskconform.plots.text import interval_name, method_name, name, name_ticks

MOST_BOXES = 8
MOST_ROWS = 2 * MOST_NAMED  # as many bars as any panel has room for


def plot_targets(result: xr.Dataset, ax: AxesLike = None, y: TableLike | None = None) -> Figure:
    """Boxes for two targets; a panel for each of a few; for more, a panel for each of a few rows' curves."""
    count = result.sizes["target"]
    most = MOST_BOXES if count == 2 else MOST_ROWS if count <= MOST_PANELS else MOST_PANELS
    sample, truth = Sample(result[["prediction", "lower", "upper"]], most), None
    if y is not None:
        table = sample.table(in_order_of_targets(y if "row" in result.dims else _as_row(y), result, "y"), "y")
        truth = np.array([as_numbers(column) for _, column in table.items()]).T
    band = sample.result.transpose("row", "target", ...)
    band = band if "row" in band.coords else band.assign_coords(row=sample.positions)
    if count == 2 and np.isfinite(band.upper - band.lower).all():
        canvas = _boxes(ax, band, truth)
    else:
        canvas = (_panel_for_each_target if count <= MOST_PANELS else _curves)(ax, band, truth)
    return canvas.finish(method_name(result), f"One joint band for {count:,} targets", sample.note)


def plot_target_evaluation(result: xr.Dataset, ax: AxesLike = None, x: str | None = None) -> Figure:
    """Coverage of all targets at once. Unless there are groups or many targets, each target's own is beside it."""
    joint = result[["coverage", "rows"]]
    if "group" in result.dims or result.sizes["target"] >= MOST_NAMED:
        return plot_evaluation(joint, ax, x)
    coverage = np.concatenate([result.coverage.values[None], result.target_coverage.transpose("target", ...).values])
    groups = ["all at once", *map(name, labels_of(result, "target"))]
    return plot_evaluation(joint.assign(coverage=(("group", *joint.coverage.dims), coverage), group=groups), ax, x)


def _as_row(y: TableLike) -> TableLike:
    """The true values of a result's only row, as a table."""
    return pd.DataFrame([y]) if isinstance(y, pd.Series) else np.asarray(y)[None] if np.ndim(y) == 1 else y


def _names(band: xr.Dataset, noun: str) -> list[str]:
    """For the legend, from the widest band on."""
    return [interval_name(level, noun) for level in levels_of(band)]


def _titles(band: xr.Dataset) -> list[str]:
    return [name(label) if isinstance(label, str) else f"Target {name(label)}" for label in labels_of(band, "target")]


def _boxes(ax: AxesLike, band: xr.Dataset, truth: np.ndarray | None) -> Canvas:
    canvas, names = Canvas(ax, height=5), _names(band, "box")
    (panel,), centres = canvas.axes, band.prediction.values
    lower, upper = (np.array([level[end].values for level in levels_of(band)]) for end in ("lower", "upper"))
    for label, lows, highs, depth in zip(names, lower, upper, np.linspace(0.08, 0.2, len(names)), strict=True):
        for low, high in zip(lows, highs, strict=True):
            box = Rectangle(low, *(high - low), facecolor=(BLUE, depth), edgecolor=(BLUE, 0.5), linewidth=0.6)
            canvas.key(label, panel.add_patch(box))
    canvas.key("prediction", dots(panel, centres.T, "D", color=BLUE, mfc="w", zorder=4))
    if truth is not None:
        missed = ((truth < lower[0]) | (truth > upper[0])).any(axis=1)
        panel.plot(*np.stack([centres.T, truth.T], axis=1), color=INK, linewidth=0.6)
        canvas.key("true value", dots(panel, truth[~missed].T, color=INK, mew=0))
        canvas.key(f"outside its {names[0]}", dots(panel, truth[missed].T, "x", 6, color=RED))
    across, up = (limits_of(lower[..., t], upper[..., t], None if truth is None else truth[:, t]) for t in (0, 1))
    first, second = _titles(band)
    panel.set(xlim=across, ylim=up, xlabel=first, ylabel=second)
    return canvas


def _panel_for_each_target(ax: AxesLike, band: xr.Dataset, truth: np.ndarray | None) -> Canvas:
    canvas = Canvas(ax, band.sizes["target"])
    for target, (panel, title) in enumerate(zip(canvas.axes, _titles(band), strict=True)):
        part, values = band.isel(target=target), None if truth is None else truth[:, target]
        places = place_rows(panel, None, part.prediction.values, "prediction")
        draw_band(canvas, panel, part, places, values, limits_of(values, *part.values()), _names(band, "joint band"))
        panel.set_title(title, fontsize="medium")
    return canvas


def _curves(ax: AxesLike, band: xr.Dataset, truth: np.ndarray | None) -> Canvas:
    canvas, targets = Canvas(ax, band.sizes["row"]), band["target"].to_series().rename("Target")
    if is_axis := targets.dtype.kind in "iufM":
        order = np.argsort(targets.to_numpy())
        band, targets, truth = band.isel(target=order), targets.iloc[order], None if truth is None else truth[:, order]
    limits, names = limits_of(truth, *band.values()), _names(band, "joint band")
    for row, (panel, title) in enumerate(zip(canvas.axes, labels_of(band, "row"), strict=True)):
        places = place_rows(panel, targets, targets.to_numpy(), "") if is_axis else np.arange(len(targets))
        if not is_axis:
            step = 1 if len(targets) <= 12 else len(targets) // 5
            name_ticks(panel.xaxis, places[::step], targets.iloc[::step])
        levels = levels_of(band.isel(row=row))
        for level, label, depth in zip(levels, names, np.linspace(0.22, 0.4, len(names)), strict=True):
            ends = level.lower.values, level.upper.values
            open_ends(canvas, panel, places, ends, limits, True, BLUE)
            canvas.key(label, panel.fill_between(places, *np.clip(ends, *limits), color=(BLUE, depth), linewidth=0))
        canvas.key("prediction", panel.plot(places, levels[0].prediction.values, color=BLUE, linewidth=1.2)[0])
        if truth is not None:
            missed = (truth[row] < levels[0].lower.values) | (truth[row] > levels[0].upper.values)
            canvas.key("true curve", panel.plot(places, truth[row], color=INK, linewidth=0.8)[0])
            size = np.clip(300 / len(places), 1.5, 5)
            canvas.key(
                f"outside the {names[0]}", dots(panel, (places[missed], truth[row, missed]), "x", size, color=RED)
            )
        panel.set_title(f"Row {name(title)}", fontsize="medium")
    canvas.label_y("y")
    return canvas
