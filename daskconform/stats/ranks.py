"""The conformal rank, in rational arithmetic."""

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np
from scipy.stats import binom

from daskconform.stats.rounding import tolerance


@lru_cache(maxsize=1024)
def as_fraction(share: float) -> Fraction:
    """The simple fraction that a float stands for: ``1 - 0.9`` is 1/10."""
    exact = Fraction(float(share))
    # A share often comes from a subtraction from 1, whose error is an epsilon of 1, not of the share.
    slack = min(Fraction(1, 2**51), exact / 10**9)
    for digits in range(1, 18):
        simple = exact.limit_denominator(10**digits)
        if abs(simple - exact) <= slack and simple != 1:
            return simple
    return exact


def conformal_rank(n: int, alpha: float) -> int:
    """k = ceil((n + 1)(1 - alpha)). The threshold is the k-th smallest of n scores, or infinite if k > n."""
    return math.ceil((int(n) + 1) * (1 - as_fraction(alpha)))


def conformal_ranks(alphas: np.ndarray, n: int, delta: float | None = None) -> list[int]:
    """The rank for each error rate.

    With ``delta`` it is the least k with P(Binomial(n, 1 - alpha) <= k - 1) >= 1 - delta. Coverage given the n scores
    is then at least 1 - alpha with probability at least 1 - delta.
    """
    if delta is None:
        return [conformal_rank(n, alpha) for alpha in alphas.ravel().tolist()]
    return list(_binomial_ranks(tuple(alphas.ravel().tolist()), int(n), delta))


@lru_cache(maxsize=1024)
def _binomial_ranks(alphas: tuple[float, ...], n: int, delta: float) -> list[int]:
    # By symmetry, n + 1 - k is how many j have P(Binomial(n, alpha) <= j) <= delta. An equality must survive rounding.
    limit, rates = delta * (1 + tolerance()), np.array(alphas)
    least = np.clip(binom.ppf(delta, n, rates).astype(np.int64) - 1, 0, n)
    trials = least[:, None] + np.arange(3)
    return (n + 1 - least - ((binom.cdf(trials, n, rates[:, None]) <= limit) & (trials < n)).sum(axis=1)).tolist()


def rows_needed(alpha: float, delta: float | None = None) -> int:
    """The fewest scores that give a finite threshold."""
    if delta is None:
        return math.ceil(1 / as_fraction(alpha)) - 1
    return max(math.ceil(math.log(delta * (1 + tolerance())) / math.log1p(-alpha)), 1)


def tail_rates(levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct error rates of the one-sided bands that end at these quantiles, and which is each level's."""
    rates = [float(min(as_fraction(level), 1 - as_fraction(level))) for level in levels.tolist()]
    return np.unique(rates, return_inverse=True)
