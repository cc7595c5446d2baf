"""Prediction intervals for time series."""

from collections.abc import Callable, Hashable
from typing import Any, Unpack

import numpy as np
import xarray as xr

from daskconform.analysis import checks
from daskconform.analysis.call import Call, Options, Result, analysis
from daskconform.analysis.labelling import band_dataset, band_outputs
from daskconform.conformal.bounds import Bounds, BoundsLike
from daskconform.conformal.rolling.labels import TimeAndSeries
from daskconform.conformal.rolling.planning import RollingPlan, backtest_band, final_thresholds, forecast_band
from daskconform.conformal.rolling.schedule import Start, Timeline, Window
from daskconform.conformal.scores import Normalized, Quantiles, Score, Signed, check_score
from daskconform.conformal.scoring import Band
from daskconform.conformal.split_conformal import by_name
from daskconform.data.block import Block
from daskconform.data.reading import is_column_name
from daskconform.data.types import ErrorRates, Estimator, TableLike, VectorLike, VectorOrColumn
from daskconform.errors import InputError
from daskconform.runtime.rows import map_rows, rows_cost
from daskconform.runtime.run import Run, Step

RowFact = Hashable | VectorLike | tuple[VectorLike, VectorLike] | None


@analysis
def rolling_conformal(
    estimator: Estimator,
    X: TableLike,
    y: VectorOrColumn,
    X_new: TableLike | None = None,
    *,
    time: RowFact = None,
    by: RowFact = None,
    alpha: ErrorRates = 0.1,
    start: Start = 0.5,
    refits: int = 10,
    horizon: int | None = None,
    train_window: Window = None,
    score: Score | None = None,
    bounds: BoundsLike = None,
    sample_weight: VectorOrColumn = None,
    **options: Unpack[Options],
) -> Result:
    """Prediction intervals for one or many time series, each made from what was known at its time.

    A step is one distinct time. The steps from ``start`` on are cut into periods, and each period is predicted by a fit
    on earlier rows. A series' threshold is the conformal threshold of its latest scores, times a factor that rises
    after a miss and falls after a hit. So for any sequence of values, the share of misses tends to alpha in the long
    run. Nothing is guaranteed for a single step.

    Parameters
    ----------
    estimator : regressor
        It is cloned. Features such as lags of y must be known ``horizon`` steps ahead.
    X, y
        The history, in any order if ``time`` is given. ``y`` may be the name of a column of ``X``.
    X_new : optional
        Rows that lie after the history. Without it, the bands are those of ``X``, as they would have been at the time.
    time : column of X, or vector, optional
        Numbers or times. Without it, the rows are in time order, and each is a step.
    by : column of X, or vector, optional
        The series of each row. All series share the fits, and each has its own thresholds. The column stays a feature.
        With ``X_new``, a vector for ``time`` or ``by`` is given as a pair: for ``X``, and for ``X_new``.
    alpha : float or sequence, default 0.1
        The error rate. A sequence adds a last dimension ``alpha``.
    start : float or time, default 0.5
        The share of the steps that only train, or the first time to predict.
    refits : int, default 10
        The number of periods.
    horizon : int, optional
        How many steps ahead the forecasts are. By default 1, or the number of steps in ``X_new``.
    train_window : int or duration, optional
        Each fit trains on this many of the latest steps, or on a span such as "90D". By default, on all.
    score : `Absolute`, `Normalized`, `Signed` or `Quantiles`, optional
        As for `split_conformal`.
    bounds : (low, high), optional
        The values that y can take. Ends are clipped to them.
    sample_weight : column of X, or vector, optional
        Passed to each fit.

    Returns
    -------
    xarray.Dataset
        ``prediction``, ``lower`` and ``upper`` along ``row``, with the coordinates ``time`` and, given ``by``,
        ``series``. Along ``X``, they are NaN before there is a prediction or a band.

    Examples
    --------
    >>> import daskconform as dc
    >>> import numpy as np
    >>> from sklearn.linear_model import Ridge
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 4000, 1))
    >>> y = x + noise * np.linspace(1, 10, 4000)[:, None]  # the errors keep growing
    >>> round(float(dc.evaluate(dc.rolling_conformal(Ridge(), x, y), y).coverage), 2)
    0.9
    """
    call = Call("rolling_conformal", locals())
    alphas, score = checks.error_rates(alpha), check_score(score, Normalized, Signed, Quantiles)
    checks.regressor("estimator", estimator, frozen=True)
    refits, limits = checks.whole_number("refits", refits, 1), Bounds.of(bounds)
    facts = {name: _for_both_tables(name, value, X, X_new) for name, value in {"time": time, "by": by}.items()}
    table = call.table(X, y, columns={name: pair[0] for name, pair in facts.items()})
    new = None if X_new is None else call.new_rows(X_new, columns={name: pair[1] for name, pair in facts.items()})
    timeline = Timeline.of(call, table)
    ahead = 1 if new is None else max(timeline.count_later_steps(call, new), 1)
    horizon = ahead if horizon is None else checks.whole_number("horizon", horizon, 1)
    plan = RollingPlan(call, estimator, table, score, limits)
    fits = plan.fits(timeline.backtest(start, refits, horizon, train_window), backtest=True)
    tracking = plan.tracking(fits, timeline.steps, alphas, horizon, may_shard=True)
    steps, rows, n_periods = [*fits.steps, tracking], table, fits.fits.spec.split.n_folds
    if new is not None:
        fits, rows = plan.fits(timeline.latest(train_window), new), new
        steps += fits.steps
    labels = TimeAndSeries(rows, timeline.like, 0 if new is None else table.rows)
    outputs = {**band_outputs(alphas), **labels.outputs}

    def banding(run: Run) -> xr.Dataset:
        tracked, fitted, levels = run.result(tracking), fits.fits.results(run), table.distinct.get("by")
        final = final_thresholds(tracked, alphas)
        scorer, shared = run.share(fits.scorer(run, score.sides)), [run.share(labels), limits, alphas.shape]
        if new is None:
            shared += [backtest_band, scorer, fitted.held_out.reader(), alphas.size, tracked]
        else:
            shared += [forecast_band, scorer, fitted.new.reader(), run.share(final), run.share(levels)]
        arrays = map_rows(run, rows, _band, shared, outputs)
        result = labels.attach(band_dataset(rows, arrays, alphas), arrays)
        return result.assign_attrs(fits.attributes(run), engine=fitted.engine)

    return call.finish(
        fits.fits.engine,
        [*steps, Step("banding", banding, rows_cost(rows, outputs, counted=new is None))],
        estimator=estimator,
        by=by_name(by, X),
        horizon=horizon,
        refits=n_periods,
    )


def _for_both_tables(name: str, given: Any, X: TableLike, X_new: TableLike | None) -> tuple[Any, Any]:
    if X_new is None or is_column_name(given, X):
        return given, given
    if not (isinstance(given, tuple | list) and len(given) == 2) or any(is_column_name(own, X) for own in given):
        raise InputError(f"With X_new, {name} must name a column of both tables, or be a pair of vectors for them.")
    return given[0], given[1]


def _band(
    block: Block,
    labels: TimeAndSeries,
    bounds: Bounds,
    alpha_shape: tuple[int, ...],
    band_of: Callable[..., Band],
    *arguments: Any,
) -> dict[str, np.ndarray]:
    prediction, *ends = band_of(block, *arguments)
    lower, upper = (bounds.clip(end).reshape(len(block), *alpha_shape) for end in ends)
    return {"prediction": prediction[:, 0], "lower": lower, "upper": upper, **labels.of(block)}
