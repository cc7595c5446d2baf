"""The standard error of a mean of out-of-fold values."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from daskconform.stats.clustered import GroupSizes, add_by_group
from daskconform.stats.compiled import kernel
from daskconform.stats.summary import Summary
from daskconform.stats.weighted import WeightedSummary

_HETEROGENEITY_LEVEL = 0.05


@dataclass(frozen=True)
class SquaredTerms:
    """Of each series' squared terms: the largest, their sum, and how many are not zero. Each has shape (series,)."""

    largest: np.ndarray
    total: np.ndarray
    nonzero: np.ndarray

    @classmethod
    def of(cls, terms: np.ndarray) -> "SquaredTerms":
        """``terms`` has shape (series, terms)."""
        return cls(*_squares(np.ascontiguousarray(terms)))

    def __add__(self, other: "SquaredTerms") -> "SquaredTerms":
        largest = np.maximum(self.largest, other.largest)
        return SquaredTerms(largest, self.total + other.total, self.nonzero + other.nonzero)

    @property
    def has_outlier(self) -> np.ndarray:
        """Whether one term outweighs all the others ninefold. Among few terms that is no surprise."""
        return (self.largest > 0.9 * self.total) & (self.nonzero >= 100)


@kernel(fastmath={"nnan", "nsz", "reassoc"})
def _squares(terms: np.ndarray) -> np.ndarray:
    found = np.zeros((3, len(terms)))
    for series in range(len(terms)):
        own, largest, total, nonzero = terms[series], 0.0, 0.0, 0
        for i in range(len(own)):
            square = own[i] * own[i]
            largest, total, nonzero = max(largest, square), total + square, nonzero + (square > 0)
        found[0, series], found[1, series], found[2, series] = largest, total, nonzero
    return found


@dataclass(frozen=True)
class FoldSummary:
    """Several series of out-of-fold values: their summary over all independent terms, and their sums by fold.

    A term is a row, with or without a weight, or a group of rows.
    """

    total: Summary | WeightedSummary
    sizes: GroupSizes  # of the terms
    weights: np.ndarray  # (folds,): the rows in each, or their weight
    sums: np.ndarray  # (folds, series)
    squared: SquaredTerms

    @classmethod
    def of_terms(cls, sums: np.ndarray, weights: np.ndarray, fold_of: np.ndarray, folds: int) -> "FoldSummary":
        """``sums`` (series, terms) are the terms' means times their ``weights``, which are positive."""
        by_fold = np.zeros((folds, len(sums)))
        add_by_group(by_fold, np.zeros(folds, dtype=bool), fold_of, np.ascontiguousarray(sums))
        total = WeightedSummary.of(sums, weights)
        return cls(total, GroupSizes.of(weights), np.bincount(fold_of, weights, folds), by_fold, SquaredTerms.of(sums))

    def __add__(self, other: Any) -> "FoldSummary":
        return FoldSummary(*map(operator.add, vars(self).values(), vars(other).values()))

    @property
    def luck(self) -> np.ndarray:
        """The variance of each mean that shows between the folds and not between the terms: that of the fits."""
        scored = self.weights > 0
        if np.count_nonzero(scored) < 2:
            return np.zeros(self.sums.shape[1])
        of_folds = WeightedSummary.of(self.sums[scored].T, self.weights[scored])
        return np.maximum(np.square(of_folds.standard_error) - np.square(self.total.standard_error), 0)

    def standard_error(self, instability: np.ndarray, inflation: float = 1.0) -> np.ndarray:
        """Of each series' mean, given ``instability``: the variance of a row's value between the folds' fits.

        Each row trains the fits that score the other folds, so the folds' means are correlated, and the variance of a
        mean of independent terms (times ``inflation``) is as little as half of the truth. The addition is the
        jackknife's estimate of the variance that the training rows cause, as if a group's rows moved as one, and at
        most doubles it. Where the folds' means differ by more than the terms explain, as they do for a learner with
        luck of its own, their own variance is used if it is larger.
        """
        variance, scored = inflation * np.square(self.total.standard_error), self.weights > 0
        if (folds := np.count_nonzero(scored)) == 1:
            return np.sqrt(variance)
        inflated = variance + np.minimum(variance, (folds - 1) * instability * self.sizes.concentration)
        weights = self.weights[scored]
        between = weights @ np.square(self.sums[scored] / weights[:, None] - self.total.mean) / weights.sum()
        heterogeneous = between > variance * special.chdtri(folds - 1, _HETEROGENEITY_LEVEL)
        return np.sqrt(np.maximum(inflated, heterogeneous * between / (folds - 1)))
