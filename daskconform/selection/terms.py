"""The out-of-fold losses, and sums over their independent terms.

A term is a held-out row or, where rows depend on each other, a group of them. It has a weight, which is that of its
rows. Every sum that cross-validation with confidence needs is a `TermSum`, so it is written once for all these cases.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from daskconform.analysis.group_sums import GroupReduction, keep_group_reduction
from daskconform.analysis.losses import RowLoss
from daskconform.analysis.weights import largest_weight, relative_weights
from daskconform.data.bins import Bins
from daskconform.data.block import Block
from daskconform.data.table import Table
from daskconform.fitting.predictions import PredictionBatch, PredictionReader
from daskconform.fitting.results import FitResults, Predictions
from daskconform.fitting.spec import PANEL
from daskconform.runtime.executor import Ref
from daskconform.runtime.reduction import Reduction, Saving, add_up, reduce_all
from daskconform.runtime.resources import Resources
from daskconform.runtime.run import Run

_GROUPS_FOR_A_TASK = 2**15


@dataclass
class LossMatrix:
    """The out-of-fold losses of ``models`` on every held-out row. It is computed by blocks, and never held whole."""

    table: Table
    predictions: Predictions
    models: np.ndarray  # those to compare, in order
    loss: RowLoss
    fold_sizes: np.ndarray
    describe: Callable[[int], str]  # what a message calls a model
    single_precision: Collection[int]  # the models that compute in it
    weighted: bool  # by the row column "sample_weight"
    groups: Bins | None
    errors: dict[int, str] | None = None  # of the models left out so far; None if a failure should raise
    group_sums: Ref | None = field(default=None, init=False)  # kept by the first pass, where they are small enough

    @classmethod
    def of_fits(cls, fitted: FitResults, models: np.ndarray, loss: RowLoss, groups: Bins | None) -> "LossMatrix":
        """The losses of those of ``models`` whose fits did not fail."""
        spec, table, sizes = fitted.spec, fitted.table, fitted.spec.split.test_sizes
        errors = dict(fitted.errors) if spec.exclude else None
        predictions = loss.prepare(fitted.run, table, fitted.held_out, sizes, without(models, fitted.errors), errors)
        usable, describe = without(models, errors or ()), spec.candidates.describe
        return cls(
            table, predictions, usable, loss, sizes, describe, fitted.single_precision, spec.weighted, groups, errors
        )


def without(models: np.ndarray, others: Collection[int]) -> np.ndarray:
    return models[~np.isin(models, list(others))]


def fold_edges(folds: np.ndarray) -> np.ndarray:
    """Where each run of one fold starts, and where the last ends."""
    return np.append(np.flatnonzero(np.diff(folds, prepend=-1)), len(folds))


class Terms(NamedTuple):
    """Some terms, none of which has zero weight."""

    numbers: np.ndarray  # each row's position, or each group's label from `Bins.labels`
    losses: np.ndarray  # models x terms: the sums over their rows, each row's loss times its weight
    weights: np.ndarray | None  # None where terms are unweighted rows
    folds: np.ndarray

    @classmethod
    def weighted(cls, numbers: np.ndarray, losses: np.ndarray, weights: np.ndarray, folds: np.ndarray) -> "Terms":
        kept = slice(None) if weights.all() else weights > 0
        return cls(numbers[kept], losses[:, kept], weights[kept], folds[kept])


@dataclass(kw_only=True)
class TermSum(ABC):
    """A sum over all terms, of a function of the losses of ``models``."""

    models: np.ndarray  # sorted
    least_rows: int = 256  # in a batch
    exclude: bool = False  # a model that fails has NaN for its losses, and raises no error
    result_bytes: int = 0

    @abstractmethod
    def of(self, terms: Terms) -> Any:
        """The sum over these terms, as something with ``+``. Terms that are rows come in order of fold."""


@dataclass
class TermJob:
    """A sum, and a function to apply to it on a worker with its further arguments."""

    total: TermSum
    finish: Sequence[Any] = ()
    saving: Saving = field(default_factory=lambda: Saving(None))


def reduce_terms(run: Run, losses: LossMatrix, jobs: Sequence[TermJob]) -> list[Ref]:
    """The jobs' results, kept on the workers. The first call must be for all of the models."""
    if losses.groups is not None:
        return [_reduce_groups(run, losses, losses.groups, job) for job in jobs]
    reductions = []
    for job in jobs:
        sizes = len(job.total.models), job.total.result_bytes
        reductions.append(Reduction(_over_rows, _arguments(losses, job), add_up, job.finish, *sizes, job.saving))
    return reduce_all(run, losses.table, reductions)


