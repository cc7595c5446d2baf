"""The share of y's variance that each variable alone explains."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np
import xarray as xr

from daskconform.analysis import checks
from daskconform.analysis.call import Call, Options, Result, analysis
from daskconform.analysis.group_sums import GroupReduction, group_sums_cost, reduce_groups
from daskconform.analysis.splitting import check_cv
from daskconform.analysis.weights import largest_weight, weighted
from daskconform.data.block import Block
from daskconform.data.seeds import derived_seed
from daskconform.data.splits import Split
from daskconform.data.target import Target
from daskconform.data.types import CVLike, Estimator, TableLike, VectorOrColumn
from daskconform.errors import InputError
from daskconform.fitting.predictions import PredictionReader
from daskconform.importance.left_out import Comparison, LeftOutFits
from daskconform.importance.sample import sample_rows
from daskconform.importance.variables import Variables, VariablesLike, check_variables, inference_names
from daskconform.runtime.reduction import add_up
from daskconform.runtime.run import Run, Step
from daskconform.stats.cross_fitting import FoldSummary
from daskconform.stats.explained import ErrorProducts, difference_of_shares
from daskconform.stats.multiple_testing import CORRECTIONS, Correction, adjusted_p_values, level_of_each
from daskconform.stats.rounding import tolerance


@analysis
def variance_importance(
    estimator: Estimator,
    X: TableLike,
    y: VectorOrColumn,
    *,
    alpha: float = 0.1,
    cv: CVLike = 5,
    variables: VariablesLike = "all",
    correction: Correction = "bonferroni",
    groups: VectorOrColumn = None,
    sample_weight: VectorOrColumn = None,
    **options: Unpack[Options],
) -> Result:
    """Each variable's share of the variance of y that the other variables cannot explain.

    The target is (MSE without j - MSE with all) / Var(y) for the true regression functions, estimated from
    out-of-fold errors. The two terms come from separate halves of the rows, so that the interval is valid at zero
    importance too. It is asymptotic, and needs an estimator that is consistent.

    Parameters
    ----------
    estimator : regressor
    X, y
        The data. ``y`` may be the name of a column of ``X``.
    alpha : float, default 0.1
        The error rate.
    cv : int, "loo", fold labels or splitter, default 5
    variables : "all", "selected", "correlated", list or dict
        As for `loco`. "selected" takes those that any fold's fit uses.
    correction : {"bonferroni", "holm", "fdr"} or None
        As for `loco`.
    groups : vector or column name, optional
        Rows with one label are dependent, as a patient's are. Folds keep each group whole, and variances are those
        of the groups' sums.
    sample_weight : vector or column name, optional
        Goes to every fit, and weighs the rows in each mean.

    Returns
    -------
    xarray.Dataset
        ``estimate``, ``lower``, ``upper``, ``p_value`` (one-sided) and ``p_adjusted`` along ``variable``, with
        ``correlated_with``, ``correlation`` and ``may_be_masked`` as for `loco`.

    Examples
    --------
    >>> import daskconform as dc
    >>> import numpy as np
    >>> from sklearn.linear_model import LinearRegression
    >>> X, noise = np.split(np.random.default_rng(0).normal(size=(20_000, 3)), [2], axis=1)
    >>> result = dc.variance_importance(LinearRegression(), X, X[:, :1] + noise, random_state=0)
    >>> abs(result.estimate.values).round(1)
    array([0.5, 0. ])
    """
    call = Call("variance_importance", locals())
    alpha = checks.error_rate(alpha)
    check_cv(cv)
    check_variables(variables)
    checks.one_of("correction", correction, CORRECTIONS)
    checks.regressor("estimator", estimator)
    table = call.table(X, y)
    count, things = (table.rows, "rows") if call.groups is None else (len(call.groups), "groups")
    if count < 4:
        raise InputError(f"variance_importance needs at least 4 {things}, but X has {count}.")
    folds = call.folds(cv)
    chosen = Variables.of(variables, table.schema, sample_rows(call, table))
    fits = LeftOutFits(call, estimator, table, folds, chosen, seed_each_fold=True)
    halves, independent = call.folds(2, seed=derived_seed(call.seed, "halves")), call.variance_groups(folds)

    def score(run: Run) -> xr.Dataset:
        fitted, comparison = fits.results(run)
        reader = fitted.held_out.reader(comparison.candidates)
        scales = table.target, tolerance(fitted.precision), largest_weight(table)
        arguments, width = [reader, comparison, run.share(halves), *scales], 5 + len(comparison.candidates)
        job = GroupReduction(_terms, arguments, width, _products, [folds.n_folds], _add_each)
        first, second, rises = reduce_groups(run, table, independent, job)
        # A variable that changes no fit takes candidate 0, the fit with all variables.
        without = np.cumsum(comparison.active) * comparison.active
        level = level_of_each(alpha, correction, len(without))
        found = difference_of_shares(first, second, rises, without, level, few_groups=independent is not None)
        names = inference_names("share of the variance of y lost without the variable").items()
        columns = zip(names, [*found, adjusted_p_values(found.p_value, correction)], strict=True)
        entries = {name: ("variable", values, text) for (name, text), values in columns}
        return chosen.dataset(comparison.reported, entries).assign_attrs(engine=fitted.engine)

    steps = [*fits.steps, Step("scoring", score, partial(group_sums_cost, table, independent, 6 + len(chosen.names)))]
    about = {"alpha": alpha, "correction": correction or "none", "left_out": fits.left_out, "n_folds": folds.n_folds}
    return call.finish(fits.plan.engine, steps, estimator=estimator, **about)


def _terms(
    block: Block,
    reader: PredictionReader,
    comparison: Comparison,
    halves: Split,
    target: Target,
    rounding: float,
    largest: float,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Held-out rows, each with its half, its fold and the terms of `ErrorProducts`, all times its weight.

    y is measured in units of its size, so that no product can overflow.
    """
    half, unit = halves.fold_of(block), target.size or 1.0
    for batch in reader.held_out(block):
        comparison.copy_unchanged_in(batch)
        y = batch.y.astype(np.float64)
        errors, centred = np.square((batch.values - y) / unit), (y - target.mean) / unit
        errors *= errors > rounding**2 * np.maximum(np.square(y / unit), 1)  # a perfect fit has no error to compare
        terms = np.vstack([half[batch.rows], batch.folds, np.ones(len(y)), centred, centred**2, errors])
        yield batch.rows, weighted(terms, batch, largest)


def _products(labels: np.ndarray, sums: np.ndarray, folds: int) -> tuple[ErrorProducts, ErrorProducts, FoldSummary]:
    """The first three arguments of `difference_of_shares`."""
    first, second = (ErrorProducts.of(np.compress((sums[0] > 0) == half, sums[2:], axis=1)) for half in (0, 1))
    sums = sums if sums[2].all() else sums[:, sums[2] > 0]
    fold_of = np.rint(sums[1] / sums[2]).astype(np.intp)
    spreads = np.maximum(sums[4], 1e-60)  # a row whose y is the mean still counts
    return first, second, FoldSummary.of_terms(sums[5:] - sums[5], spreads, fold_of, folds)


def _add_each(*parts: Sequence[Any]) -> list[Any]:
    return [add_up(*same) for same in zip(*parts, strict=True)]
