"""CV+ and jackknife+."""

from typing import Unpack

from daskconform.analysis import checks
from daskconform.analysis.call import Call, Options, Result, analysis
from daskconform.analysis.splitting import check_cv
from daskconform.conformal.bounds import Bounds, BoundsLike
from daskconform.conformal.calibration import warn_if_infinite
from daskconform.conformal.planning import plan_cv_plus
from daskconform.conformal.scores import Absolute, Normalized, check_score
from daskconform.data.types import CVLike, ErrorRates, Estimator, TableLike, VectorOrColumn


@analysis
def cv_plus(
    estimator: Estimator,
    X: TableLike,
    y: VectorOrColumn,
    X_new: TableLike,
    *,
    alpha: ErrorRates = 0.1,
    cv: CVLike = 10,
    score: Absolute | Normalized | None = None,
    bounds: BoundsLike = None,
    sample_weight: VectorOrColumn = None,
    **options: Unpack[Options],
) -> Result:
    """Prediction intervals from cross-validation, which calibrate on every row.

    With out-of-fold residuals R_i and the fit m_i that left out row i's fold, ``upper`` is the k-th smallest of
    m_i(x) + R_i and ``lower`` the k-th largest of m_i(x) - R_i, for k = ceil((n + 1)(1 - alpha)). The guarantee is
    about 1 - 2 alpha; in practice it covers 1 - alpha.

    Parameters
    ----------
    estimator : regressor
    X, y, X_new
        The data. ``y`` may be the name of a column of ``X``.
    alpha : float or sequence, default 0.1
        The error rate. A sequence adds a last dimension ``alpha``.
    cv : int, "loo", fold labels or splitter, default 10
        "loo" is jackknife+, which least squares and ridge compute from one fit.
    score : `Absolute` or `Normalized`, optional
        By default, absolute residuals: for a ``TransformedTargetRegressor``, on its transformed scale.
        `Absolute` keeps them on the scale of y.
    bounds : (low, high), optional
        The values that y can take, with None for an open side. The ends are clipped to them.
    sample_weight : vector or column of X, optional
        Passed to each fit. Calibration stays unweighted.

    Returns
    -------
    xarray.Dataset
        ``prediction`` (from a fit on all rows), ``lower`` and ``upper`` along ``row``.

    Examples
    --------
    >>> import daskconform as dc
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, scaled=False)
    >>> band = dc.cv_plus(Ridge(alpha=10), X[:402], y[:402], X[402:], cv="loo")
    >>> round(float(band.prediction[0]))
    149
    """
    call = Call("cv_plus", locals())
    alphas, scoring, limits = checks.error_rates(alpha), check_score(score, Normalized), Bounds.of(bounds)
    check_cv(cv)
    checks.regressor("estimator", estimator)
    table, new = call.table(X, y), call.new_rows(X_new)
    folds = call.folds(cv)
    plan = plan_cv_plus(call, estimator, table, new, folds, scoring, limits)
    warn_if_infinite(table.rows, alphas, f"The band {limits.unlimited}")
    steps = [*plan.steps, plan.banding(new, alphas)]
    return call.finish(plan.fits.engine, steps, estimator=estimator, n_folds=folds.n_folds)
