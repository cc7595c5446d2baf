"""The range of |y - f_without(x)| - |y - f(x)| over an interval of y."""

import numpy as np

from daskconform.stats.compiled import kernel


@kernel()
def fill_ranges(
    values: np.ndarray,
    noise: np.ndarray,
    ends: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
) -> None:
    """``values`` holds f, then each f_without, of these ``rows``. A change within a row's ``noise`` is none."""
    for i, row in enumerate(rows):
        full = values[0, i]
        to_low, to_high = 2 * (ends[0, row] - full), 2 * (ends[1, row] - full)
        for j, column in enumerate(columns):
            gap = full - values[j + 1, i]
            size = abs(gap) if abs(gap) > noise[i] else 0.0
            # The rise is linear in y between the two predictions, and constant beyond them.
            sign = np.copysign(1.0, gap)
            first, last = sign * min(max(gap + to_low, -size), size), sign * min(max(gap + to_high, -size), size)
            lower[row, column], upper[row, column] = min(first, last) + 0.0, max(first, last) + 0.0
