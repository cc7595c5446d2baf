"""The base design: the columns of a block that every feature of a fold is an affine function of.

They are numbers with their gaps as 0, masks of those gaps, and an indicator for each level. The indicators are held
as a code for each row, and levels that no fold tells apart share one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from daskconform.data.block import Features
from daskconform.fitting.preprocessing.columns import ColumnReader, Indicator, Number, Output, Source
from daskconform.fitting.preprocessing.levels import Levels
from daskconform.fitting.preprocessing.statistics import FoldStatistics
from daskconform.stats.compiled import kernel


@dataclass
class DesignRows:
    """Some rows of a `Design`, whose columns are ``numbers`` (rows x d) and then ``levels`` indicators.

    ``codes`` (rows x encoded columns) has the indicators that are 1. In an ``irregular`` row, the steps do not give
    what the design implies: it has a new level, an infinite value, or a gap in a column that had none.
    """

    numbers: np.ndarray
    codes: np.ndarray
    levels: int
    irregular: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def indicators(self) -> sparse.csr_array:
        """Rows x levels."""
        starts = np.arange(len(self) + 1, dtype=np.int32 if self.codes.size < 2**31 else np.int64) * self.codes.shape[1]
        return sparse.csr_array((np.ones(self.codes.size), self.codes.ravel(), starts), (len(self), self.levels))

    def take(self, rows: np.ndarray) -> "DesignRows":
        """The rows at these positions."""
        numbers, codes = self.numbers.take(rows, axis=0), self.codes.take(rows, axis=0)
        return DesignRows(numbers, codes, self.levels, self.irregular[rows])

    def scores(self, weights: np.ndarray) -> np.ndarray:
        """The transpose of the design times ``weights`` (design's width x k): k x rows."""
        d = self.numbers.shape[1]
        scores = weights[:d].T @ self.numbers.T
        if self.levels:
            add_levels(self.codes, np.ascontiguousarray(weights[d:], dtype=np.float64), scores)
        return scores

    def dense(self) -> np.ndarray:
        """Rows x design's width. It is for a small sample."""
        return np.hstack([self.numbers, self.indicators.toarray()])


@kernel()
def add_levels(codes: np.ndarray, by_level: np.ndarray, scores: np.ndarray) -> None:
    """``scores += (indicators @ by_level).T``."""
    total = np.zeros(len(scores))
    for row in range(len(codes)):
        for column in range(codes.shape[1]):
            level = np.uint64(codes[row, column])
            for k in range(len(total)):
                total[k] += by_level[level, k]
        for k in range(len(total)):
            scores[k, row] += total[k]
            total[k] = 0.0


@kernel()
def _centre(values: np.ndarray, origins: np.ndarray, masked: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Write ``values.T - origins`` to ``out``, and then masks of the gaps, which become 0, of the columns ``masked``.

    It returns a mask of the rows that are left with a value that is not finite.
    """
    irregular, d = np.empty(len(out), dtype=np.bool_), np.uint64(len(origins))
    for row in range(len(out)):
        for j in range(d):
            out[row, j] = values[j, row] - origins[j]
        for position in range(len(masked)):
            own = np.uint64(masked[position])
            value = out[row, own]
            out[row, own], out[row, d + np.uint64(position)] = value if value == value else 0.0, value != value
        found = False
        for j in range(d):
            found |= not abs(out[row, j]) < np.inf
        irregular[row] = found
    return irregular


@dataclass(eq=False)
class Design:
    """How to read the base design from rows of the table."""

    origins: dict[Source, float]  # each number's source, and what is subtracted from it
    masked: list[Source]
    levels: dict[int, Levels]  # of the table's columns that are encoded
    indicator_of: dict[int, np.ndarray]  # for those that features are affine in: each level's indicator
    refused: dict[int, np.ndarray]  # for each level, and last for a new one: whether a row with it is irregular
    is_of_all_folds: bool

    @classmethod
    def of_folds(cls, by_fold: Sequence[Sequence[Number]], statistics: FoldStatistics) -> list["Design"]:
        """The design behind each fold's features. It is one and the same unless the folds compute different columns."""
        computed = {frozenset(own.source for own in features if isinstance(own.source, Output)) for features in by_fold}
        if len(computed) == 1:
            return [cls._of(dict(enumerate(by_fold)), statistics)] * len(by_fold)
        return [cls._of({fold: features}, statistics) for fold, features in enumerate(by_fold)]

    @classmethod
    def _of(cls, by_fold: dict[int, Sequence[Number]], statistics: FoldStatistics) -> "Design":
        origins: dict[Source, float] = {}
        masked: dict[Source, None] = {}
        indicators: dict[int, dict[Indicator, None]] = defaultdict(dict)
        for fold, features in by_fold.items():
            for feature in features:
                if isinstance(source := feature.source, Indicator):
                    indicators[source.column][source] = None
                    continue
                summary = statistics.known(fold, source)
                origins.setdefault(source, 0.0 if summary is None else float(summary.mean))
                has_gaps = summary is not None and summary.present < statistics.sizes[fold]
                if (has_gaps and feature.fill is None) or not np.isfinite(origins[source]):
                    raise statistics.not_finite(source)
                if has_gaps:
                    masked[source] = None
        indicator_of, count = {}, 0
        for column, own in indicators.items():
            indicator_of[column] = count + _alike(list(own), len(statistics.levels[column]))
            count = int(indicator_of[column].max()) + 1
        encoded = {source.column for features in by_fold.values() for source in _indicators_behind(features)}
        levels = {column: statistics.levels[column] for column in sorted(encoded)}
        refused = {column: np.arange(len(own) + 1) == len(own) for column, own in levels.items()}
        for column, codes in statistics.refused:
            if column in refused:
                refused[column][codes] = True
        return cls(origins, list(masked), levels, indicator_of, refused, len(by_fold) == len(statistics.sizes))

    @property
    def n_numbers(self) -> int:
        return len(self.origins) + len(self.masked)

    @cached_property
    def n_levels(self) -> int:
        return max((int(own.max()) + 1 for own in self.indicator_of.values()), default=0)

    @property
    def width(self) -> int:
        return self.n_numbers + self.n_levels

    @cached_property
    def _masked_at(self) -> np.ndarray:
        number_at = {source: position for position, source in enumerate(self.origins)}
        return np.array([number_at[source] for source in self.masked], dtype=np.intp)

    def rows(self, X: Features) -> DesignRows:
        reader, count = ColumnReader(X, self.levels), X.shape[0]
        values, numbers = reader.sources(list(self.origins)), np.empty((count, self.n_numbers))
        irregular = _centre(values, np.fromiter(self.origins.values(), np.float64), self._masked_at, numbers)
        for column, refused in self.refused.items():
            irregular |= refused.take(reader.codes(column))
        codes = np.empty((count, len(self.indicator_of)), dtype=np.int32)
        for position, (column, indicator_of) in enumerate(self.indicator_of.items()):
            codes[:, position] = indicator_of.take(reader.codes(column))
        return DesignRows(numbers, codes, self.n_levels, irregular)

    def affine_map(self, features: Sequence[Number]) -> tuple[sparse.csr_array, np.ndarray]:
        """The matrix (width x features) and offsets that turn the design into these features."""
        number_at = {source: position for position, source in enumerate(self.origins)}
        mask_at = {source: position for position, source in enumerate(self.masked, len(self.origins))}
        entries: list[tuple[int, int, float]] = []
        offsets = np.empty(len(features))
        for position, feature in enumerate(features):
            source = feature.source
            offsets[position] = feature.shift + feature.scale * self.origins.get(source, 0.0)
            if isinstance(source, Indicator):
                own = set(self.indicator_of[source.column][source.codes].tolist())
                entries += [(self.n_numbers + level, position, feature.scale) for level in own]
                continue
            entries.append((number_at[source], position, feature.scale))
            if source in mask_at:
                fill = np.nan if feature.fill is None else feature.fill
                entries.append((mask_at[source], position, fill - offsets[position]))
        rows, columns, values = np.reshape(entries, (-1, 3)).T
        return sparse.csr_array((values, (rows.astype(int), columns.astype(int))), (self.width, len(features))), offsets


def _alike(indicators: Sequence[Indicator], levels: int) -> np.ndarray:
    """A number for each level, from 0, which is the same for levels that none of the indicators tells apart."""
    numbers, unused = np.zeros(levels, dtype=np.int64), 1
    for indicator in indicators:
        codes = indicator.codes
        numbers[codes] = unused + (np.unique(numbers[codes], return_inverse=True)[1] if len(codes) > 1 else 0)
        unused += len(codes)
    return np.unique(numbers, return_inverse=True)[1].astype(np.int32)


def _indicators_behind(numbers: Sequence[Number]) -> Iterator[Indicator]:
    yield from (own.source for own in numbers if isinstance(own.source, Indicator))
    for computed in {own.source.computed for own in numbers if isinstance(own.source, Output)}:
        yield from _indicators_behind(computed.inputs)
