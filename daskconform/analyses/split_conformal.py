"""Split conformal prediction."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import numpy as np
import xarray as xr
from sklearn.frozen import FrozenEstimator

from daskconform.analyses.candidates import Candidates, model_coordinates
from daskconform.analyses.common import checks
from daskconform.analyses.common.calibration import (
    Groups,
    conformal_ranks,
    held_out_scores,
    join_rows,
    require_room_for_scores,
    warn_if_infinite,
)
from daskconform.analyses.common.call import Call, Options, Result, analysis
from daskconform.analyses.common.labelling import band_dataset, band_outputs
from daskconform.analyses.common.splitting import check_split, split_rows
from daskconform.analyses.scores import Normalized, Quantiles, Score, Signed, check_score
from daskconform.data.block import Block, take_rows
from daskconform.data.folds import Unsplit
from daskconform.data.schema import list_names
from daskconform.engines.fits import Fits, cause_of
from daskconform.engines.fitted import Fitted
from daskconform.engines.fitter import Fitter
from daskconform.engines.reader import Reader
from daskconform.engines.variants import Listed, Variants
from daskconform.errors import FitError, InputError
from daskconform.graph.rows import map_rows
from daskconform.graph.run import Run
from daskconform.graph.selection import Series, select, selection_step
from daskconform.graph.stage import Ref
from daskconform.graph.steps import Step
from daskconform.graph.sweep import collect
from daskconform.stats.ranks import rows_needed
from daskconform.stats.weighted import WeightedScores


@analysis
def split_conformal(
    estimator: Any,
    X: Any,
    y: Any,
    X_new: Any,
    *,
    alpha: Any = 0.1,
    split: Any = 0.5,
    score: Score | None = None,
    by: Any = None,
    shift: Callable[[Any], Any] | None = None,
    **options: Unpack[Options],
) -> Result:
    """Prediction intervals from one fit on some rows and its errors on the others.

    With n calibration scores, the threshold is the k-th smallest, k = ceil((n + 1)(1 - alpha)). A new row that is
    exchangeable with them is covered with probability at least 1 - alpha, whatever the model.

    Parameters
    ----------
    estimator : regressor or candidates
        It is cloned. A ``FrozenEstimator`` is used as it is, and calibrated on all rows. Candidates (a list, a dict,
        `grid` or `subsets`) add a dimension ``model``.
    X, y, X_new
        The data. ``y`` may be the name of a column of ``X``.
    alpha : float or sequence, default 0.1
        The error rate. A sequence adds a last dimension ``alpha``.
    split : float, positions or mask, default 0.5
        The training share, or the training rows.
    score : `Normalized`, `Signed` or `Quantiles`, optional
        By default, absolute residuals.
    by : column of X, optional
        Calibrate each of its values apart, for coverage within each.
    shift : function, optional
        From rows to the ratio of their density among new rows to that among the rows of ``X``.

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
    check_split(split)
    checks.function_or_none("shift", shift)
    several = isinstance(estimator, Candidates | Mapping | list | tuple)
    candidates = Candidates.of(estimator) if several else Candidates(Listed([estimator], role="the estimator"))
    estimators = [checks.regressor("estimator", own, frozen=True) for own in candidates.estimators()] + score.helpers
    table = call.table(X, y, by=by)
    groups = None if table.levels is None else Groups(table.schema.position(by, "by"), table.levels)
    new = call.new_rows(X_new, by=by)
    prefitted = score.spread is None and all(isinstance(own, FrozenEstimator) for own in estimators)
    folds = Unsplit(table.rows, hold_out=True) if prefitted else split_rows(split, table, call.seed)
    families = candidates.for_schema(table.schema)
    variants = Variants(*families, Listed(score.helpers, role="the quantile estimator"))
    fitter = Fitter(Fits(call.recipe(variants, folds, spread=score.spread), table, new))
    columns = len(candidates) * score.sides
    if shift is not None:
        require_room_for_scores(call.resources, folds.held_out * (1 + 2 * columns), "shift")
    steps = [
        *fitter.steps(call.resources),
        selection_step("calibrating", table, folds.held_out * columns, call.resources),
        Step.reading("banding", new, counted=False),
    ]

    def work(run: Run) -> xr.Dataset:
        fitted = fitter.fit(run)
        rule = calibrate(run, fitted, score, alphas, groups, shift)
        outputs = band_outputs(alphas, (len(candidates),) if several else ())
        arrays = map_rows(run, "banding", new, split_band, [fitted.new.reader(), score, rule, outputs], outputs)
        if shift is not None and not new.lazy:
            _warn_of_outweighed_rows(arrays["upper"])
        return band_dataset(new, arrays, alphas, model_coordinates(Variants(*families)) if several else None)

    return call.finish(
        fitter.engine,
        steps,
        work,
        estimator=repr(candidates) if several else estimator,
        score=score.name,
        by=None if by is None else str(by),
        n_training_rows=int(fitter.fits.recipe.training.sizes[0]),
        n_calibration_rows=folds.held_out,
    )