def keeps_group_sums(groups: Bins | None, models: int, resources: Resources) -> bool:
    """Whether one worker can hold every group's losses, so that only the first pass reads the table."""
    return groups is not None and models <= PANEL and 8 * (models + 3) * len(groups) <= resources.memory / 8


def _arguments(losses: LossMatrix, job: TermJob) -> list[object]:
    largest = largest_weight(losses.table) if losses.weighted else None
    return [losses.predictions.reader(job.total.models), losses.loss, largest, job.total]


def _batches(
    block: Block, reader: PredictionReader, loss: RowLoss, total: TermSum
) -> Iterator[tuple[PredictionBatch, np.ndarray]]:
    errors: dict[int, str] | None = {} if total.exclude else None
    for batch in reader.held_out(block, total.least_rows, errors):
        losses = loss.of(batch, reader, errors)
        if errors:
            losses[np.searchsorted(total.models, list(errors))] = np.nan
        yield batch, losses


def _over_rows(block: Block, reader: PredictionReader, loss: RowLoss, largest: float | None, total: TermSum) -> Any:
    """``largest`` is the table's largest weight, if the rows have any."""
    none = np.empty(0, dtype=np.int64)
    found = total.of(Terms(none, np.empty((len(total.models), 0)), np.empty(0) if largest else None, none))
    for batch, losses in _batches(block, reader, loss, total):
        if largest:
            weights = relative_weights(batch, largest)
            found += total.of(Terms.weighted(batch.positions, losses * weights, weights, batch.folds))
        else:
            found += total.of(Terms(batch.positions, losses, None, batch.folds))
    return found


def _reduce_groups(run: Run, losses: LossMatrix, groups: Bins, job: TermJob) -> Ref:
    reading = _to_add_by_group, _arguments(losses, job), len(job.total.models) + 2
    if losses.group_sums is None and keeps_group_sums(groups, len(losses.models), run.resources):
        losses.group_sums = keep_group_reduction(run, losses.table, groups, GroupReduction(*reading, _listed))
    stage = run.stage()
    if losses.group_sums is None:
        total = keep_group_reduction(run, losses.table, groups, GroupReduction(*reading, _over_groups, [job.total]))
    else:
        places = np.searchsorted(losses.models, job.total.models)
        tasks = 1 if run.client else min(run.resources.threads, 1 + len(groups) // _GROUPS_FOR_A_TASK)
        shares = [slice(first, None, tasks) for first in range(tasks)]
        parts = [stage.add(_over_kept, losses.group_sums, share, places, job.total) for share in shares]
        total = stage.reduce(add_up, parts)
    return stage.keep([stage.add(*(job.finish[:1] or [add_up]), total, *job.finish[1:], weight=0)])[0]


def _to_add_by_group(
    block: Block, reader: PredictionReader, loss: RowLoss, largest: float | None, total: TermSum
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The losses, then ones and the folds' numbers, all times the rows' weights."""
    for batch, losses in _batches(block, reader, loss, total):
        columns = np.vstack([losses, np.ones(len(batch.rows)), batch.folds])
        yield batch.rows, np.multiply(columns, relative_weights(batch, largest), out=columns) if largest else columns


def _as_terms(numbers: np.ndarray, sums: np.ndarray) -> Terms:
    terms = Terms.weighted(numbers, sums[:-2], sums[-2], sums[-1])
    return terms._replace(folds=np.rint(terms.folds / terms.weights).astype(np.int64))


def _listed(numbers: np.ndarray, sums: np.ndarray) -> list[Terms]:
    return [_as_terms(numbers, sums)]


def _over_groups(numbers: np.ndarray, sums: np.ndarray, total: TermSum) -> Any:
    return total.of(_as_terms(numbers, sums))


def _over_kept(kept: list[Terms], share: slice, places: np.ndarray, total: TermSum) -> Any:
    """The sum over a share of the kept terms, of whose losses those at ``places`` are wanted."""
    found = _over_groups(places[:0], np.empty((len(places) + 2, 0)), total)
    for terms in kept[share]:
        found += total.of(terms if len(places) == len(terms.losses) else terms._replace(losses=terms.losses[places]))
    return found
