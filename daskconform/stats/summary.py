"""Means and sums of squares that merge without losing digits."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Summary:
    """Of each row of an array: its length, mean, and sum of squared deviations. Adding two merges them."""

    count: int
    mean: np.ndarray
    squares: np.ndarray

    @classmethod
    def empty(cls, series: int) -> "Summary":
        return cls(0, np.zeros(series), np.zeros(series))

    @classmethod
    def of(cls, values: np.ndarray) -> "Summary":
        if values.shape[1] == 0:
            return cls.empty(len(values))
        mean = values.mean(axis=1, dtype=np.float64)
        deviations = values - mean[:, None]
        return cls(values.shape[1], mean, np.vecdot(deviations, deviations))

    def __add__(self, other: "Summary") -> "Summary":
        if not (self.count and other.count):
            return self if self.count else other
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / count
        return Summary(count, self.mean + share * gap, self.squares + other.squares + self.count * share * gap**2)

    @property
    def standard_error(self) -> np.ndarray:
        """Of the mean; infinite for a single value."""
        if self.count < 2:
            return np.full(len(self.mean), np.inf)
        return np.sqrt(self.squares / (self.count - 1) / self.count)
