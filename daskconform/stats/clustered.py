"""Sums by group, and the allowance that a variance estimated from few groups needs."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from daskconform.stats.compiled import kernel
from daskconform.stats.location import Inference

_SKEW_OF_A_SQUARE = 8**0.5  # of a normal variable: the most that a product of two can have


@kernel()
def add_by_group(sums: np.ndarray, seen: np.ndarray, groups: np.ndarray, values: np.ndarray) -> None:
    """Add each row's ``values`` (columns, rows) to its group's ``sums`` (groups, columns). Group -1 is passed over."""
    for row, group in enumerate(groups):
        if group >= 0:
            seen[group] = True
            for column in range(len(values)):
                sums[group, column] += values[column, row]


@dataclass(frozen=True)
class GroupSizes:
    """The sizes of the groups that a mean is over, in rows or in weight. Adding two gives those of both sets.

    The clustered variance of the mean is G/(G - 1) times the sum of (size x (group's mean - mean) / all sizes)². With
    few or unequal groups it is too low on average, and noisy. `inflation` and `freedom` allow for that as Bell and
    McCaffrey (2002) do, taking the worst case, in which a group's rows move as one.
    """

    powers: np.ndarray  # (6,): the number of groups that have any size, and the sums of the sizes' first five powers

    @classmethod
    def of(cls, sizes: np.ndarray) -> "GroupSizes":
        squares = np.square(sizes, dtype=np.float64)
        cubes = squares * sizes
        sums = [sizes.sum(), squares.sum(), cubes.sum(), squares @ squares, squares @ cubes]
        return cls(np.array([np.count_nonzero(sizes), *sums], dtype=np.float64))

    def __add__(self, other: "GroupSizes") -> "GroupSizes":
        return GroupSizes(self.powers + other.powers)

    @property
    def count(self) -> int:
        return int(self.powers[0])

    @property
    def total(self) -> float:
        return float(self.powers[1])

    @property
    def concentration(self) -> float:
        """The sum of the groups' squared shares: 1/G for G equal groups."""
        return float(self.powers[2] / self.powers[1] ** 2)

    @property
    def inflation(self) -> float:
        """The factor that makes the clustered variance unbiased: 1 for equal groups."""
        if self.count < 2:
            return 1.0
        return max(1.0, self.concentration * (self.count - 1) / (self.count * self._moments[0]))

    @property
    def freedom(self) -> float:
        """Satterthwaite's degrees of freedom for it: G - 1 for equal groups."""
        mean, half_variance = self._moments
        return (
            float(np.clip(mean**2 / half_variance, 1, max(self.count - 1, 1)))
            if half_variance > 1e-15 * self.concentration**2
            else 1.0
        )

    def allowing_for_skew(self, found: Inference, error: np.ndarray, alpha: float) -> Inference:
        """Wider intervals for means of differences of losses, whose standard errors are ``error``.

        Such a difference is much like a product of two errors, skewed away from zero. Groups that lack its long tail
        give too small a mean and too small an error, and their own skewness does not show it. So it is taken as that
        of a gamma variable with the same mean and spread, up to a square's, in Johnson's (1978) term for Student's t.
        A small mean may hide a positive one, so the upper end always moves, and the lower only for a negative mean.
        """
        if self.count < 2:
            return found
        error = np.where(np.isfinite(error), error, 0)
        statistic = np.divide(found.estimate, error, out=np.zeros(len(error)), where=error > 0)
        skew = 2 / np.maximum(np.abs(statistic) * self.concentration**0.5, 2 / _SKEW_OF_A_SQUARE)
        skew_of_mean = skew * self.powers[3] / self.powers[2] ** 1.5
        more = skew_of_mean * (2 * special.stdtrit(self.count - 1, alpha / 2) ** 2 + 1) / 6 * error
        return found._replace(lower=found.lower - more * np.clip(-statistic, 0, 1), upper=found.upper + more)

    @property
    def _moments(self) -> tuple[float, float]:
        """The mean and half the variance of the sum of (share x (group's mean - mean))², for standard normal means."""
        s2, s3, s4, s5 = self.powers[2:] / self.total ** np.arange(2, 6)
        mean = max(s2 - 2 * s3 + s2**2, 1e-15 * s2)
        return mean, s4 + 4 * s2 * s4 - 4 * s5 + s2**4 - 4 * s2**2 * s3 + 2 * s3**2
