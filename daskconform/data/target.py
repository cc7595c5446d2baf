"""What the analyses need to know of y."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from daskconform.data.block import as_matrix, unmasked
from daskconform.data.columns import as_column
from daskconform.data.matching import select_columns
from daskconform.errors import InputError
from daskconform.stats.summary import Summary

MAX_CLASSES = 10_000


def as_vector(y: Any, classes: bool) -> np.ndarray:
    """y as an array of shape (rows,): class labels as they are, anything else as floats."""
    return np.asarray(as_column("y", y, numeric=not classes))


def as_targets(y: Any, names: tuple[Hashable, ...]) -> np.ndarray:
    """Several targets as floats, of shape (rows, targets). A frame's columns are put in the order of ``names``."""
    if isinstance(y, pd.DataFrame):
        y = select_columns(y, names, "A partition of y", "its first partition")
        if all(dtype.kind in "biuf" for dtype in set(y.dtypes)):
            return as_matrix(y)
        return np.column_stack([as_column(f"The target {name!r}", y[name], numeric=True) for name in names])
    try:
        values = np.asarray(y.toarray() if sparse.issparse(y) else unmasked(y))
    except ValueError:
        raise InputError(f"y must have {len(names):,} targets in every row, as it has in its first.") from None
    return (
        values if values.dtype in (np.float32, np.float64) else as_vector(values.ravel(), False).reshape(values.shape)
    )


@dataclass(frozen=True)
class Target:
    """The mean, spread, size and range of a numeric y, or the classes of any other. Adding two merges them.

    Of several targets, it has only the range of them all.
    """

    rows: int = 0
    summary: Summary = field(default_factory=lambda: Summary.empty(1))
    absolute_sum: float = 0.0
    labels: frozenset[Any] = frozenset()
    low: float = np.inf
    high: float = -np.inf

    @classmethod
    def of(cls, y: np.ndarray, classes: bool) -> "Target":
        if classes:
            try:
                return cls(len(y), labels=frozenset(pd.unique(y)[: MAX_CLASSES + 1].tolist()))
            except TypeError as error:
                raise InputError(f"y must hold one label for each row ({error}).") from None
        with np.errstate(over="ignore", invalid="ignore"):
            low, high = float(y.min(initial=np.inf)), float(y.max(initial=-np.inf))
            if y.ndim > 1:
                return cls(len(y), low=low, high=high)
            return cls(len(y), Summary.of(y[None]), float(np.abs(y).sum(dtype=float)), low=low, high=high)

    def __add__(self, other: "Target") -> "Target":
        with np.errstate(over="ignore", invalid="ignore"):
            summary = self.summary + other.summary
        sizes, labels = self.absolute_sum + other.absolute_sum, self.labels | other.labels
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Target(self.rows + other.rows, summary, sizes, labels, low, high)

    @property
    def mean(self) -> float:
        return float(self.summary.mean[0])

    @property
    def squares(self) -> float:
        """The sum of squared deviations from the mean."""
        return float(self.summary.squares[0])

    @property
    def size(self) -> float:
        """The mean absolute value, which is the scale of rounding errors."""
        return self.absolute_sum / max(self.rows, 1)

    @property
    def classes(self) -> np.ndarray:
        labels = sorted(self.labels)
        return np.array(labels, dtype=object if labels and isinstance(labels[0], str) else None)

    def check(self) -> None:
        if len(self.labels) > MAX_CLASSES:
            raise InputError(f"y has more than {MAX_CLASSES:,} classes. A quantity needs a regressor.")
        if len({isinstance(label, str) for label in self.labels}) > 1:
            raise InputError("y mixes text and other labels. Make them all text.")
