"""The cross-validation curve, with the confidence set marked."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from daskconform.plots.canvas import BLUE, GREY, INK, PALE, RED, SERIES, AxesLike, Canvas
from daskconform.plots.marks import dots
from daskconform.plots.model_names import families, short_names
from daskconform.plots.rows import MOST_NAMED, MOST_PANELS, along, evenly, labels_of, names_of
from daskconform.plots.sweeps import Sweep
from daskconform.plots.text import described, folded, interval_name, lines_for, literal, method_name, name, name_ticks

SINGLED_OUT: dict[str, dict[str, Any]] = {
    "best": {"marker": "^", "size": 9, "color": INK},
    "simplest": {"marker": "s", "size": 13, "color": RED, "mfc": "none", "mew": 1.6},
}


def plot_cvc(result: xr.Dataset, ax: AxesLike = None, x: str | None = None) -> Figure:
    """Mean loss against a parameter. Without one: a list of a few models, a panel for each family, or a ranking."""
    result = along(result.drop_dims("row", errors="ignore"), "model").compute()
    loss, total = result.mean_loss.values, result.sizes["model"]
    sweep, kinds = Sweep.of(result, x), families(labels_of(result, "model"))
    joined = sweep is not None and bool(sweep.curves)
    if listed := sweep is None and total <= MOST_NAMED:
        names = names_of(result, "model")
        canvas = Canvas(ax, height=2.2 + (0.1 + 0.14 * lines_for(names)) * max(total, 3))
        draw_list(canvas, canvas.axes[0], result, names)
    elif ax is None and x is None and not joined and 1 < len(kinds) <= MOST_PANELS:
        canvas = Canvas(ax, len(kinds), height=5)
        for panel, (family, members) in zip(canvas.axes, kinds.items(), strict=True):
            part = result.isel(model=members)
            draw_sweep(canvas, panel, part, Sweep.of(part, None), {})
            panel.set_title(name(family), fontsize="medium")
        canvas.share_y()
    else:
        canvas = Canvas(ax, height=4.6)
        coloured = not joined and 1 < len(kinds) <= len(SERIES)
        draw_sweep(canvas, canvas.axes[0], result, sweep, kinds if coloured else {})
    (canvas.axes[0].set_xlabel if listed else canvas.label_y)(described(result.mean_loss))
    finite = loss[np.isfinite(loss)]
    # One wild candidate would flatten the differences that matter.
    if len(finite) and 0 < 20 * finite.min() < finite.max():
        (canvas.axes[0].set_xscale if listed else canvas.axes[0].set_yscale)("log")
    for role, label in _names_of_roles(result).items():
        if role in canvas.keys:
            canvas.key(folded(f"{role}: {label}", 90), canvas.keys.pop(role))
    failed = np.isnan(loss).sum()
    unplaced = np.isnan(sweep.places[~np.isnan(loss)]).sum() if sweep else 0
    return canvas.finish(
        method_name(result),
        f"{result.in_set.sum().item():,} of {total:,} models are in the set"
        + ("; bands are ± standard error" if sweep and 1 < len(sweep.curves) <= len(SERIES) else "")
        + (f"; {failed:,} failed" if failed else "")
        + (f"; {unplaced:,} without {x} not drawn" if unplaced else ""),
    )


def _names_of_roles(result: xr.Dataset) -> dict[str, str]:
    """Short names for the best and the simplest. Of very many models, a sample shows which settings vary."""
    roles = {role: result[role].item() for role in SINGLED_OUT if role in result.coords}
    others = np.random.default_rng(0).permutation(result["model"].values)[:2000].tolist()
    labels = list(dict.fromkeys([*roles.values(), *others]))
    names = dict(zip(labels, short_names(labels), strict=True))
    return {role: names[label] for role, label in roles.items()}


def _ranks(result: xr.Dataset) -> np.ndarray:
    return np.argsort(np.argsort(result.mean_loss.values, kind="stable"))


def draw_list(canvas: Canvas, ax: Axes, result: xr.Dataset, names: list[str]) -> None:
    """A line for each model, the best on top."""
    loss, error, ranks = result.mean_loss.values, result.standard_error.values, _ranks(result)
    canvas.key("± standard error", ax.hlines(ranks, loss - error, loss + error, color=PALE, linewidth=2))
    name_ticks(ax.yaxis, ranks, names, fold=True)
    ax.set_ylim(len(names) - 0.4, -0.6)
    mark_set(canvas, ax, result, np.array([loss, ranks]), {})


def draw_sweep(canvas: Canvas, ax: Axes, result: xr.Dataset, sweep: Sweep | None, kinds: dict[str, np.ndarray]) -> None:
    """Loss against a parameter, or without one against its own rank. ``kinds`` are families to colour."""
    loss, ranked = result.mean_loss.values, sweep is None
    sweep = sweep or Sweep("Models, in order of loss", _ranks(result) + 1.0, {})
    draw_curves(canvas, ax, sweep, loss, result.standard_error.values)
    sweep.set_axis(ax)
    places, values = sweep.places, np.unique(sweep.places[np.isfinite(sweep.places)])
    if ranked and len(loss) > 1000:
        ax.set_xscale("log")
    elif ranked:
        ax.set_xlim(0, len(loss) + 1)
    elif not sweep.curves and ax.get_xscale() == "linear" and 1 < len(values) < len(loss) / 10:
        # Many models on each value, as with subsets of one size, would hide each other.
        places = places + np.diff(values).min() * np.random.default_rng(0).uniform(-0.25, 0.25, len(loss))
    mark_set(canvas, ax, result, np.array([places, loss]), kinds)


def draw_curves(canvas: Canvas, ax: Axes, sweep: Sweep, loss: np.ndarray, error: np.ndarray) -> None:
    """A few curves, each in a band of one standard error; or many in graded colours, of which some are named."""
    count, keys = len(sweep.curves), {}
    many = count > len(SERIES)
    colours: Any = colormaps["viridis"](np.linspace(0, 0.9, count)) if many else SERIES if count > 1 else [GREY]
    for k, (label, models) in enumerate(sweep.curves.items()):
        at, mean, spread = sweep.places[models], loss[models], error[models]
        marks: list[Any] = [*ax.plot(at, mean, color=colours[k], linewidth=1.2)]
        if not many:
            depth = 0.1 if count > 1 else 0.2
            marks.insert(0, ax.fill_between(at, mean - spread, mean + spread, color=colours[k], alpha=depth, lw=0))
        if not many or k in evenly(count, 4):
            keys[name(label) if count > 1 else "± standard error"] = tuple(marks)
    if count > 1 and len(canvas.axes) > 1:  # the same colours mean other settings in the next panel
        literal(*ax.legend(list(keys.values()), list(keys), fontsize="x-small", frameon=False).get_texts())
    else:
        canvas.keys |= keys


def mark_set(canvas: Canvas, ax: Axes, result: xr.Dataset, points: np.ndarray, kinds: dict[str, np.ndarray]) -> None:
    """Triangles for the set, a solid one for the best, and a square round the simplest. ``points`` is 2 x models."""
    member = result.in_set.values.astype(bool)
    raced = "folds_fitted" in result and "n_folds" in result.attrs
    dropped = result.folds_fitted.values < result.attrs["n_folds"] if raced else np.zeros_like(member)
    small = np.clip(60 / np.sqrt(max(len(member), 1)), 1.5, 4)
    large = np.clip(80 / np.sqrt(member.sum() + 1), 3, 7)
    shapes: dict[str, tuple[np.ndarray, dict[str, Any]]] = {
        "rejected": (~member & ~dropped, {"size": small, "mew": 0}),
        "dropped in the race (loss estimated)": (dropped, {"marker": "x", "size": small + 1}),
        f"in the {interval_name(result, 'confidence set')}": (
            member,
            {"marker": "^", "size": large, "mfc": "w", "mew": large / 7},
        ),
    }
    for (family, models), colour in zip(kinds.items(), SERIES, strict=False):
        canvas.key(name(family or "other models"), Patch(color=colour))
        for chosen, style in shapes.values():
            dots(ax, points[:, models[chosen[models]]], color=colour, **style)
    for label, (chosen, style) in shapes.items():
        if not kinds:
            canvas.key(label, dots(ax, points[:, chosen], color=BLUE if chosen is member else GREY, **style))
        elif chosen.any():
            canvas.key(label, dots(ax, ([np.nan], [np.nan]), color=GREY, **style))
    for role, style in SINGLED_OUT.items():
        if role in result.coords:
            canvas.key(role, dots(ax, points[:, result["model"].values == result[role].item()], zorder=4, **style))
