"""What steps learn of columns from each fold's training rows: moments, extremes, counts of levels and quantiles."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from daskconform.data.block import Block, Features, column_values, stack_rows, take_rows
from daskconform.fitting.preprocessing.columns import (
    ColumnReader,
    Indicator,
    Number,
    Output,
    Source,
    columns_behind,
    row_runs,
)
from daskconform.fitting.preprocessing.front import Uncovered
from daskconform.fitting.preprocessing.levels import MOST_LEVELS, LevelCounts, Levels
from daskconform.fitting.preprocessing.training_sets import row_sets, sets_of_fits
from daskconform.fitting.results import FitResults
from daskconform.fitting.spec import FitSpec
from daskconform.runtime.order_statistics import Series, select
from daskconform.runtime.reduction import Reduction, reduce_table
from daskconform.stats.compiled import kernel

SAMPLE_ROWS = 8


class PresentValues(NamedTuple):
    """Of the values that are present in some columns; each field has one entry for each column."""

    present: np.ndarray
    mean: np.ndarray  # 0 where none is present, as is the variance
    variance: np.ndarray
    low: np.ndarray
    high: np.ndarray


def _pooled(parts: np.ndarray) -> np.ndarray:
    """The summary of several sets of rows together. Each part is the fields of a `PresentValues`, stacked."""
    present, mean, variance, low, high = parts.swapaxes(0, 1)
    total = present.sum(axis=0)
    shares = present / np.maximum(total, 1)
    origin = np.take_along_axis(mean, present.argmax(axis=0)[None], axis=0)[0]  # so that a constant stays exact
    with np.errstate(all="ignore"):
        centre = origin + (shares * (mean - origin)).sum(axis=0)
        spread = (shares * (variance + (mean - centre) ** 2)).sum(axis=0)
    return np.array([total, centre, spread, low.min(axis=0), high.max(axis=0)])


@kernel()
def _summarise(values: np.ndarray, rows: np.ndarray) -> tuple[float, float, float, float, float]:
    origin = 0.0
    for row in rows:
        if values[row] == values[row]:
            origin = values[row]
            break
    present, total, low, high = 0, 0.0, np.inf, -np.inf
    for row in rows:
        value = values[np.uint64(row)]
        present += value == value
        total += value - origin if value == value else 0.0
        low, high = value if value < low else low, value if value > high else high
    mean, squares = origin + total / max(present, 1), 0.0
    for row in rows:
        value = values[np.uint64(row)]
        squares += (value - mean) ** 2 if value == value else 0.0
    return float(present), mean, squares / max(present, 1), low, high


def _summaries(reader: ColumnReader, sources: Sequence[Source], sets: Sequence[np.ndarray]) -> np.ndarray:
    """Sets x the fields of a `PresentValues` x sources."""
    found = np.empty((len(sets), 5, len(sources)))
    for position, source in enumerate(sources):
        values = reader.source(source)
        found[:, :, position] = [_summarise(values, rows) for rows in sets]
    return found


@dataclass
class _ColumnStatistics:
    """What one pass finds of the table's own columns, by the sets of `row_sets`."""

    summaries: np.ndarray  # sets x fields x columns
    counts: list[LevelCounts | None]
    samples: list[Features]  # each fit's first training rows

    @classmethod
    def of(cls, block: Block, spec: FitSpec, numbers: Sequence[int], counted: Sequence[int]) -> "_ColumnStatistics":
        sets = row_sets(spec.split, block)
        counts = [LevelCounts.of(column_values(block.X, column), sets) for column in counted]
        firsts = [
            np.sort(np.concatenate([sets[own][:SAMPLE_ROWS] for own in np.flatnonzero(mask)]))[:SAMPLE_ROWS]
            for mask in sets_of_fits(spec.split)
        ]
        samples = [take_rows(block.X, rows) for rows in firsts]
        return cls(_summaries(ColumnReader(block.X, {}), numbers, sets), counts, samples)

    @staticmethod
    def merge(*parts: "_ColumnStatistics") -> "_ColumnStatistics":
        summaries = np.array([_pooled(np.array(same)) for same in zip(*(own.summaries for own in parts), strict=True)])
        counts = [LevelCounts.merge(*same) for same in zip(*(own.counts for own in parts), strict=True)]
        samples = [
            same[0] if len(same[0]) == SAMPLE_ROWS else take_rows(stack_rows(same), slice(SAMPLE_ROWS))
            for same in zip(*(own.samples for own in parts), strict=True)
        ]
        return _ColumnStatistics(summaries, counts, samples)


