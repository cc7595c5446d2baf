"""Means and sums of squares that merge without losing digits."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Summary:
    """The length, means and sums of squared deviations of several series. Adding two gives that of all their values."""

    count: int
    mean: np.ndarray  # (series,)
    squares: np.ndarray  # (series,)

    @classmethod
    def empty(cls, series: int) -> "Summary":
        return cls(0, np.zeros(series), np.zeros(series))

    @classmethod
    def of(cls, values: np.ndarray) -> "Summary":
        """``values`` has shape (series, rows)."""
        if values.shape[1] == 0:
            return cls.empty(len(values))
        mean = values.mean(axis=1, dtype=np.float64)
        deviations = values - mean[:, None]
        # A dot product would wake BLAS's threads, which then spin on the cores that the next tasks need.
        return cls(values.shape[1], mean, np.einsum("ij,ij->i", deviations, deviations))

    def __add__(self, other: "Summary") -> "Summary":
        if not (self.count and other.count):
            return self if self.count else other
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / count
        return Summary(count, self.mean + share * gap, self.squares + other.squares + self.count * share * gap**2)

    @property
    def variance(self) -> np.ndarray:
        """The unbiased variance of each series; infinite for a single value."""
        return self.squares / (self.count - 1) if self.count > 1 else np.full(len(self.mean), np.inf)

    @property
    def standard_error(self) -> np.ndarray:
        """Of each mean, for independent values."""
        return np.sqrt(self.variance / max(self.count, 1))
