"""The first pass over the out-of-fold losses: each model's mean and variance, and how the losses are to be centred."""

import math
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from daskconform.analysis.losses import RowLoss
from daskconform.data.block import Block
from daskconform.errors import FitError, InputError
from daskconform.fitting.predictions import PredictionReader
from daskconform.fitting.results import by_panel
from daskconform.runtime.executor import Ref
from daskconform.runtime.reduction import Reduction, reduce_all
from daskconform.runtime.run import Run
from daskconform.selection.terms import LossMatrix, TermJob, Terms, TermSum, fold_edges, reduce_terms
from daskconform.stats.summary import Summary
from daskconform.stats.weighted import WeightedSummary, with_same_tail

LEAST_TERMS_TO_CENTRE = 5


class FoldSums(NamedTuple):
    """Sums over each fold's terms, or over all terms as one fold."""

    losses: np.ndarray  # folds x models
    weights: np.ndarray  # (folds,)
    counts: np.ndarray  # (folds,)

    def means(self, missing: float) -> np.ndarray:
        """Folds x models, with ``missing`` for a fold that has no weight."""
        weights = self.weights[:, None]
        return np.divide(self.losses, weights, out=np.full(self.losses.shape, missing), where=weights > 0)


@dataclass
class LossTotals:
    """What the first pass finds of ``models``. Elsewhere they are numbered by their places here."""

    losses: LossMatrix
    models: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray  # of a term's losses
    standard_error: np.ndarray
    folds: FoldSums
    effective_count: float  # of terms, allowing for their unequal weights
    heaviest: float  # the largest weight of a term
    errors: dict[int, str]  # of all models that have been left out

    @property
    def count(self) -> int:
        """How many terms have weight."""
        return int(self.folds.counts.sum())

    @cached_property
    def centring(self) -> FoldSums:
        """The folds or, where they have too few terms to centre within or one term could fill a fold, all as one."""
        weights = self.folds.weights[self.folds.weights > 0]
        enough = self.effective_count * (1 + 1e-9) >= LEAST_TERMS_TO_CENTRE * len(weights)
        unweighted = self.losses.groups is None and not self.losses.weighted
        if enough and (unweighted or 2 * self.heaviest <= weights.min()):
            return self.folds
        return FoldSums(*(own.sum(axis=0, keepdims=True) for own in self.folds))

    @property
    def freedom(self) -> int:
        return self.count - int(np.count_nonzero(self.centring.counts))

    @property
    def effective_freedom(self) -> float:
        return self.effective_count - (self.count - self.freedom)

    def allowing_for_few(self, statistic: np.ndarray) -> np.ndarray:
        """t statistics made smaller for few groups or unequal weights, so that normal draws can judge them."""
        if self.losses.groups is not None:
            return with_same_tail(statistic, self.effective_freedom, np.inf)
        return with_same_tail(statistic, self.effective_freedom, self.freedom) if self.losses.weighted else statistic

    def best_of(self, places: np.ndarray) -> int:
        """The first of those whose mean loss is least, up to the rounding of a mean."""
        means = self.mean[places]
        return int(places[np.argmax(means <= means.min() + 16 * np.finfo(float).eps * abs(means.min()))])

    @cached_property
    def noise(self) -> np.ndarray:
        """The size of the rounding error in each model's losses."""
        loss, target, size = self.losses.loss, self.losses.table.target, np.hypot(self.mean, self.deviation)
        spread = math.sqrt(target.squares / max(target.rows, 1))

        def noise(y_size: float, precision: type) -> np.ndarray:
            # A user's function meets errors of y's size in residuals of about y's spread.
            magnified = 1 + y_size / spread if loss.is_("predictions") and spread > 0 else 1
            return magnified * loss.noise(size, y_size, precision)

        # In single precision, storing a prediction costs a few epsilons of y's size; solving, hundreds of y's spread.
        single = noise(max(target.size, 64 * spread), np.float32)
        is_single = np.isin(self.models, list(self.losses.single_precision))
        return np.where(is_single, single, noise(target.size, np.float64))


