"""Conformal p-values of new rows, in order, beside those that usual rows would have."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from daskconform.data.types import VectorLike
from daskconform.plots.canvas import BLUE, GREY, INK, RED, AxesLike, Canvas
from daskconform.plots.marks import dots
from daskconform.plots.rows import Sample
from daskconform.plots.text import method_name

MOST_ROWS = 50_000
_RULES = {"fdr": "a false discovery rate", "bonferroni": "a family-wise error rate", "none": "an error rate"}


def plot_outliers(result: xr.Dataset, ax: AxesLike = None, y: VectorLike | None = None) -> Figure:
    """Sorted p-values on logarithmic axes. Given which rows are truly outliers, those and the rest are sorted apart."""
    sample, canvas = Sample(result, MOST_ROWS), Canvas(ax)
    (panel,), order = canvas.axes, np.argsort(sample.result.p_value.values, kind="stable")
    p_values, flagged = sample.result.p_value.values[order], sample.result.is_outlier.values[order]
    truth = sample.column(y, "y")
    odd = np.zeros_like(flagged) if truth is None else truth.to_numpy(dtype=bool)[order]
    diagonal = [1 / len(order), 1]
    canvas.key("expected of usual rows", panel.plot(diagonal, diagonal, color=GREY, linestyle="--", linewidth=1)[0])
    for kind, rows, marker in ("usual rows", ~odd, "o"), ("true outliers", odd, "^"):
        shares = np.cumsum(rows) / max(rows.sum(), 1)
        for label, own, colour in ("flagged", flagged, RED), ("not flagged", ~flagged, BLUE):
            mark = dots(panel, (shares[rows & own], p_values[rows & own]), marker, 4, color=colour, mew=0)
            canvas.key(f"{label} ({own.sum():,})", mark)
        if truth is not None and rows.any():
            label = f"{kind} ({(rows & flagged).sum():,} of {rows.sum():,} flagged)"
            canvas.key(label, dots(panel, ([np.nan], [np.nan]), marker, color=INK, mfc="w"))
    panel.set(xscale="log", yscale="log", xlabel="Share of rows, most unusual first", ylabel="Conformal p-value")
    rule = _RULES.get(result.attrs.get("correction", ""))
    return canvas.finish(method_name(result), f"Flagged at {rule} of {result.alpha:g}" if rule else "", sample.note)
