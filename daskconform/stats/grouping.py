"""The positions of equal keys, by one stable sort."""

from collections.abc import Iterator

import numpy as np


def equal_runs(keys: np.ndarray) -> list[np.ndarray]:
    """For each distinct key in order, its positions in order."""
    if len(keys) < 2:
        return [np.arange(1)] * len(keys)
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    return np.split(order, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1)


def grouped(numbers: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each whole number that occurs, with its positions."""
    return ((int(numbers[positions[0]]), positions) for positions in equal_runs(numbers))
