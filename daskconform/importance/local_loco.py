"""Variable importance at each row."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import xarray as xr

from daskconform.analysis import checks
from daskconform.analysis.call import Call, Options, Result, analysis
from daskconform.analysis.labelling import along_rows
from daskconform.analysis.splitting import check_split
from daskconform.conformal.bounds import Bounds, BoundsLike
from daskconform.conformal.calibration import Calibration
from daskconform.conformal.planning import plan_in_sample, plan_split
from daskconform.conformal.scores import Absolute, Normalized, check_score
from daskconform.data.block import Block
from daskconform.data.splits import BothWays, Unsplit
from daskconform.data.types import Estimator, SplitLike, TableLike, VectorOrColumn
from daskconform.fitting.candidates import Candidates
from daskconform.fitting.predictions import PredictionReader
from daskconform.importance.left_out import Comparison, LeftOutFits
from daskconform.importance.sample import sample_rows
from daskconform.importance.variables import Variables, VariablesLike, check_variables
from daskconform.runtime.costs import Cost
from daskconform.runtime.reduction import Reduction, add_up, reduce_table
from daskconform.runtime.rows import Outputs, map_rows, rows_cost
from daskconform.runtime.run import Run, Step
from daskconform.stats.rise import fill_ranges
from daskconform.stats.rounding import tolerance

_DESCRIBED = {
    "lower": (("variable",), "lower end of the interval for the rise in absolute error without the variable"),
    "upper": (("variable",), "upper end of the interval for the rise in absolute error without the variable"),
}


@analysis
def local_loco(
    estimator: Estimator,
    X: TableLike,
    y: VectorOrColumn,
    X_new: TableLike | None = None,
    *,
    alpha: float = 0.1,
    split: SplitLike = 0.5,
    variables: VariablesLike = "all",
    score: Absolute | Normalized | None = None,
    bounds: BoundsLike = None,
    sample_weight: VectorOrColumn = None,
    **options: Unpack[Options],
) -> Result:
    """For each row and variable, an interval for how much larger the error is without that variable.

    Given a conformal band [a, b] at x, the interval is the range of |y - f_without_j(x)| - |y - f(x)| over y in
    [a, b]. A row's intervals hold for all variables at once with probability at least 1 - alpha.

    Parameters
    ----------
    estimator : regressor
    X, y
        The data. ``y`` may be the name of a column of ``X``.
    X_new : optional
        Without it, the rows are those of ``X``, with the band and the two fits of `in_sample_conformal`. With it, the
        fits use all rows of ``X``, and the band is that of `split_conformal`.
    alpha : float, default 0.1
        The error rate.
    split : float, positions or mask, default 0.5
        The band's training share, or its training rows.
    variables : "all", "selected", "correlated", list or dict
        As for `loco`.
    score : `Absolute` or `Normalized`, optional
        The band's score. By default, absolute residuals, on the scale of a transformed target.
    bounds : (low, high), optional
        The values that y can take, with None for an open side. The band is clipped to them.
    sample_weight : vector or column name, optional
        Goes to every fit. The band's calibration and ``share_positive`` stay unweighted.

    Returns
    -------
    xarray.Dataset
        ``lower`` and ``upper`` along ``(row, variable)``, and ``share_positive``, the share of rows with ``lower`` > 0.
        ``correlated_with``, ``correlation`` and ``may_be_masked`` are as for `loco`.

    Examples
    --------
    >>> import daskconform as dc
    >>> import numpy as np
    >>> from sklearn.linear_model import Ridge
    >>> X, noise = np.split(np.random.default_rng(0).normal(size=(500, 4)), [3], axis=1)
    >>> (dc.local_loco(Ridge(), X, 20 * X[:, :1] + noise, random_state=0).share_positive > 0.5).values
    array([ True, False, False])
    """
    call = Call("local_loco", locals())
    alphas, scoring = np.array(checks.error_rate(alpha)), check_score(score, Normalized)
    limits = Bounds.of(bounds)
    check_split(split)
    check_variables(variables)
    checks.regressor("estimator", estimator)
    table = call.table(X, y)
    new = None if X_new is None else call.new_rows(X_new)
    halves = call.split(split)
    chosen = Variables.of(variables, table.schema, sample_rows(call, table))
    if new is None:
        fits = LeftOutFits(call, estimator, table, BothWays(halves), chosen)
        band = plan_in_sample(call, estimator, table, halves, scoring, alphas, fits=fits.plan, bounds=limits)
    else:
        fits = LeftOutFits(call, estimator, table, Unsplit(table.rows), chosen, new, held_out=False)
        band = plan_split(call, Candidates.of(estimator), table, new, halves, scoring, alphas, bounds=limits)
    rows = table if new is None else new

    def find_intervals(run: Run) -> xr.Dataset:
        fitted, comparison = fits.results(run)
        reader = (fitted.held_out if new is None else fitted.new).reader(comparison.candidates)
        rises = _LocalRises(comparison, alphas, table.target.size, tolerance(fitted.precision), new is None)
        arguments, count = [*band.arguments(run), reader, rises], len(comparison.reported)
        arrays = map_rows(run, rows, _intervals, arguments, _outputs(count), width=count)
        if rows.lazy and rows.rows:
            positive = reduce_table(run, rows, Reduction(_count_positive, arguments, add_up))
        else:
            positive = (np.asarray(arrays["lower"]) > 0).sum(axis=0)
        share = "variable", positive / (rows.rows or np.nan), "share of rows whose interval is above zero"
        labels = chosen.dataset(comparison.reported, {"share_positive": share})
        result = along_rows(rows, arrays, _DESCRIBED).assign_coords(labels.coords).assign(labels.data_vars)
        return result.assign_attrs(band.attributes(run), engine=fitted.engine)

    # Which variables "selected" reports is not known before the fits, and it may be few of very many.
    cost = rows_cost(rows, _outputs(1 if chosen.selected else len(chosen.names)), counted=new is None)
    cost += Cost.of_passes(rows, int(rows.lazy), counted=new is None)
    steps = [*fits.steps, *band.steps, Step("intervals", find_intervals, cost)]
    return call.finish(fits.plan.engine, steps, estimator=estimator, alpha=float(alphas), left_out=fits.left_out)


def _outputs(variables: int) -> Outputs:
    return dict.fromkeys(_DESCRIBED, ((variables,), float))


@dataclass
class _LocalRises:
    """What a task needs, beside the band and the fits, to bound the rise in error at each row."""

    comparison: Comparison
    alpha: np.ndarray
    y_size: float  # the mean of |y|
    rounding: float  # predictions that differ by less than this share of their size, or of y_size, are equal
    in_sample: bool

    def predictions(self, block: Block, reader: PredictionReader) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Batches of positions in the block, each with its predictions: (candidates, rows)."""
        if self.in_sample:
            for batch in reader.held_out(block):
                self.comparison.copy_unchanged_in(batch)
                yield batch.rows, batch.values
        else:
            for rows, values in reader.every(block):
                self.comparison.copy_unchanged(values[0], 0)
                yield np.arange(rows.start, rows.stop), values[0]


def _intervals(
    block: Block, calibration: Calibration, band_reader: PredictionReader, reader: PredictionReader, rises: _LocalRises
) -> dict[str, np.ndarray]:
    """``lower`` and ``upper``, each (rows, reported variables)."""
    band, active = calibration.predict(block, band_reader, rises.alpha), rises.comparison.active
    ends, columns = np.stack([band.lower.ravel(), band.upper.ravel()]), np.flatnonzero(active)
    lower, upper = np.zeros((len(block), len(active))), np.zeros((len(block), len(active)))
    for rows, values in rises.predictions(block, reader):
        noise = rises.rounding * np.maximum(np.abs(values[0]), rises.y_size)
        fill_ranges(values, noise, ends, rows, columns, lower, upper)
    return {"lower": lower, "upper": upper}


def _count_positive(block: Block, *arguments: Any) -> np.ndarray:
    return (_intervals(block, *arguments)["lower"] > 0).sum(axis=0)
