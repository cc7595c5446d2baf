"""Reading predictions inside a task, a batch of rows at a time, whichever engine made them."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from daskconform.data.block import Block, take_rows
from daskconform.data.splits import NOT_SCORED
from daskconform.errors import DaskconformError
from daskconform.fitting.spec import FitInfo, FitSpec

Index: TypeAlias = np.ndarray | slice
"""Positions along one axis. A slice has both its ends."""

_CACHED_VALUES = 2**17
_COSTLY_VALUES = 2**22


def positions_of(block: Block, rows: Index) -> np.ndarray:
    """The numbers in the table of these rows of a block."""
    return block.start + (np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows)


@dataclass
class PredictionBatch:
    """Held-out rows of a block, sorted by fold, with their out-of-fold ``values``: candidates x rows [x outputs]."""

    block: Block
    rows: np.ndarray
    folds: np.ndarray
    values: np.ndarray
    shared: dict[object, Any] = field(default_factory=dict)  # what one fold's predictor has read for the others

    @cached_property
    def span(self) -> slice:
        """The run of the block's rows from its first to its last."""
        return slice(int(self.rows.min()), int(self.rows.max()) + 1)

    @cached_property
    def segments(self) -> dict[int, slice]:
        """Where each fold's rows are."""
        edges = [0, *(np.flatnonzero(np.diff(self.folds)) + 1).tolist(), len(self.folds)]
        return {int(self.folds[first]): slice(first, last) for first, last in pairwise(edges)}

    @cached_property
    def y(self) -> np.ndarray:
        return self.block.y[self.rows]

    @property
    def positions(self) -> np.ndarray:
        return self.block.start + self.rows


class Predictor(ABC):
    """Some candidates' fits, as models that predict on demand or as predictions already made."""

    candidates: np.ndarray
    fold: int | None  # None if it has every fold
    table: str | None  # the target whose rows it has predicted; None if it can predict any rows
    costly = False  # whether each call has a large fixed cost
    checked = True  # whether its values are known to be finite

    @abstractmethod
    def only(self, wanted: np.ndarray) -> "Predictor":
        """With just the candidates that the mask marks."""

    @abstractmethod
    def fill(self, spec: FitSpec, block: Block, rows: Index, folds: range, where: Index, out: np.ndarray) -> None:
        """Write its predictions to ``out[:, where]``; ``out`` is folds x candidates x rows [x outputs]."""

    def fill_held_out(self, spec: FitSpec, batch: PredictionBatch, where: Index) -> None:
        """Write its predictions to ``batch.values[where]``, each row's from that row's fold."""
        for fold in batch.segments if self.fold is None else [self.fold]:
            if (own := batch.segments.get(fold)) is not None:
                self.fill(spec, batch.block, batch.rows[own], range(fold, fold + 1), where, batch.values[None, :, own])

    def estimator(self, spec: FitSpec, candidate: int, fold: int) -> Any:
        """One of its fits as an ordinary fitted estimator."""
        raise TypeError("Only the predictions were kept. Plan the fits with keep_models=True.")


@dataclass
class StoredPredictions(Predictor):
    """One fold's ``values`` (candidates x rows [x outputs]) for the rows at the sorted ``positions`` of a table."""

    table: str
    fold: int
    candidates: np.ndarray
    positions: np.ndarray
    values: np.ndarray

    def __sizeof__(self) -> int:
        return self.values.nbytes + self.positions.nbytes

    def only(self, wanted: np.ndarray) -> "StoredPredictions":
        return replace(self, candidates=self.candidates[wanted], values=self.values[wanted])

    def fill(self, spec: FitSpec, block: Block, rows: Index, folds: range, where: Index, out: np.ndarray) -> None:
        # The rows asked for are a run of the fold's target rows, and so are those held here.
        wanted = positions_of(block, rows)
        first, last = np.searchsorted(self.positions, [wanted[0], wanted[-1] + 1])
        if first < last:
            at = np.searchsorted(wanted, self.positions[first])
            out[self.fold - folds.start, where, at : at + last - first] = self.values[:, first:last]


