"""Split conformal prediction."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import TypeAlias, Unpack

import numpy as np
import xarray as xr

from daskconform.analysis import checks
from daskconform.analysis.call import Call, Options, Result, analysis
from daskconform.analysis.candidates import model_coordinates
from daskconform.analysis.splitting import check_split, is_share
from daskconform.conformal.bounds import Bounds, BoundsLike
from daskconform.conformal.planning import plan_split
from daskconform.conformal.scores import Absolute, Normalized, Quantiles, Score, Signed, check_score
from daskconform.conformal.shift import DensityRatio
from daskconform.data.reading import is_column_name
from daskconform.data.types import ErrorRates, Estimator, SplitLike, TableLike, VectorLike, VectorOrColumn
from daskconform.errors import InputError
from daskconform.fitting.candidates import Candidates
from daskconform.fitting.target_scale import target_transformer
from daskconform.runtime.run import Run, Step

ByLike: TypeAlias = Hashable | tuple[VectorLike, VectorLike] | None
"""A column of X, or the labels of the rows of X and those of X_new."""


@analysis
def split_conformal(
    estimator: Estimator | Candidates | Sequence[Estimator] | Mapping[str, Estimator],
    X: TableLike,
    y: VectorOrColumn,
    X_new: TableLike,
    *,
    alpha: ErrorRates = 0.1,
    split: SplitLike = 0.5,
    score: Score | None = None,
    by: ByLike = None,
    shift: DensityRatio | None = None,
    delta: float | None = None,
    bounds: BoundsLike = None,
    groups: VectorOrColumn = None,
    sample_weight: VectorOrColumn = None,
    **options: Unpack[Options],
) -> Result:
    """Prediction intervals from one fit on some rows and its errors on the others.

    With n calibration scores, the threshold is the k-th smallest, k = ceil((n + 1)(1 - alpha)). A new row that is
    exchangeable with them is covered with probability at least 1 - alpha, whatever the model.

    Parameters
    ----------
    estimator : regressor or candidates
        It is cloned. A ``FrozenEstimator`` is used as it is, and calibrated on all rows.
        If ``split`` gives its training rows, only the others calibrate.
        Candidates (a list, a dict, `grid` or `subsets`) add a dimension ``model``.
    X, y, X_new
        The data. ``y`` may be the name of a column of ``X``. Several targets (a list of names, a frame or a 2-D array)
        add a dimension ``target``, with a band that covers them all at once.
    alpha : float or sequence, default 0.1
        The error rate. A sequence adds a last dimension ``alpha``.
    split : float, positions, mask or splitter, default 0.5
        The training share, or the training rows.
    score : `Absolute`, `Normalized`, `Signed` or `Quantiles`, optional
        By default, absolute residuals: for a ``TransformedTargetRegressor``, on its transformed scale.
        `Absolute` keeps them on the scale of y.
    by : column of X, or (labels, new_labels), optional
        Calibrate each value apart, for coverage within each. The pair labels the rows of ``X`` and of ``X_new``.
    shift : function, optional
        From rows to the ratio of their density among new rows to that among the rows of ``X``.
    delta : float, optional
        Widen the band so that, with probability at least 1 - delta, it covers 1 - alpha given these calibration rows.
    bounds : (low, high), optional
        The values that y can take, with None for an open side. The ends are clipped to them.
    groups : vector or column of X, optional
        Rows with one label are dependent. The split keeps groups whole, and the band covers a row of a new group.
        Only one of ``groups``, ``shift`` and ``delta`` can be given.
    sample_weight : vector or column of X, optional
        Passed to each fit. Calibration stays unweighted.

    Returns
    -------
    xarray.Dataset
        ``prediction``, ``lower`` and ``upper`` along ``row``.

    Examples
    --------
    >>> import daskconform as dc
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, scaled=False)
    >>> band = dc.split_conformal(Ridge(alpha=10), X[:402], y[:402], X[402:], split=range(0, 402, 2))
    >>> round(float(band.lower[0])), round(float(band.upper[0]))
    (74, 251)
    """
    call = Call("split_conformal", locals())
    alphas, score = checks.error_rates(alpha), check_score(score, Normalized, Signed, Quantiles)
    delta, limits = check_delta(delta), Bounds.of(bounds)
    check_split(split)
    checks.function_or_none("shift", shift)
    labels, new_labels = labels_of_both_tables(by, X)
    if isinstance(estimator, Candidates | Mapping | list | tuple):
        several, candidates = True, Candidates.from_argument(estimator)
    else:
        several, candidates = False, Candidates.of(checks.regressor("estimator", estimator, frozen=True))
    estimators = [checks.regressor("estimator", own, frozen=True) for own in candidates.templates()]
    table = call.table(X, y, several_targets=True, columns={"by": labels})
    if table.schema.targets:
        check_for_several_targets(None if several else estimators[0], score, split)
    new = call.new_rows(X_new, columns={"by": new_labels})
    parts = call.split(split, prefitted=score.is_prefitted(estimators) and not table.schema.targets)
    resolved = candidates.for_schema(table.schema)
    plan = plan_split(call, resolved, table, new, parts, score, alphas, shift, delta=delta, bounds=limits)
    steps = [*plan.steps, plan.banding(new, alphas, partial(model_coordinates, resolved) if several else None)]
    if shift is not None and not new.lazy:
        steps.append(Step("banding", partial(_warn_of_outweighed_rows, steps[-1], limits)))
    return call.finish(
        plan.fits.engine,
        steps,
        estimator=repr(candidates) if several else estimator,
        by=by_name(by, X),
        groups=by_name(groups, X),
        delta=delta,
        n_training_rows=int(plan.fits.spec.split.train_sizes[0]),
        n_calibration_rows=parts.n_test,
    )


def check_for_several_targets(estimator: Estimator | None, score: Score, split: SplitLike) -> None:
    """``estimator`` is None for candidates."""
    if estimator is None:
        raise InputError("With several targets, estimator must be one model, not candidates. Call once for each.")
    if type(score) not in (Score, Absolute):
        raise InputError(
            f"score=dc.{type(score).__name__} is for one target. Several are scored by the largest of their absolute "
            "residuals, each over its usual size: leave out score."
        )
    if type(score) is Score and target_transformer(estimator)[0] is not None:
        raise InputError(
            "Several targets are not scored on a TransformedTargetRegressor's scale. Transform y's columns yourself "
            "and map the ends back, or pass score=dc.Absolute() to score on the scale of y."
        )
    if score.is_prefitted([estimator]) and not is_share(split):
        raise InputError(
            "With several targets and a frozen model, split must be the share of rows that size the residuals. "
            "Pass only rows that the model was not trained on."
        )


def check_delta(delta: object) -> float | None:
    """The ``delta`` argument."""
    if delta is not None and not (isinstance(delta, Real) and 0 < float(delta) < 1):
        raise InputError(f"delta is the chance that coverage falls short, between 0 and 1 such as 0.05, not {delta!r}.")
    return None if delta is None else float(delta)


def by_name(labels: VectorOrColumn, X: TableLike) -> str | None:
    """What a result's attributes call an argument that labels the rows."""
    return None if labels is None else str(labels) if is_column_name(labels, X) else "labels"


def labels_of_both_tables(by: ByLike, X: TableLike) -> tuple[VectorOrColumn, VectorOrColumn]:
    """The ``by`` argument, as that of X and that of X_new."""
    if is_column_name(by, X):
        return by, by
    if not (isinstance(by, tuple | list) and len(by) == 2) or any(is_column_name(own, X) for own in by):
        raise InputError("by must name one column of X, or be a pair (labels, new_labels) of a label for each row.")
    return by[0], by[1]


def _warn_of_outweighed_rows(banding: Step[xr.Dataset], bounds: Bounds, run: Run) -> xr.Dataset:
    result = run.result(banding)
    infinite = (result.lower.values == bounds.low) & (result.upper.values == bounds.high)
    if count := np.count_nonzero(infinite.any(axis=tuple(range(1, infinite.ndim)))):
        reason = "the calibration rows weigh too little beside them"
        checks.warn(f"The band {bounds.unlimited} for {count:,} new rows: {reason}.")
    return result
