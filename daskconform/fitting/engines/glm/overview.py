"""The GLM engine's first pass: the ranges of the columns, the totals of y, and a sample of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskconform.data.block import Block
from daskconform.fitting.spec import FitSpec
from daskconform.stats.compiled import kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # its multiples spread evenly, whatever period the rows may have


@dataclass
class Overview:
    """What one pass finds out about the training rows of some folds.

    For classes, ``totals`` is (folds, 2, classes): the count and the weight of each. For a quantity it is (folds, 5):
    the sums of the weights, of the weighted y and of y, and how many y are negative and how many zero.
    """

    low: np.ndarray  # (numbers,): each column's least value, or -inf if one is missing
    high: np.ndarray
    totals: np.ndarray
    sample: Block | None

    @classmethod
    def of(cls, block: Block, spec: FitSpec, folds: Sequence[int], n_classes: int, share: float) -> "Overview":
        """From an encoded block. The sample has this share of the rows that any fold trains on."""
        weights, used, totals = spec.weights(block), np.zeros(len(block), dtype=bool), []
        for fold in folds:
            trains = spec.split.trains(block, fold)
            used |= trains
            y = spec.y_for(block, fold)[trains]
            own = np.ones(len(y)) if weights is None else weights[trains]
            if n_classes:
                totals.append([np.bincount(y, minlength=n_classes), np.bincount(y, own, n_classes)])
            else:
                totals.append([own.sum(), own @ y, y.sum(dtype=float), np.sum(y < 0), np.sum(y == 0)])
        low, high = np.full((2, block.X.shape[1]), [[np.inf], [-np.inf]])
        _widen_ranges(block.X, used, low, high)
        if share < 1:
            used &= block.positions.astype(np.uint64) * _GOLDEN < np.uint64(share * 2**64)
        return cls(low, high, np.array(totals, float), block.take(np.flatnonzero(used)))

    @classmethod
    def merge(cls, *parts: "Overview") -> "Overview":
        return cls(
            np.min([part.low for part in parts], axis=0),
            np.max([part.high for part in parts], axis=0),
            np.sum([part.totals for part in parts], axis=0),
            Block.join([part.sample for part in parts if part.sample is not None]),
        )

    def __sizeof__(self) -> int:
        return self.totals.nbytes + self.sample.__sizeof__()

    @property
    def centre(self) -> np.ndarray:
        """What is subtracted from the numbers, for precision. A zero stays zero, and so gives a gradient of zero."""
        return np.clip(0.0, self.low, self.high)


@kernel()
def _widen_ranges(X: np.ndarray, used: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    for row in range(len(X)):
        if used[row]:
            for j in range(len(low)):
                value = X[row, j] if X[row, j] == X[row, j] else -np.inf
                low[j], high[j] = min(low[j], value), max(high[j], value)
