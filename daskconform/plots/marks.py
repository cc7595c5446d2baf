"""Drawing points, and intervals whose ends may be infinite. ``upright`` intervals are vertical."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from daskconform.plots.canvas import INK, Canvas

MOST_ARROWS = 60


def limits_of(*values: ArrayLike | None) -> tuple[float, float]:
    """A range that holds every finite value, with a margin. Values that differ only by rounding count as one."""
    every = np.concatenate([np.ravel(part).astype(float) for part in values if part is not None])
    finite = every[np.isfinite(every)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    margin = (0.15 if np.isinf(every).any() else 0.06) * (
        high - low if high - low > 1e-12 * abs(high) else abs(high) or 1.0
    )
    return float(low - margin), float(high + margin)


def broken(gaps: np.ndarray, places: np.ndarray, *curves: np.ndarray) -> list[np.ndarray]:
    """Places and curves along them, with a NaN that breaks each curve after the points that ``gaps`` marks."""
    after = np.flatnonzero(gaps)
    return [np.insert(places, after + 1, places[after]), *(np.insert(curve, after + 1, np.nan) for curve in curves)]


def dots(ax: Axes, points: Any, marker: str = "o", size: float = 4, **style: Any) -> Artist | None:
    """Draw points, given as a pair of x and y. Thousands become an image, which keeps a PDF small."""
    x, y = points
    if len(x) == 0:
        return None
    return ax.plot(x, y, linestyle="", marker=marker, markersize=size, rasterized=len(x) > 3000, **style)[0]


def bars(
    canvas: Canvas, ax: Axes, places: np.ndarray, ends: Any, limits: tuple[float, float], upright: bool, **style: Any
) -> Artist | None:
    """Draw intervals, given as the pair of their lower and upper ends."""
    if len(places) == 0:
        return None
    open_ends(canvas, ax, places, ends, limits, upright, style["color"])
    return (ax.vlines if upright else ax.hlines)(places, *np.clip(ends, *limits), **style)


def open_ends(
    canvas: Canvas, ax: Axes, places: np.ndarray, ends: Any, limits: tuple[float, float], upright: bool, colour: Any
) -> None:
    """Fix the axis at these limits, and put an arrowhead at its edge for infinite ends."""
    (ax.set_ylim if upright else ax.set_xlim)(limits)
    for end, edge, arrow in zip(ends, limits, "v^" if upright else "<>", strict=True):
        at = places[np.isinf(end)]
        at = at[:: len(at) // MOST_ARROWS + 1]
        points = (at, np.full(len(at), edge))[:: 1 if upright else -1]
        canvas.key(
            "unbounded", dots(ax, points, marker=arrow, size=6, color=colour, mec=INK, mew=0.5, clip_on=False, zorder=5)
        )