def loss_totals(
    run: Run,
    losses: LossMatrix,
    by_fold: bool,
    reduce: Callable[[Run, LossMatrix, Sequence[TermJob]], list[Ref]] = reduce_terms,
) -> LossTotals | dict[int, str]:
    """The totals of the models whose losses do not fail or, if there is none, every error.

    With ``by_fold``, the folds are summed apart even if they are too small to centre within.
    """
    failed, sizes = dict(losses.errors or {}), losses.fold_sizes
    if len(losses.models) == 0:
        return failed
    folds = len(sizes) if by_fold or sizes.mean() >= LEAST_TERMS_TO_CENTRE else 1
    exclude, panels = losses.errors is not None, by_panel(losses.models)
    jobs = [
        TermJob(_LossSums(folds, models=own, exclude=exclude, result_bytes=8 * (folds + 4) * len(own)))
        for _, own in panels
    ]
    parts: list[_Totals] = run.fetch(reduce(run, losses, jobs))
    first = parts[0].summary
    if first.count == 0:
        raise InputError("sample_weight is zero for every held-out row.")
    with np.errstate(over="ignore", invalid="ignore"):
        mean, squares, error = (
            np.concatenate([getattr(part.summary, name) for part in parts])
            for name in ("mean", "squares", "standard_error")
        )
    usable = squares < 1e300
    failed |= _why_unusable(run, losses, losses.models[~usable])
    if failed and not exclude:
        raise FitError(next(iter(failed.values())))
    if not usable.any():
        return failed
    sums = parts[0].folds._replace(losses=np.hstack([part.folds.losses for part in parts])[:, usable])
    effective, heaviest = (
        (first.effective_count, first.heaviest) if isinstance(first, WeightedSummary) else (first.count, 1.0)
    )
    deviation = np.sqrt(squares[usable] / first.count)
    return LossTotals(
        losses, losses.models[usable], mean[usable], deviation, error[usable], sums, effective, heaviest, failed
    )


@dataclass
class _Totals:
    summary: Any  # a `Summary` of unweighted rows, else a `WeightedSummary`
    folds: FoldSums

    def __add__(self, other: "_Totals") -> "_Totals":
        with np.errstate(over="ignore", invalid="ignore"):
            return _Totals(self.summary + other.summary, FoldSums(*map(np.add, self.folds, other.folds)))


@dataclass
class _LossSums(TermSum):
    folds: int  # 1 if they are not told apart

    def of(self, terms: Terms) -> _Totals:
        folds, values = terms.folds if self.folds > 1 else np.zeros_like(terms.folds), terms.losses
        counts = np.bincount(folds, minlength=self.folds)
        with np.errstate(over="ignore", invalid="ignore"):  # the caller names the model
            sums = _sums_by_fold(values, folds, self.folds)
            if terms.weights is None:
                return _Totals(Summary.of(values), FoldSums(sums, counts, counts))
            weights = np.bincount(folds, terms.weights, self.folds)
            return _Totals(WeightedSummary.of(values, terms.weights), FoldSums(sums, weights, counts))


def _sums_by_fold(values: np.ndarray, folds: np.ndarray, count: int) -> np.ndarray:
    """Folds x models, from models x terms."""
    if (folds[1:] < folds[:-1]).any():
        return np.column_stack([np.bincount(folds, own, count) for own in values])
    sums, edges = np.zeros((count, len(values))), fold_edges(folds)
    sums[folds[edges[:-1]]] = np.add.reduceat(values, edges[:-1], axis=1).T
    return sums


def _why_unusable(run: Run, losses: LossMatrix, models: np.ndarray) -> dict[int, str]:
    """A message for each of these models, whose sums are not finite. Finding a failure's takes a pass."""
    found: dict[int, str] = {}
    if len(models) and losses.errors is not None:
        jobs = [
            Reduction(_errors, [losses.predictions.reader(own), losses.loss], _first_errors)
            for _, own in by_panel(models)
        ]
        found = _first_errors(*run.fetch(reduce_all(run, losses.table, jobs)))
    too_large = "The losses of {} are too large to compare: their squares overflow."
    return {model: found.get(model) or too_large.format(losses.describe(model)) for model in models.tolist()}


def _errors(block: Block, reader: PredictionReader, loss: RowLoss) -> dict[int, str]:
    errors: dict[int, str] = {}
    for batch in reader.held_out(block, errors=errors):
        loss.of(batch, reader, errors)
    return errors


def _first_errors(*parts: dict[int, str]) -> dict[int, str]:
    return dict(ChainMap(*parts))
