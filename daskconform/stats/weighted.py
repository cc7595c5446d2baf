"""Weighted means of independent terms, such as weighted rows or the means of groups, and their sandwich variance."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

_LEAST_FREEDOM = 0.01


@dataclass(frozen=True)
class WeightedSummary:
    """The weighted means of several series. Adding two gives that of all their terms.

    Below, p is a term's share of the total weight, and d is its value less the mean.
    """

    count: int
    weight: float
    mean: np.ndarray  # (series,)
    sandwich: np.ndarray  # Σ p² d²; (series,)
    cross: np.ndarray  # Σ p² d, which lets the sandwich move to another mean; (series,)
    concentration: float  # Σ p²
    heaviest: float  # the largest weight

    @classmethod
    def of(cls, sums: np.ndarray, weights: np.ndarray) -> "WeightedSummary":
        """``weights`` are positive, and ``sums`` (series x terms) are the values times their weights."""
        if len(weights) == 0:
            return cls(0, 0.0, np.zeros(len(sums)), np.zeros(len(sums)), np.zeros(len(sums)), 0.0, 0.0)
        weight = float(weights.sum())
        shares, mean = weights / weight, sums.sum(axis=1) / weight
        deviations = sums / weight - mean[:, None] * shares
        sandwich = np.vecdot(deviations, deviations)
        return cls(len(weights), weight, mean, sandwich, deviations @ shares, shares @ shares, weights.max())

    def __add__(self, other: "WeightedSummary") -> "WeightedSummary":
        if not (self.count and other.count):
            return self if self.count else other
        if other.weight > self.weight:  # the mean of very light terms may be huge, and is no place to start from
            return other + self
        weight = self.weight + other.weight
        mean = self.mean + other.weight / weight * (other.mean - self.mean)
        a, b = self._within(weight, mean), other._within(weight, mean)
        sums = a.sandwich + b.sandwich, a.cross + b.cross, a.concentration + b.concentration
        return WeightedSummary(a.count + b.count, weight, mean, *sums, max(a.heaviest, b.heaviest))

    def _within(self, weight: float, mean: np.ndarray) -> "WeightedSummary":
        """Its sums, with p and d taken from a whole of this weight and mean."""
        scale, gap = (self.weight / weight) ** 2, self.mean - mean
        cross = self.cross + gap * self.concentration
        sandwich = np.maximum(self.sandwich + gap * (self.cross + cross), 0)
        return replace(self, sandwich=scale * sandwich, cross=scale * cross, concentration=scale * self.concentration)

    @property
    def effective_count(self) -> float:
        """Kish's: how many terms of equal weight would give as precise a mean."""
        return 1 / self.concentration

    @property
    def squares(self) -> np.ndarray:
        """The sum of squared deviations, each times its weight over the mean weight."""
        return self.sandwich * self.count**2

    @property
    def standard_error(self) -> np.ndarray:
        """Of each mean. With equal weights it is the usual one; for groups, the clustered one."""
        if self.count < 2:
            return np.full(len(self.mean), np.inf)
        return np.sqrt(self.sandwich * self.count / (self.count - 1))


def jackknife_factors(shares: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """What to multiply terms' deviations from their mean by, since a heavy term draws that mean to itself.

    Each term has one of ``shares`` of the weight of a mean of ``counts`` terms. Equal weights give factors of 1.
    """
    return np.divide(1 - 1 / counts, 1 - shares, out=np.ones(len(shares)), where=shares < 1 - 1e-9)


def student_tail(statistic: np.ndarray, freedom: float) -> np.ndarray:
    """The probability that Student's t exceeds the statistic. With no degree of freedom it is about a half."""
    return stats.t.sf(statistic, max(freedom, _LEAST_FREEDOM))


def with_same_tail(statistic: np.ndarray, freedom: float, new_freedom: float) -> np.ndarray:
    """The values that are as far out for Student's t with ``new_freedom`` as these are with ``freedom``."""
    return np.copysign(stats.t.isf(student_tail(np.abs(statistic), freedom), new_freedom), statistic)