@dataclass
class FitOutput:
    """What a fitting task returns."""

    predictors: Sequence[Predictor]
    infos: Sequence[FitInfo] = field(default_factory=list)

    def __sizeof__(self) -> int:
        return 100 * len(self.infos) + sum(predictor.__sizeof__() for predictor in self.predictors)

    @staticmethod
    def join(*outputs: "FitOutput") -> "FitOutput":
        return FitOutput([p for own in outputs for p in own.predictors], [i for own in outputs for i in own.infos])


def stacked(*outputs: FitOutput) -> FitOutput:
    """Their predictors, with small predictions of the same rows made one, since each costs a reader its own calls."""
    others, alike = [], defaultdict(list)
    for own in FitOutput.join(*outputs).predictors:
        if type(own) is StoredPredictions and 0 < own.values.size <= _CACHED_VALUES:
            alike[own.table, own.fold, own.positions[0], own.positions[-1], own.values.dtype].append(own)
        else:
            others.append(own)
    for same in alike.values():
        candidates = np.concatenate([own.candidates for own in same])
        order, values = np.argsort(candidates), np.concatenate([own.values for own in same])
        others.append(replace(same[0], candidates=candidates[order], values=values[order]))
    return FitOutput(others)


def narrowed(target: str, candidates: np.ndarray, *outputs: FitOutput) -> FitOutput:
    """Only the predictors that serve this target, cut down to these sorted candidates."""
    serving = [predictor for output in outputs for predictor in output.predictors if predictor.table in (None, target)]
    return FitOutput(_cut_to(candidates, serving))


def _cut_to(candidates: np.ndarray, predictors: Sequence[Predictor]) -> list[Predictor]:
    kept = []
    for predictor in predictors:
        nearest = np.searchsorted(candidates, predictor.candidates).clip(max=len(candidates) - 1)
        if (wanted := candidates[nearest] == predictor.candidates).any():
            kept.append(predictor if wanted.all() else predictor.only(wanted))
    return kept


