"""Choosing the picture that suits a result."""

import inspect
from collections.abc import Callable

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from daskconform.analysis import checks
from daskconform.data.types import TableLike, VectorLike
from daskconform.errors import InputError
from daskconform.plots.bands import plot_band
from daskconform.plots.canvas import AxesLike
from daskconform.plots.class_sets import plot_sets
from daskconform.plots.cvc import plot_cvc
from daskconform.plots.distributions import plot_calibration, plot_distribution
from daskconform.plots.evaluation import plot_evaluation
from daskconform.plots.importance import plot_importance
from daskconform.plots.local import plot_local
from daskconform.plots.outliers import plot_outliers
from daskconform.plots.p_values import plot_p_values
from daskconform.plots.rolling import plot_rolling
from daskconform.plots.targets import plot_target_evaluation, plot_targets

# A result is known by its variables, the first match counting, so a part of one is drawn like the whole.
PICTURES: dict[Callable[..., Figure], set[str]] = {
    plot_calibration: {"coverage", "pinball_loss"},
    plot_distribution: {"prediction", "quantiles"},
    plot_evaluation: {"coverage", "rows"},
    plot_cvc: {"mean_loss", "standard_error", "in_set", "model"},
    plot_outliers: {"p_value", "is_outlier"},
    plot_sets: {"prediction", "in_set", "p_value", "label"},
    plot_importance: {"estimate", "lower", "upper", "p_adjusted"},
    plot_local: {"lower", "upper", "share_positive"},
    plot_p_values: {"prediction", "lower", "upper", "p_value", "trial_value"},
    plot_rolling: {"prediction", "lower", "upper", "time"},
    plot_band: {"prediction", "lower", "upper"},
}


def plot(
    result: xr.Dataset,
    *,
    x: VectorLike | TableLike | str | None = None,
    y: VectorLike | None = None,
    top: int | None = None,
    ax: AxesLike = None,
) -> Figure:
    """Draw the picture that suits a result, or a part of one.

    Long results are thinned, and the picture says so; of a lazy result, only the rows drawn are gathered.
    An infinite end runs to the edge, and has an arrowhead there.

    Parameters
    ----------
    result : xarray.Dataset
        From any analysis, or from `evaluate`.
    x : optional
        What goes along the horizontal axis. For a band or a distribution, a value for each row. For `local_loco`,
        the analysed rows, or a value for each. For `cvc` and `evaluate`, the name of a swept parameter; also
        "complexity" for the one, and a dimension for the other.
    y : vector, optional
        The true values of the rows of a band, of a distribution, of p-value curves or of class sets. For several
        targets, a table.
    top : int, optional
        How many of the most important variables to show.
    ax : Axes, or a sequence of them, optional
        Where to draw, with one for each panel.

    Returns
    -------
    matplotlib.figure.Figure
        Save it with ``savefig``, or open a window with ``show``. A notebook shows it as a cell's last value.

    Examples
    --------
    >>> import daskconform as dc
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> band = dc.split_conformal(Ridge(), X[:300], y[:300], X[300:], random_state=0)
    >>> dc.plot(band, x=X.bmi[300:], y=y[300:]).axes[0].get_xlabel()
    'bmi'
    """
    if not isinstance(result, xr.Dataset):
        raise InputError(f"result must be the Dataset that an analysis returns, not {type(result).__name__}.")
    suited = [draw for draw, needed in PICTURES.items() if needed <= set(result.variables)]
    if plot_rolling in suited and (x is not None or result.attrs.get("method") != "rolling_conformal"):
        suited.remove(plot_rolling)  # any band's rows may be labelled by time
    if not suited:
        raise InputError(f"No picture suits a result with the variables {list(result.data_vars)}.")
    draw = plot_band if suited[0] is plot_p_values and x is not None else suited[0]
    if "target" in result.dims:
        draw = plot_target_evaluation if draw is plot_evaluation else plot_targets
    if top is not None:
        checks.whole_number("top", top, 1)
    if ax is not None and not all(isinstance(own, Axes) for own in np.ravel(np.array(ax))):
        raise InputError(f"ax must be Matplotlib axes or a sequence of them, not {type(ax).__name__}.")
    for dimension in ("row", "model", "group", "alpha", "label", "repeat", "level", "target"):
        if result.sizes.get(dimension) == 0:
            raise InputError(f"There is nothing to draw: the result has no {dimension}.")
    options = {key: value for key, value in {"x": x, "y": y, "top": top}.items() if value is not None}
    if unused := options.keys() - inspect.signature(draw).parameters.keys():
        raise InputError(f"{min(unused)} has no use in the picture of this result.")
    return draw(result, ax, **options)