def _training_readers(
    block: Block, spec: FitSpec, fold: int, levels: Mapping[int, Levels], width: int
) -> Iterator[ColumnReader]:
    rows = spec.split.train_rows(block, fold)
    return (ColumnReader(take_rows(block.X, rows[run]), levels) for run in row_runs(len(rows), width))


def _summarise_outputs(
    block: Block, spec: FitSpec, levels: Mapping[int, Levels], by_fold: Sequence[Sequence[Output]]
) -> list[np.ndarray]:
    found = []
    for fold, outputs in enumerate(by_fold):
        readers = _training_readers(block, spec, fold, levels, len(outputs))
        found.append(_pooled(np.concatenate([_summaries(own, outputs, [np.arange(len(own.X))]) for own in readers])))
    return found


def _pool_by_fold(*parts: list[np.ndarray]) -> list[np.ndarray]:
    return [_pooled(np.array(same)) for same in zip(*parts, strict=True)]


def _present_values(
    block: Block, spec: FitSpec, levels: Mapping[int, Levels], by_fold: Sequence[Sequence[Number]]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A series for each number of each fold, as `Series` asks."""
    first, kind = 0, np.min_scalar_type(sum(map(len, by_fold)))
    for fold, numbers in enumerate(by_fold):
        for reader in _training_readers(block, spec, fold, levels, len(numbers)):
            values = reader.matrix(numbers).T
            present = ~np.isnan(values)
            yield values[present][None], np.repeat(np.arange(first, first + len(numbers), dtype=kind), present.sum(1))
        first += len(numbers)


def _ranks_around(shares: np.ndarray, count: int) -> np.ndarray:
    """The ranks, counted from 1, below each quantile and then above each."""
    below = np.floor(shares * (count - 1)).astype(int) + 1
    return np.concatenate([below, np.minimum(below + 1, count)])


class FoldStatistics:
    """Statistics of each fold's training rows. A pass is made when one is asked for that no earlier pass has found."""

    def __init__(self, fitted: FitResults) -> None:
        self._fitted, self.schema, self.sizes = fitted, fitted.spec.schema, fitted.spec.split.train_sizes
        self.samples: list[Features] = []  # a few training rows of each fold
        self.levels: dict[int, Levels] = {}
        self.refused: list[tuple[int, np.ndarray]] = []  # columns and codes that some fold's encoder does not take
        self._counts: dict[int, np.ndarray] = {}  # by column: folds x levels
        self._known: list[dict[Source, np.ndarray]] = [{} for _ in self.sizes]

    def summarise(self, numbers: Iterable[int], counted: Iterable[int]) -> None:
        """Summarise the table's columns ``numbers``, and count the levels of ``counted``, in one pass."""
        numbers, counted = sorted(set(numbers) - self._known[0].keys()), sorted(set(counted) - self._counts.keys())
        if not (numbers or counted or not self.samples):
            return
        fitted, sets = self._fitted, sets_of_fits(self._fitted.spec.split)
        job = Reduction(
            _ColumnStatistics.of,
            [fitted.shared_spec, numbers, counted],
            _ColumnStatistics.merge,
            width=self.schema.width,
        )
        found: _ColumnStatistics = reduce_table(fitted.run, fitted.table, job)
        self.samples = found.samples
        for known, mask in zip(self._known, sets, strict=True):
            known.update(zip(numbers, _pooled(found.summaries[mask]).T, strict=True))
        for column, own in zip(counted, found.counts, strict=True):
            if own is None:
                raise Uncovered(f"column {self.schema.names[column]!r} has over {MOST_LEVELS:,} distinct values")
            self.levels[column], self._counts[column] = own.levels, sets @ own.counts.T

    def counts(self, fold: int, column: int) -> np.ndarray:
        """How many of the fold's training rows have each level of a column."""
        self.summarise([], [column])
        return self._counts[column][fold]

    def known(self, fold: int, source: Source) -> PresentValues | None:
        """A source's summary, if a pass has found it."""
        return PresentValues(*self._known[fold][source]) if source in self._known[fold] else None

    def summaries(self, by_fold: Sequence[Sequence[Number]]) -> list[PresentValues]:
        """For each fold, the summary of its numbers."""
        sources = [[number.source for number in numbers] for numbers in by_fold]
        self.summarise([source for own in sources for source in own if isinstance(source, int)], [])
        outputs = [
            [source for source in own if isinstance(source, Output) and source not in known]
            for own, known in zip(sources, self._known, strict=True)
        ]
        if any(outputs):
            run, width = self._fitted.run, sum(map(len, outputs))
            arguments = [self._fitted.shared_spec, run.share(self.levels), run.share(outputs)]
            found = reduce_table(
                run, self._fitted.table, Reduction(_summarise_outputs, arguments, _pool_by_fold, width=width)
            )
            for known, own, summary in zip(self._known, outputs, found, strict=True):
                known.update(zip(own, summary.T, strict=True))
        return [self._summary(fold, numbers) for fold, numbers in enumerate(by_fold)]

    def _of_source(self, fold: int, source: Source) -> np.ndarray:
        if isinstance(source, Indicator) and source not in self._known[fold]:
            share = self._counts[source.column][fold, source.codes].sum() / self.sizes[fold]
            self._known[fold][source] = np.array([self.sizes[fold], share, share * (1 - share), share == 1, share > 0])
        return self._known[fold][source]

    def _summary(self, fold: int, numbers: Sequence[Number]) -> PresentValues:
        present, mean, variance, low, high = np.reshape(
            [self._of_source(fold, own.source) for own in numbers], (-1, 5)
        ).T
        if len(bad := np.flatnonzero(~np.isfinite(mean + variance))):
            raise self.not_finite(numbers[bad[0]].source)
        scale, shift, fill = np.array([(own.scale, own.shift, own.fill) for own in numbers], float).reshape(-1, 3).T
        gaps = np.where(np.isnan(fill), 0, self.sizes[fold] - present)
        with np.errstate(invalid="ignore"):
            ends = np.sort([low * scale + shift, high * scale + shift], axis=0)
        parts = np.array(
            [[present, mean * scale + shift, variance * scale**2, *ends], [gaps, fill, 0 * gaps, fill, fill]]
        )
        empty = np.array([0, 0, 0, np.inf, -np.inf])[:, None]
        return PresentValues(*_pooled(np.where(parts[:, :1] > 0, parts, empty)))

    def not_finite(self, source: Source) -> Uncovered:
        names = ", ".join(repr(self.schema.names[column]) for column in sorted(columns_behind(source)))
        return Uncovered(f"column {names} gives missing or infinite values that no step fills")

    def quantiles(self, by_fold: Sequence[Sequence[Number]], shares: Sequence[float]) -> list[np.ndarray]:
        """For each fold, shares x numbers: the exact quantiles that ``np.nanquantile`` gives."""
        summaries, wanted = self.summaries(by_fold), np.array(shares)
        ranks = partial(_ranks_around, wanted)
        read = [[number for number in numbers if not isinstance(number.source, Indicator)] for numbers in by_fold]
        selected: Iterator[np.ndarray] = iter([])
        if count := sum(map(len, read)):
            run, total = self._fitted.run, int(self.sizes @ [len(own) for own in read])
            arguments = [self._fitted.shared_spec, run.share(self.levels), run.share(read)]
            series = Series(self._fitted.table, _present_values, arguments, total, groups=count)
            selected = iter(select(run, series, ranks).values[0])
        found = []
        for fold, (numbers, summary) in enumerate(zip(by_fold, summaries, strict=True)):
            values = np.full((len(wanted), len(numbers)), np.nan)
            for position, (number, present) in enumerate(zip(numbers, summary.present.astype(int), strict=True)):
                if isinstance(number.source, Indicator):  # its values are a run of zeros and one of ones
                    ones = self._counts[number.source.column][fold, number.source.codes].sum()
                    around = ranks(present) > present - ones if number.scale >= 0 else ranks(present) <= ones
                    below, above = np.split(number.of(around.astype(float)), 2)
                else:
                    below, above = np.split(next(selected), 2)
                if present:
                    values[:, position] = below + (above - below) * (wanted * (present - 1) % 1)
            found.append(values)
        return found