class PredictionReader:
    """The predictions of some ``candidates``, which are sorted and number the candidate axis of all that it gives."""

    def __init__(self, spec: FitSpec, candidates: np.ndarray, predictors: Sequence[Predictor]) -> None:
        self.spec, self.candidates, self.outputs = spec, candidates, spec.outputs
        self.costly = len(predictors) > 8 or any(predictor.costly for predictor in predictors)
        self._checked = all(predictor.checked for predictor in predictors)
        self._columns_read = spec.schema.width if any(predictor.table is None for predictor in predictors) else 0
        self._by_fold: dict[int | None, list[tuple[Predictor, Index]]] = defaultdict(list)
        for predictor in predictors:
            where = np.searchsorted(candidates, predictor.candidates)
            is_run = (np.diff(where) == 1).all()
            self._by_fold[predictor.fold].append((predictor, slice(where[0], where[-1] + 1) if is_run else where))

    @classmethod
    def of(cls, spec: FitSpec, target: str, candidates: np.ndarray, *outputs: FitOutput) -> "PredictionReader":
        return cls(spec, candidates, narrowed(target, candidates, *outputs).predictors)

    def only(self, candidates: np.ndarray) -> "PredictionReader":
        """A reader of some of its candidates."""
        predictors = [predictor for own in self._by_fold.values() for predictor, _ in own]
        return PredictionReader(self.spec, candidates, _cut_to(candidates, predictors))

    def held_out(
        self, block: Block, least_rows: int = 256, errors: dict[int, str] | None = None
    ) -> Iterator[PredictionBatch]:
        """Each held-out row's prediction by the fits of its fold.

        With ``errors``, a candidate that cannot predict some row is entered there, and its values are 0.
        """
        split, count = self.spec.split, len(self.candidates)
        folds = split.fold_of(block)
        held = np.flatnonzero(folds != NOT_SCORED)
        narrow = np.min_scalar_type(split.n_folds)  # which NumPy sorts by counting
        step = self._rows_at_once(count, min(least_rows, max(1, _COSTLY_VALUES // count)))
        for first in range(0, len(held), step):
            rows = held[first : first + step]
            if split.n_folds > 1:
                rows = rows[np.argsort(folds[rows].astype(narrow), kind="stable")]
            batch = PredictionBatch(block, rows, folds[rows], np.empty((count, len(rows), *self.spec.output_shape)))
            try:
                self._fill_held_out(batch)
            except DaskconformError:
                if errors is None:
                    raise
                self._fill_one_by_one(batch, errors)
            yield batch

    def every(self, block: Block) -> Iterator[tuple[slice, np.ndarray]]:
        """Every fit's prediction of every row: runs of rows, each with an array of folds x candidates x rows."""
        folds = range(self.spec.split.n_fits)
        step = self._rows_at_once(len(folds) * len(self.candidates), 16)
        for first in range(0, len(block), step):
            rows = slice(first, min(first + step, len(block)))
            yield rows, self.predict(block, rows, folds)

    def predict(self, block: Block, rows: Index, folds: range) -> np.ndarray:
        """These folds' predictions of these rows of the block: folds x candidates x rows [x outputs]."""
        count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        values = np.empty((len(folds), len(self.candidates), count, *self.spec.output_shape))
        for predictor, where in self._predictors(folds) if count else ():
            predictor.fill(self.spec, block, rows, folds, where, values)
        if (found := self._non_finite(values)) is not None:
            raise self._failure(block, found[1], folds[found[0]], np.r_[rows][found[2]])
        return values

    def estimator(self, fold: int) -> Any:
        """The first candidate's fit on this fold, as an ordinary fitted estimator."""
        return next(self._predictors([fold]))[0].estimator(self.spec, int(self.candidates[0]), fold)

    def _predictors(self, folds: Iterable[int | None]) -> Iterator[tuple[Predictor, Index]]:
        return (own for fold in (None, *folds) for own in self._by_fold.get(fold, ()))

    def _rows_at_once(self, values_per_row: int, least: int) -> int:
        values_per_row *= math.prod(self.spec.output_shape)
        if self.costly:
            return max(least, _COSTLY_VALUES // (values_per_row + 4 * self.spec.schema.width))  # with copies of X
        # Rows of X are read once, so they need the cache less than predictions do.
        return max(least, _CACHED_VALUES // max(values_per_row, self._columns_read // 4))

    def _fill_held_out(self, batch: PredictionBatch) -> None:
        for predictor, where in self._predictors(batch.segments):
            predictor.fill_held_out(self.spec, batch, where)
        if (found := self._non_finite(batch.values)) is not None:
            raise self._failure(batch.block, found[0], batch.folds[found[1]], batch.rows[found[1]])

    def _fill_one_by_one(self, batch: PredictionBatch, errors: dict[int, str]) -> None:
        batch.values[:] = 0
        for slot, candidate in enumerate(self.candidates.tolist()):
            if candidate not in errors:
                alone = self.only(np.array([candidate]))
                try:
                    alone._fill_held_out(replace(batch, values=batch.values[slot : slot + 1]))
                except DaskconformError as error:
                    errors[candidate], batch.values[slot] = str(error), 0

    def _non_finite(self, values: np.ndarray) -> np.ndarray | None:
        return None if self._checked or np.isfinite(values).all() else np.argwhere(~np.isfinite(values))[0]

    def _failure(self, block: Block, slot: int, fold: int, row: int) -> Exception:
        cause = f"it is non-finite at row {block.start + row:,}"
        X = take_rows(block.X, slice(row, row + 1))
        return self.spec.failure("The prediction", int(self.candidates[slot]), int(fold), cause, X)
