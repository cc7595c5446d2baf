"""Full conformal prediction."""

from collections.abc import Callable
from numbers import Real
from typing import Any, Unpack

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from daskconform.analysis import checks
from daskconform.analysis.call import MAX_FITS, Call, Options, Result, analysis
from daskconform.analysis.labelling import band_dataset, band_outputs
from daskconform.conformal.bounds import Bounds, BoundsLike
from daskconform.conformal.calibration import warn_if_infinite
from daskconform.conformal.full.ridge.steps import RidgePlan
from daskconform.conformal.full.row_by_row import RowByRowPlan
from daskconform.conformal.full.spec import FullConformalSpec, FullIntervals, ScoreFunction
from daskconform.conformal.full.transformed_target import ChangeOfVariable, original_scale
from daskconform.conformal.scores import Absolute, Normalized
from daskconform.data.block import Block
from daskconform.data.splits import Unsplit
from daskconform.data.table import Table
from daskconform.data.types import ErrorRates, Estimator, TableLike, VectorOrColumn
from daskconform.errors import InputError
from daskconform.fitting.candidates import Candidates
from daskconform.fitting.engines.linear.problem import linear_problems
from daskconform.fitting.refusals import has_kernel
from daskconform.runtime.resources import Resources
from daskconform.runtime.rows import Outputs, map_rows, rows_cost
from daskconform.runtime.run import Run, Step, checked_costs
from daskconform.stats.monotone import MonotoneTransform
from daskconform.stats.ranks import conformal_ranks

MAX_GRID = 100_000
_GRID_SCALES = 2.5  # a grid given as a count spans this many scales on each side of the prediction
_VALUES_PER_ROW = 1024  # roughly, in banding a new row: tells when a block is worth dividing among threads


@analysis
def full_conformal(
    estimator: Estimator,
    X: TableLike,
    y: VectorOrColumn,
    X_new: TableLike,
    *,
    alpha: ErrorRates = 0.1,
    grid: int | ArrayLike | None = None,
    tol: float = 1e-3,
    score: Absolute | Normalized | ScoreFunction | None = None,
    bounds: BoundsLike = None,
    **options: Unpack[Options],
) -> Result:
    """Prediction intervals that use every row both to fit and to calibrate.

    For a trial value t, the model is fitted on the n rows and (x_new, t). With the n + 1 absolute residuals R,
    p(t) = #{i : R_i >= R_new} / (n + 1), and the interval is the hull of {t : p(t) > alpha}. A new row that is
    exchangeable with the others is covered with probability at least 1 - alpha, whatever the model.

    Least squares, ridge, the lasso, the elastic net and linear smoothers get the exact hull. Any other model
    is refitted about 20 times a row, in a search for each end. Trees take about 50, since their sets have islands.

    Parameters
    ----------
    estimator : regressor
        It is cloned. One that interpolates its training rows gives an infinite band.
    X, y, X_new
        The data. ``y`` may be the name of a column of ``X``.
    alpha : float or sequence, default 0.1
        The error rate. A sequence adds a last dimension ``alpha``.
    grid : values or count, optional
        Where to report p: at these trial values, or at this many, spaced evenly over 2.5 scales on each side
        of each prediction. At most 100,000. The scale is the 90% quantile of out-of-sample absolute residuals.
    tol : float, default 1e-3
        For a model that is refitted, each end is a rejected value within ``tol`` scales of an accepted one.
    score : `Absolute`, `Normalized` or function, optional
        By default, absolute residuals. A function takes ``(y, prediction)`` and gives a score for each row,
        larger for a worse fit. A ``TransformedTargetRegressor`` is scored on its transformed scale, unless the
        score is `Absolute` or a function.
    bounds : (low, high), optional
        The values that y can take, with None for an open side. The ends are clipped to them, and p is 0 outside.

    Returns
    -------
    xarray.Dataset
        ``prediction`` (from a fit on the n rows), ``lower`` and ``upper`` along ``row``. With ``grid``, also
        ``p_value`` along ``(row, trial)`` and the coordinate ``trial_value``: along ``trial`` for values, and
        along ``(row, trial)`` for a count.

    Examples
    --------
    >>> import daskconform as dc
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, scaled=False)
    >>> band = dc.full_conformal(Ridge(alpha=10), X[:402], y[:402], X[402:])
    >>> round(float(band.lower[0])), round(float(band.upper[0]))
    (55, 243)
    """
    call = Call("full_conformal", locals())
    alphas, (points, relative), limits = checks.error_rates(alpha), _check_grid(grid), Bounds.of(bounds)
    checks.regressor("estimator", estimator)
    _check_options(call, tol, score)
    table = call.table(X, y)
    limits.check(table)
    if has_kernel(Candidates.of(estimator), table.rows, table.schema.width):
        raise InputError(
            "X is a precomputed kernel or matrix of distances, which lacks each new row's value with itself. "
            "Give the variables, and an estimator that computes its own kernel, or use dc.cv_plus."
        )
    new = call.new_rows(X_new)
    if callable(score) or isinstance(score, Absolute):  # these score y as it is
        target = ChangeOfVariable(estimator, table)
    else:
        target = ChangeOfVariable.of(call, estimator, table)
    transform, ranks = target.transform, conformal_ranks(alphas, table.rows)
    spec = FullConformalSpec(
        fit=call.spec(Candidates.of(target.estimator), Unsplit(table.rows)),
        ranks=sorted({rank for rank in ranks if rank <= table.rows}),
        grid=points if transform is None or relative else transform.sign * transform(points),
        relative=relative,
        tol=float(tol),
        y_size=target.table.target.size,
        spread=score.spread_estimator if isinstance(score, Normalized) else None,
        score=score if callable(score) else None,
        transformed_residuals=target.refitted,
    )
    plan = _plan(spec, target.table, new, call.resources)
    outputs = dict(band_outputs(alphas))
    if grid is not None:
        outputs["p_value"] = (points.shape, np.float64)
    if relative:
        outputs["trial_value"] = (points.shape, np.float64)

    def band(run: Run) -> xr.Dataset:
        warn_if_infinite(table.rows, alphas, f"The band {limits.unlimited}")
        arguments = [ranks, outputs, transform, *run.result(plan.steps[-1])]
        arrays = map_rows(run, new, _band_block, arguments, outputs, _VALUES_PER_ROW)
        arrays |= {end: limits.clip(arrays[end]) for end in ("lower", "upper")}
        result = band_dataset(new, arrays, alphas).assign_attrs(limits.attributes)
        if grid is None:
            return result
        p_values = arrays["p_value"]
        if transform is not None and not relative:  # y cannot take a value that the transform refuses
            p_values = p_values * (points == points.clip(*transform.domain))
        trial_values = (("row", "trial"), arrays["trial_value"]) if relative else ("trial", points)
        p_values = p_values * (trial_values[1] == limits.clip(trial_values[1]))
        result["p_value"] = ("row", "trial"), p_values, {"long_name": "conformal p-value"}
        return result.assign_coords(trial_value=(*trial_values, {"long_name": "trial value of y"}))

    steps = [*plan.steps, Step("banding", band, rows_cost(new, outputs))]
    if (fits := sum(cost.fits for cost in checked_costs(steps, call.resources))) > MAX_FITS:
        raise InputError(
            f"{new.rows:,} new rows need about {fits:,} fits, more than the limit of {MAX_FITS:,}. "
            "Use fewer rows or trial values, a ridge model, dc.cv_plus or dc.split_conformal."
        )
    name = getattr(score, "__name__", type(score).__name__) if callable(score) else (score or Absolute()).name
    scale = "transformed" if transform is not None or target.refitted else "original"
    return call.finish(plan.engine, steps, estimator=estimator, score=name, scale=scale, tol=float(tol))


