"""The last steps in forming an interval from its ends."""

import numpy as np

from daskconform.stats.compiled import kernel

_OUTWARDS = 8 * np.finfo(np.float64).eps


def uncrossed(lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ends that cross collapse to their midpoint, in place."""
    if (crossed := lower > upper).any():
        lower[crossed] = upper[crossed] = (lower[crossed] + upper[crossed]) / 2
    return lower, upper


def final_ends(lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ends that are a prediction plus or minus a score, uncrossed and rounded outwards. The inputs are overwritten.

    A y whose score equals the threshold belongs to the band, but prediction + |y - prediction| can fall an epsilon
    short of it. Where y has few distinct values, that would lose a large share of the rows.
    """
    lower, upper = np.ascontiguousarray(lower, np.float64), np.ascontiguousarray(upper, np.float64)
    _finish(lower.reshape(-1), upper.reshape(-1))
    return lower, upper


@kernel()
def _finish(lower: np.ndarray, upper: np.ndarray) -> None:
    for i in range(len(lower)):
        low, high = lower[i], upper[i]
        if low > high:
            low = high = (low + high) / 2
        slack = _OUTWARDS * max(-low, high) if low < high else 0.0
        lower[i], upper[i] = low - (slack if _is_rounded(low) else 0.0), high + (slack if _is_rounded(high) else 0.0)


@kernel()
def _is_rounded(value: float) -> bool:
    """Whether the last half of the digits is in use. An end such as 18.0 has lost nothing."""
    return bool(np.float64(value).view(np.int64) & (2**26 - 1))
