"""From a table's rows to the features of a generalised linear model, bare or at the end of a Pipeline."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from daskconform.data.block import Block
from daskconform.fitting.engines.glm.sums import CODES
from daskconform.fitting.preprocessing.design import Design


@dataclass
class PlainFeatures:
    """Some numeric columns as they are. For a bare estimator, it stands in for both `Design` and `FoldFeatures`."""

    columns: np.ndarray | None  # of the table; None for all
    width: int

    @property
    def matrix(self) -> sparse.csr_array:
        return sparse.csr_array((np.ones(self.width), np.arange(self.width), np.arange(self.width + 1)))

    @property
    def offset(self) -> np.ndarray:
        return np.zeros(self.width)

    def kept(self, kept: np.ndarray | None) -> np.ndarray | None:
        """A mask of (candidates, table columns) as one of (candidates, features)."""
        return kept if kept is None or self.columns is None else kept[:, self.columns]

    def used(self, coef: np.ndarray) -> list[int]:
        """The table's columns whose coefficients are not 0."""
        return (np.flatnonzero(coef) if self.columns is None else self.columns[coef != 0]).tolist()

    def scores(self, X: np.ndarray, coef: np.ndarray, intercept: np.ndarray, kept: np.ndarray | None) -> np.ndarray:
        """``coef @ X.T + intercept``, in which a missing value spoils only the fits that have ``kept`` its column."""
        scores = coef @ X.T
        if kept is not None and not np.isfinite(scores).all():
            missing = ~np.isfinite(X.T)
            scores = np.where(self.kept(kept) @ missing, np.nan, coef @ np.where(missing, 0, X.T))
        scores += intercept[:, None]
        return scores


def values_in_row(design: Design | PlainFeatures) -> int:
    """How many numbers and codes an encoded row has."""
    return design.width if isinstance(design, PlainFeatures) else design.n_numbers + len(design.indicator_of)


def encode(block: Block, design: Design | PlainFeatures, labels: np.ndarray) -> Block:
    """The block as the passes read it. ``labels`` are the table's classes; a quantity has none."""
    y, columns = pd.Index(labels).get_indexer(block.y) if len(labels) else block.y, dict(block.columns)
    if isinstance(design, PlainFeatures):
        numbers = block.matrix(design.columns)
    else:
        rows = design.rows(block.X)
        numbers = rows.numbers
        columns |= {CODES: rows.codes} if rows.levels else {}
    dtype = np.float32 if numbers.dtype == np.float32 else np.float64
    return block.with_values(X=np.ascontiguousarray(numbers, dtype), y=y, columns=columns)
