"""The excess loss D of predicting without each variable, and LOCO's inference for its centre."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from daskconform.analysis import checks
from daskconform.analysis.group_sums import GroupReduction, group_sums_cost, reduce_groups
from daskconform.analysis.losses import RowLoss
from daskconform.analysis.weights import largest_weight, weighted
from daskconform.data.bins import Bins
from daskconform.data.block import Block
from daskconform.data.table import MemoryTable, Table
from daskconform.errors import InputError
from daskconform.fitting.predictions import PredictionBatch, PredictionReader
from daskconform.fitting.results import FitResults, Predictions
from daskconform.importance.left_out import Comparison
from daskconform.importance.sign_test import sign_test
from daskconform.importance.wilcoxon_test import wilcoxon_cost, wilcoxon_test
from daskconform.runtime.costs import Cost
from daskconform.runtime.order_statistics import Series, selection_cost
from daskconform.runtime.reduction import Reduction, add_up, reduce_table
from daskconform.runtime.resources import Resources
from daskconform.runtime.run import Run
from daskconform.stats.clustered import GroupSizes
from daskconform.stats.cross_fitting import FoldSummary, SquaredTerms
from daskconform.stats.location import Inference, normal_inference
from daskconform.stats.rise import subtract_first
from daskconform.stats.rounding import tolerance
from daskconform.stats.summary import Summary

STATISTICS = {"z": "mean", "sign": "median", "wilcoxon": "pseudo-median"}
"""The centre of D that each test is for."""

_SAMPLE_VALUES_AT_ONCE = 2**21


@dataclass
class ExcessLoss:
    """Turns predictions into D = loss without the variable - loss with all variables."""

    loss: RowLoss
    comparison: Comparison
    y_size: float  # the mean of |y|, which sets the size of rounding errors
    precision: type  # of the predictions

    def only(self, positions: np.ndarray) -> "ExcessLoss":
        return ExcessLoss(self.loss, self.comparison.only(positions), self.y_size, self.precision)

    def of(self, batch: PredictionBatch, reader: PredictionReader, *, of_sample: bool = False) -> np.ndarray:
        """D, of shape (active variables, rows). It is exactly zero where it is so up to rounding."""
        self.comparison.copy_unchanged_in(batch)
        size: np.ndarray | float = self.y_size
        if not self.loss.classifying:
            size = np.maximum(np.maximum(np.abs(batch.y), np.abs(batch.values[0])), size)
            if self.loss.is_("predictions"):  # nothing is known of how a user's function magnifies rounding errors
                same = np.abs(batch.values - batch.values[0]) <= tolerance(self.precision) * size
                np.copyto(batch.values, batch.values[0].copy(), where=same)
        losses = self.loss.of_sample(batch, reader) if of_sample else self.loss.of(batch, reader)
        if not np.isfinite(losses).all():
            candidate, row = np.argwhere(~np.isfinite(losses))[0]
            raise reader.spec.failure("The loss", int(reader.candidates[candidate]), batch.folds[row], "it overflows")
        return subtract_first(losses, self.loss.noise(np.abs(losses[0]), size, self.precision))


def inference_cost(
    test: str, table: Table, rows: int, variables: int, groups: Bins | None, resources: Resources
) -> Cost:
    """Of `infer_centres`, for this many held-out rows."""
    if test == "sign":
        return selection_cost(table, rows * variables, resources)
    if test == "wilcoxon":
        return wilcoxon_cost(table, rows, variables, resources)
    return group_sums_cost(table, groups, variables + 2, resources)


def infer_centres(
    run: Run,
    test: str,
    alpha: float,
    fitted: FitResults,
    excess: ExcessLoss,
    sample: MemoryTable | None,
    groups: Bins | None,
) -> Inference:
    """For each active variable, the centre of D with its interval at ``alpha`` and its p-value.

    ``sample`` is given where there are several folds. It is the table of new rows that every fit has predicted.
    ``groups`` are the sets of rows that are independent of each other, if the rows themselves are not.
    """
    table, split, candidates = fitted.table, fitted.spec.split, excess.comparison.candidates
    held_out = excess.loss.prepare(run, table, fitted.held_out, split.test_sizes, candidates)

    def series_of(positions: np.ndarray) -> Series:
        own = excess.only(positions)
        return Series(
            table, _excess_losses, [held_out.reader(own.comparison.candidates), own], split.n_test, len(positions)
        )

    count = len(candidates) - 1
    if test == "sign":
        return sign_test(run, series_of(np.arange(count)), alpha)
    if test == "wilcoxon":
        return wilcoxon_test(run, series_of, count, alpha)
    arguments = [held_out.reader(candidates), excess]
    summary: FoldSummary
    if groups is None and not fitted.spec.weighted:
        summary = reduce_table(run, table, Reduction(_summarise, arguments, add_up, width=len(candidates)))
    else:
        job = GroupReduction(_terms, [*arguments, largest_weight(table)], count + 2, _summarise_terms, [split.n_folds])
        summary = reduce_groups(run, table, groups, job)
        if summary.sizes.count == 0:
            raise InputError("sample_weight is zero for every held-out row.")
    _warn_of_outlier(fitted, candidates[1:][summary.squared.has_outlier], excess.loss, groups)
    instability = np.zeros(count) if sample is None else _instability(run, fitted.new, excess, sample, split.n_folds)
    if groups is None:
        return normal_inference(summary.total.mean, summary.standard_error(instability), alpha)
    sizes, error = summary.sizes, summary.standard_error(instability, summary.sizes.inflation)
    return sizes.allowing_for_skew(normal_inference(summary.total.mean, error, alpha, sizes.freedom), error, alpha)


def _warn_of_outlier(fitted: FitResults, candidates: np.ndarray, loss: RowLoss, groups: Bins | None) -> None:
    """``candidates`` are the fits without those variables whose variance is nearly all one term's."""
    if len(candidates):
        family, first = fitted.spec.candidates.locate(int(candidates[0]))
        others = f" and {len(candidates) - 1:,} more" * (len(candidates) > 1)
        lighter = {"squared": ", or use loss='absolute'", "log": ", or use loss='brier'"}.get(loss.kind, "")
        checks.warn(
            f"One {'row' if groups is None else 'group of rows'} carries nearly all the variance of the rise in loss "
            f"{family.label(first)}{others}, so the interval and p-value say little about the other rows. Look for an "
            f"extreme value in y or in the features{lighter}."
        )


