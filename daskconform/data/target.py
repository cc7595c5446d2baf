"""Checking y, and what the analyses need to know of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from daskconform.data.block import unmasked
from daskconform.errors import InputError

MAX_CLASSES = 10_000


def as_vector(y: Any, classes: bool) -> np.ndarray:
    """y as a 1-D array: labels as they are, anything else as floats."""
    if sparse.issparse(y):
        y = y.toarray()
    if not isinstance(y, pd.Series | pd.DataFrame):
        y = np.asarray(unmasked(y))
    if y.ndim == 2 and y.shape[1] == 1:
        y = y.iloc[:, 0] if isinstance(y, pd.DataFrame) else y[:, 0]
    if y.ndim != 1:
        raise InputError(f"y must be one column, or the name of one, but it has shape {y.shape}.")
    if classes:
        return np.asarray(y)
    if y.dtype.kind in "cmM":
        raise InputError(f"y must hold real numbers for a regressor, not {y.dtype}.")
    if y.dtype in (np.float32, np.float64):
        return np.asarray(y)
    try:
        return pd.Series(y).to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"y must hold numbers for a regressor ({error}). Labels need a classifier.") from None


@dataclass(frozen=True)
class Target:
    """A summary of y. Adding two gives that of one run of rows after the other."""

    rows: int = 0
    gaps: int = 0
    first_gap: int = 0
    mean: float = 0.0
    size: float = 0.0  # the mean absolute value: the scale of rounding errors
    squares: float = 0.0  # of the deviations from the mean
    labels: frozenset[Any] = frozenset()

    @classmethod
    def of(cls, y: np.ndarray, classes: bool) -> "Target":
        if len(y) == 0:
            return cls()
        gaps = np.flatnonzero(~np.isfinite(y) if y.dtype.kind == "f" else pd.isna(y))
        if len(gaps):
            return cls(len(y), len(gaps), int(gaps[0]))
        if classes:
            return cls(len(y), labels=frozenset(pd.unique(y)[: MAX_CLASSES + 1].tolist()))
        with np.errstate(over="ignore"):
            mean, size, variance = y.mean(dtype=float), np.abs(y).mean(dtype=float), y.var(dtype=float)
        return cls(len(y), mean=float(mean), size=float(size), squares=float(variance * len(y)))

    def __add__(self, later: "Target") -> "Target":
        rows, gap = self.rows + later.rows, later.mean - self.mean
        share = later.rows / max(rows, 1)
        return Target(
            rows,
            self.gaps + later.gaps,
            self.first_gap if self.gaps else self.rows + later.first_gap,
            self.mean + gap * share,
            self.size + (later.size - self.size) * share,
            self.squares + later.squares + self.rows * share * gap * gap,
            self.labels | later.labels,
        )

    def check(self, rows: int) -> None:
        if self.rows != rows:
            raise InputError(f"X has {rows:,} rows, but y has {self.rows:,}.")
        if self.gaps:
            raise InputError(
                f"y has {self.gaps:,} missing or infinite value{'s' * (self.gaps > 1)}, the first at row "
                f"{self.first_gap:,} (counting from 0). Drop those rows from X and y."
            )
        if len(self.labels) > MAX_CLASSES:
            raise InputError(f"y has more than {MAX_CLASSES:,} classes. A quantity needs a regressor.")
        if len({isinstance(label, str) for label in self.labels}) > 1:
            raise InputError("y mixes text and other labels. Make them all text.")

    @property
    def classes(self) -> np.ndarray:
        labels = sorted(self.labels)
        return np.array(labels, dtype=object if labels and isinstance(labels[0], str) else None)
