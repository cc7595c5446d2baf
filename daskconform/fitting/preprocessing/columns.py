"""Descriptions of the columns that pass between fitted steps, in terms of the table's own columns.

Imputing and scaling only change a `Number`'s constants, and one-hot encoding gives an `Indicator` for each level.
Any other step is kept whole, as a `Computed`, and run on each block.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from daskconform.data.block import Features, as_matrix, column_values, take_columns
from daskconform.fitting.preprocessing.levels import Levels

_TILE_VALUES = 2**21


@dataclass(frozen=True)
class Indicator:
    """1 where a column of the table has one of some levels, and else 0."""

    column: int
    packed_codes: bytes  # bytes remember their hash, and there may be very many

    @classmethod
    def of(cls, column: int, codes: np.ndarray) -> "Indicator":
        return cls(column, codes.astype(np.int32).tobytes())

    @property
    def codes(self) -> np.ndarray:
        return np.frombuffer(self.packed_codes, dtype=np.int32)


@dataclass(eq=False)
class Computed:
    """A fitted step that maps each row of its ``inputs`` to ``width`` numbers."""

    step: Any
    inputs: Sequence["Number"]
    width: int
    takes_gaps: bool

    def transform(self, inputs: np.ndarray) -> np.ndarray:
        """Rows x outputs. A row that the step would refuse is infinite, which no later imputer can hide."""
        refused = (np.isinf(inputs) if self.takes_gaps else ~np.isfinite(inputs)).any(axis=1)
        inputs[refused] = 0
        with np.errstate(all="ignore"):
            outputs: Features = self.step.transform(inputs) if len(inputs) else np.empty((0, self.width))
        outputs = np.asfortranarray(outputs.toarray() if sparse.issparse(outputs) else outputs, dtype=np.float64)
        outputs[refused] = np.inf
        return outputs


@dataclass(frozen=True)
class Output:
    """One output of a `Computed`, which is made from the table's columns at the positions ``reads``."""

    computed: Computed
    index: int
    reads: frozenset[int]


Source: TypeAlias = int | Indicator | Output
"""A number for each row, which may be missing. An int is the position of one of the table's columns."""


def columns_behind(source: Source) -> frozenset[int]:
    if isinstance(source, Output):
        return source.reads
    return frozenset([source.column if isinstance(source, Indicator) else source])


@dataclass(frozen=True)
class Number:
    """``scale * source + shift``, or ``fill`` where the source is missing. With no ``fill``, a gap stays a gap."""

    source: Source
    scale: float = 1.0
    shift: float = 0.0
    fill: float | None = None

    def scaled(self, scale: float, shift: float = 0.0) -> "Number":
        fill = None if self.fill is None else self.fill * scale + shift
        return replace(self, scale=self.scale * scale, shift=self.shift * scale + shift, fill=fill)

    def of(self, source: np.ndarray) -> np.ndarray:
        """Its values, given the source's."""
        with np.errstate(invalid="ignore"):
            values = source if (self.scale, self.shift) == (1, 0) else source * self.scale + self.shift
        return values if self.fill is None else np.where(np.isnan(source), self.fill, values)


@dataclass
class Text:
    """A column that does not hold numbers. Once imputed, it has ``values``: one for each level of the table's."""

    column: int
    values: np.ndarray | None = None


Column: TypeAlias = Number | Text


class ColumnReader:
    """The values of sources on the rows X of a table. It keeps what takes time to compute."""

    def __init__(self, X: Features, levels: Mapping[int, Levels]) -> None:
        self.X, self._levels = X, levels
        self._codes: dict[int, np.ndarray] = {}
        self._outputs: dict[Computed, np.ndarray] = {}

    def codes(self, column: int) -> np.ndarray:
        if column not in self._codes:
            self._codes[column] = self._levels[column].codes(column_values(self.X, column))
        return self._codes[column]

    def source(self, source: Source) -> np.ndarray:
        """Contiguous, in float64 and read-only: numba would compile once more for each other kind of array."""
        values = np.ascontiguousarray(self._read(source)).view()
        values.flags.writeable = False
        return values

    def sources(self, sources: Sequence[Source]) -> np.ndarray:
        """Sources x rows, and otherwise as `source`. A frame's own columns are read together, which is quicker."""
        columns = [source for source in sources if isinstance(source, int)]
        if len(columns) == len(sources):
            values = np.ascontiguousarray(as_matrix(take_columns(self.X, columns)).T, dtype=np.float64).view()
        else:
            values = np.array([self._read(source) for source in sources])
        values.flags.writeable = False
        return values

    def _read(self, source: Source) -> np.ndarray:
        if isinstance(source, Indicator):
            return np.isin(self.codes(source.column), source.codes).astype(np.float64)
        if isinstance(source, Output):
            if (computed := source.computed) not in self._outputs:
                self._outputs[computed] = computed.transform(self.matrix(computed.inputs))
            return self._outputs[computed][:, source.index]
        values = column_values(self.X, source)
        if isinstance(values.dtype, np.dtype):
            return np.asarray(values, dtype=np.float64)
        return values.to_numpy(dtype=np.float64, na_value=np.nan)

    def matrix(self, numbers: Sequence[Number]) -> np.ndarray:
        """Rows x numbers."""
        values = np.empty((len(numbers), self.X.shape[0]))
        for own, number in zip(values, numbers, strict=True):
            own[:] = number.of(self.source(number.source))
        return values.T


def row_runs(rows: int, width: int) -> Iterator[slice]:
    """Runs of rows that take some megabytes at this width, and at least one."""
    step = max(_TILE_VALUES // max(width, 1), min(4 * width, 4096))
    return (slice(start, start + step) for start in range(0, max(rows, 1), step))