def _excess_losses(block: Block, reader: PredictionReader, excess: ExcessLoss) -> Iterator[tuple[np.ndarray, None]]:
    return ((excess.of(batch, reader), None) for batch in reader.held_out(block))


def _summarise(block: Block, reader: PredictionReader, excess: ExcessLoss) -> FoldSummary:
    folds, variables = reader.spec.split.n_folds, len(reader.candidates) - 1
    total, counts, sums = Summary.empty(variables), np.zeros(folds, dtype=np.int64), np.zeros((folds, variables))
    squared = SquaredTerms.of(np.empty((variables, 0)))
    for batch in reader.held_out(block):
        values = excess.of(batch, reader)
        total, squared = total + Summary.of(values), squared + SquaredTerms.of(values)
        for fold, rows in batch.segments.items():
            counts[fold] += rows.stop - rows.start
            sums[fold] += values[:, rows].sum(axis=1)
    return FoldSummary(total, GroupSizes(np.full(6, float(total.count))), counts, sums, squared)


def _terms(
    block: Block, reader: PredictionReader, excess: ExcessLoss, largest: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Held-out rows, each with its weight, and its fold and its D times that weight."""
    for batch in reader.held_out(block):
        terms = np.vstack([np.ones(len(batch.rows)), batch.folds, excess.of(batch, reader)])
        yield batch.rows, weighted(terms, batch, largest)


def _summarise_terms(labels: np.ndarray, sums: np.ndarray, folds: int) -> FoldSummary:
    sums = sums if sums[0].all() else sums[:, sums[0] > 0]
    return FoldSummary.of_terms(sums[2:], sums[0], np.rint(sums[1] / sums[0]).astype(np.intp), folds)


def _instability(run: Run, predictions: Predictions, excess: ExcessLoss, sample: MemoryTable, folds: int) -> np.ndarray:
    """For each active variable, the variance of a row's D between the folds' fits, averaged over the sample."""
    count = len(excess.comparison.candidates) - 1
    y = sample.whole.y[np.asarray(sample.whole.columns.get("sample_weight", np.ones(sample.rows))) > 0]
    if len(set(y)) < 1 + excess.loss.is_("auc"):  # no loss can be found, so assume the worst
        return np.full(count, np.inf)
    stage, tasks = run.stage(), []
    at_once = max(1, _SAMPLE_VALUES_AT_ONCE // (folds * sample.rows))
    for first in range(0, count, at_once):
        own = excess.only(np.arange(first, min(first + at_once, count)))
        arguments = stage.resolve([predictions.reader(own.comparison.candidates), own], 0)
        tasks.append(stage.add(_variance_between_fits, stage.block(sample, 0), *arguments))
    return np.concatenate(stage.gather(tasks))


def _variance_between_fits(sample: Block, reader: PredictionReader, excess: ExcessLoss) -> np.ndarray:
    predictions = np.concatenate([values for _, values in reader.every(sample)], axis=2)  # (folds, candidates, rows)
    rows = np.arange(len(sample))
    batches = (PredictionBatch(sample, rows, np.full(len(rows), fold), own) for fold, own in enumerate(predictions))
    variances = np.var([excess.of(batch, reader, of_sample=True) for batch in batches], axis=0, ddof=1)
    return np.average(variances, axis=1, weights=reader.spec.weights(sample))