def _check_grid(grid: Any) -> tuple[np.ndarray, bool]:
    """The grid's points, and whether they are in scales from the prediction rather than values of y."""
    if grid is None:
        return np.empty(0), False
    if checks.is_whole(grid):
        return np.linspace(-_GRID_SCALES, _GRID_SCALES, checks.whole_number("grid", grid, 2, MAX_GRID)), True
    try:
        values = np.array(grid if len(grid) <= MAX_GRID else [], dtype=np.float64)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
        raise InputError(f"grid must be a count, or a list of from 1 to {MAX_GRID:,} finite trial values.")
    return values, False


def _check_options(call: Call, tol: object, score: object) -> None:
    if call.max_train_rows is not None:
        raise InputError("max_train_rows is not for full_conformal, whose fits need every row. Sample X first.")
    if call.fit_params:
        raise InputError("fit_params is not for full_conformal. Set them on the estimator, or use dc.cv_plus.")
    if isinstance(tol, bool) or not isinstance(tol, Real) or not 0 < float(tol) <= 1:
        raise InputError(f"tol is a share of the residuals' scale, above 0 and at most 1, not {tol!r}.")
    is_function = callable(score) and not isinstance(score, type)
    if not (score is None or type(score) in (Absolute, Normalized) or is_function):
        raise InputError(
            f"score must be None, dc.Absolute(), dc.Normalized(...) or a function (y, prediction) here, not {score!r}."
        )


def _plan(spec: FullConformalSpec, table: Table, new: Table, resources: Resources) -> RidgePlan | RowByRowPlan:
    """Either plan has an ``engine`` name and ``steps``. The last step gives `_band_block` its last arguments."""
    (problem,) = linear_problems(spec.estimator)
    if spec.allows_shortcuts and problem is not None and problem.smoother and table.schema.numeric.all():
        return RidgePlan(spec, table, new, resources, problem)
    return RowByRowPlan(spec, table, new, resources)


def _band_block(
    block: Block,
    ranks: list[int],
    outputs: Outputs,
    transform: MonotoneTransform | None,
    find_intervals: Callable[..., FullIntervals],
    spec: FullConformalSpec,
    *arguments: object,
) -> dict[str, np.ndarray]:
    """The outputs for a block of new rows. ``ranks`` has the conformal rank of each alpha."""
    found = find_intervals(block, spec, *arguments)
    # A rank beyond the rows sorts last, where the infinite ends go.
    infinite = np.broadcast_to([[-np.inf], [np.inf]], (len(block), 2, 1))
    ends = np.concatenate([found.ends, infinite], axis=2)[:, :, np.searchsorted(spec.ranks, ranks)]
    arrays = {
        "prediction": found.prediction,
        "lower": ends[:, 0],
        "upper": ends[:, 1],
        "p_value": (found.counts + 1) / (spec.fit.split.rows + 1),
        "trial_value": spec.trials(found.prediction) if spec.relative else np.empty(0),
    }
    if transform is not None:
        arrays |= original_scale(transform, arrays)
    return {name: arrays[name].reshape(len(block), *shape) for name, (shape, _) in outputs.items()}
