"""Intervals for the importance of each variable: LOCO and variance importance."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from daskconform.plots.canvas import BLUE, GREY, INK, Canvas
from daskconform.plots.marks import bars, dots, limits_of
from daskconform.plots.rows import along, labels_of
from daskconform.plots.text import described, interval_name, literal, method_name, name, name_ticks, share_shown

_CORRECTIONS = {
    "bonferroni": "Bonferroni-corrected across the variables",
    "holm": "Bonferroni's intervals; Holm's p-values",
    "fdr": "Bonferroni's intervals; p-values for the false discovery rate",
}


def list_variables(ax: Axes, shown: xr.Dataset, column: list[str], heading: str) -> None:
    """Name the variables down the left. Down the right, give a figure for each, and any column that may mask it."""
    names = labels_of(shown, "variable")
    name_ticks(ax.yaxis, range(len(names)), names)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.locator_params(axis="x", nbins=6)
    ax.set_ylabel("Column" if names and all(isinstance(own, int) for own in names) else "")
    ax.axvline(0, color=INK, linewidth=0.8, zorder=1)
    if not names:
        ax.text(0.5, 0.5, "No variable was selected", ha="center", transform=ax.transAxes, backgroundcolor="w")
        ax.set_xlim(-1, 1)
        return
    style: dict[str, Any] = {"xytext": (8, 0), "textcoords": "offset points", "fontsize": "small", "usetex": False}
    smaller: dict[str, Any] = {"fontsize": 0.85 * float(ax.get_yticklabels()[0].get_fontsize()), "va": "center"}
    for place, (figure, mark) in enumerate(zip(column, _masking_marks(shown), strict=True)):
        literal(ax.annotate(figure + mark, (1, place), xycoords=("axes fraction", "data"), **style | smaller))
    ax.annotate(heading, (1, 1), xycoords="axes fraction", va="bottom", fontstyle="italic", **style)


def _masking_marks(shown: xr.Dataset) -> list[str]:
    if "may_be_masked" not in shown:  # as in the stores of version 0.1
        return [""] * shown.sizes["variable"]
    pairs = zip(np.ravel(shown.may_be_masked), np.ravel(shown.correlated_with), strict=True)
    return [f"  † {name(partner, 32)}" if masked else "" for masked, partner in pairs]


def masking_note(shown: xr.Dataset) -> str:
    """What the marks of `list_variables` mean, if there are any."""
    return "† May be masked by this correlated column" * any(_masking_marks(shown))


def baseline_note(result: xr.Dataset) -> str:
    """The baseline, where the intervals are on its scale."""
    on_scale = result.attrs.get("rescale") and result.attrs.get("loss") == "absolute"
    if not on_scale or "baseline" not in result or result.baseline.size != 1:
        return ""
    estimate, lower, upper = (result[f"baseline{end}"].item() for end in ("", "_lower", "_upper"))
    return f"Baseline (median error / mad - 1): {estimate:.2f}, from {lower:.2f} to {upper:.2f}"


def plot_importance(result: xr.Dataset, ax: Axes | None = None, top: int = 30) -> Figure:
    """The intervals, most important first; those of repeated splits lie side by side."""
    result = along(result, "variable").compute()
    table = along(result[["estimate", "lower", "upper"]], "repeat").transpose("variable", "repeat")
    estimate, lower, upper = table.estimate.values, table.lower.values, table.upper.values
    total, repeats = estimate.shape
    combined = "p_combined" in result and repeats > 1
    p = result.p_combined if combined else result.p_adjusted
    corrected = result.attrs.get("correction") != "none"
    positive, fitted = lower > 0, ~np.isnan(estimate)
    order = np.lexsort((-np.nan_to_num(estimate).sum(axis=1), -positive.sum(axis=1)))[:top]
    lines = max(len(order), 3)
    pitch = np.clip(8 / lines, 0.09, 0.2)  # in inches: a hundred variables fit on a page
    canvas = Canvas(ax, height=1.9 + lines * pitch * min(1 + 0.075 * repeats, 2))
    (panel,) = canvas.axes
    limits = limits_of(0, estimate[order], lower[order], upper[order])
    places = np.arange(len(order))[:, None] + 0.7 * ((np.arange(repeats) + 0.5) / repeats - 0.5)
    size = max(min(5, 35 * pitch) / np.sqrt(repeats), 2)
    for chosen, colour, fill, words in (positive, BLUE, BLUE, "above"), (~positive, GREY, "w", "not above"):
        shown, layer = (chosen & fitted)[order], 3 if chosen is positive else 2
        at, ends = places[shown], (lower[order][shown], upper[order][shown])
        bar = bars(canvas, panel, at, ends, limits, upright=False, color=colour, lw=0.35 * size, zorder=layer)
        dot = dots(panel, (estimate[order][shown], at), size=size, color=colour, mfc=fill, mew=0.2 * size, zorder=layer)
        canvas.key(f"{interval_name(result)} {words} zero", (bar, dot) if bar and dot else None)
    column = ["< 0.001" if value < 0.001 else f"{value:.3f}" for value in p.values.ravel()[order]]
    top_rows = result.isel(variable=order)
    list_variables(panel, top_rows, column, "combined p" if combined else "adjusted p" if corrected else "p-value")
    panel.set_xlabel(described(result.estimate))
    left_out = share_shown(len(order), total, "variables")
    return canvas.finish(
        method_name(result),
        left_out and f"The top {left_out}; {positive.any(axis=1).sum():,} in all have an interval above zero",
        f"An interval for each of {repeats} splits" * (repeats > 1),
        f"Cross-fitted over {result.attrs['n_folds']:,} folds" if "n_folds" in result.attrs else "",
        _CORRECTIONS.get(result.attrs.get("correction", ""), "") * (total > 1),
        masking_note(top_rows),
        baseline_note(result),
        corner="lower right",
    )