def _warn_of_outweighed_rows(upper: np.ndarray) -> None:
    infinite = np.isinf(upper).any(axis=tuple(range(1, upper.ndim)))
    if count := np.count_nonzero(infinite):
        checks.warn(f"The band is infinite for {count:,} new rows: the calibration rows weigh too little beside them.")


@dataclass
class Thresholds:
    """Columns x groups x alphas. With groups, a last one is for values that calibration never saw."""

    values: np.ndarray
    groups: Groups | None = None

    def for_rows(self, block: Block, rows: slice) -> np.ndarray:
        return self.values if self.groups is None else self.values[:, self.groups.codes(block, rows)]


@dataclass
class _WeightedThresholds:
    scores: dict[int, list[WeightedScores]]  # for each group, each column's
    groups: Groups | None
    shift: Callable[[Any], Any]
    alphas: np.ndarray

    def for_rows(self, block: Block, rows: slice) -> np.ndarray:
        weights = _weights(self.shift, block, np.arange(rows.start, rows.stop), "X_new")
        codes = np.zeros(len(weights), dtype=int) if self.groups is None else self.groups.codes(block, rows)
        found = np.full((len(next(iter(self.scores.values()))), len(weights), len(self.alphas)), np.inf)
        for code in self.scores.keys() & set(np.unique(codes).tolist()):
            own = codes == code
            found[:, own] = [column.thresholds(weights[own], self.alphas) for column in self.scores[code]]
        return found


def calibrate(
    run: Run, fitted: Fitted, score: Score, alphas: np.ndarray, groups: Groups | None = None, shift: Any = None
) -> Ref:
    """The rule, for ``split_band``, that gives each new row its thresholds."""
    table, recipe = fitted.fits.table, fitted.fits.recipe
    held_out, levels = recipe.training.folds.held_out, alphas.ravel() / score.sides
    arguments = [fitted.held_out.reader(), score, None if groups is None else run.share(groups)]
    if shift is not None:
        finish = [_sort_weighted, arguments[2], shift, levels]
        return collect(run, "calibrating", table, _weighted_scores, [*arguments, shift], finish)
    columns = (len(recipe.variants) - len(score.helpers)) * score.sides
    series = Series(table, held_out_scores, arguments, held_out, columns, 1 if groups is None else len(groups.levels))
    found = select(run, "calibrating", series, partial(conformal_ranks, levels))
    if groups is None:
        warn_if_infinite(held_out, alphas, sides=score.sides)
        return run.share(Thresholds(found.values))
    new = fitted.fits.new
    counts = np.append(found.counts, 0)[groups.levels.get_indexer(new.levels)] if new else found.counts
    if (short := counts < rows_needed(float(levels.min()))).any():
        names = list_names((new.levels if new else groups.levels)[short])  # type: ignore[index]
        warn_if_infinite(int(counts.min()), alphas, f"The band is infinite where by is {names}", score.sides)
    return run.share(Thresholds(np.pad(found.values, ((0, 0), (0, 1), (0, 0)), constant_values=np.inf), groups))


def split_band(block: Block, reader: Reader, score: Score, rule: Thresholds, outputs: Any) -> dict[str, np.ndarray]:
    return join_rows(
        [score.band(values[0], rule.for_rows(block, rows)) for rows, values in reader.every(block)], outputs
    )


def _weights(shift: Callable[[Any], Any], block: Block, rows: np.ndarray, source: str) -> np.ndarray:
    try:
        weights = np.asarray(shift(take_rows(block.X, rows)), dtype=np.float64)
    except Exception as error:
        raise FitError(f"shift failed on rows of {source}: {cause_of(error)}") from error
    if weights.shape not in ((len(rows),), (len(rows), 1)):
        raise InputError(f"shift must give one weight a row, not shape {weights.shape} for {len(rows):,} rows.")
    if not (usable := np.isfinite(weights := weights.ravel()) & (weights >= 0)).all():
        at = usable.argmin()
        raise InputError(
            f"shift gave {weights[at]} for row {block.start + rows[at]:,} of {source}: not a density ratio."
        )
    return weights


def _weighted_scores(block: Block, reader: Reader, score: Score, groups: Groups | None, shift: Any) -> Iterator[Any]:
    for slab in reader.held_out(block):
        codes = np.zeros(len(slab.rows), dtype=np.int32) if groups is None else groups.codes(block, slab.rows)
        yield score.scores(slab.values, slab.y), _weights(shift, block, slab.rows, "X"), codes


def _sort_weighted(
    scores: np.ndarray, weights: np.ndarray, codes: np.ndarray, groups: Groups | None, shift: Any, alphas: np.ndarray
) -> _WeightedThresholds:
    order = np.argsort(codes, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    found = {int(codes[own[0]]): [WeightedScores.of(column[own], weights[own]) for column in scores] for own in members}
    return _WeightedThresholds(found, groups, shift, alphas)
