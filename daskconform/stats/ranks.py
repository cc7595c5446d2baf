"""The conformal rank, in rational arithmetic."""

import math
from fractions import Fraction
from functools import lru_cache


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


def rows_needed(alpha: float) -> int:
    """The fewest scores that give a finite threshold."""
    return math.ceil(1 / as_fraction(alpha)) - 1
