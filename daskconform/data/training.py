"""The rows that each fold's fit trains on."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from daskconform.data.folds import RUN, Folds
from daskconform.data.seeds import generator

_SCAN = 64 * RUN


@dataclass
class Training:
    """All rows outside the fold or, past ``limit``, a uniform sample of them.

    With ``also_all_rows`` there is one more fit, whose fold holds out nothing.
    """

    folds: Folds
    seed: int
    limit: int | None = None
    also_all_rows: bool = False

    @cached_property
    def _available(self) -> np.ndarray:
        return self.folds.rows - np.append(self.folds.sizes, [0] * self.also_all_rows).astype(np.int64)

    @property
    def count(self) -> int:
        return len(self._available)

    @property
    def sizes(self) -> np.ndarray:
        return self._available if self.limit is None else np.minimum(self._available, self.limit)

    @property
    def sampled(self) -> bool:
        return self.limit is not None and self.limit < self._available.max()

    @property
    def used(self) -> int:
        """About how many rows are in some fit's training set."""
        if self.count == 1:
            return int(self.sizes[0])
        return math.ceil(self.folds.rows * (self.sizes / self._available).max())

    def _draws(self, start: int, stop: int) -> np.ndarray:
        runs = range(start // RUN, -(-stop // RUN))
        draws = np.concatenate([generator(self.seed, "sample", run).random(RUN) for run in runs])
        return draws[start % RUN :][: stop - start]

    @cached_property
    def cutoffs(self) -> np.ndarray:
        """Each row has one draw. A fit takes its rows with the lowest, so that the folds' samples overlap."""
        if self.limit is None or not self.sampled:
            return np.ones(self.count)
        enough = (self.limit + 12 * math.sqrt(self.limit) + 100) / self._available.min()
        low_draws, low_labels = [], []
        for start in range(0, self.folds.rows, _SCAN):
            stop = min(start + _SCAN, self.folds.rows)
            draws = self._draws(start, stop)
            low_draws.append(draws[draws < enough])
            low_labels.append(self.folds.labels(start, stop)[draws < enough])
        draws, labels = np.concatenate(low_draws), np.concatenate(low_labels)
        order = np.argsort(draws)
        draws, labels = draws[order], labels[order]
        return np.array([draws[labels != fold][: self.limit][-1] for fold in range(self.count)])

    def marks(self, start: int, stop: int) -> np.ndarray:
        """For each row its label and its draw, which ``trains`` and ``is_used`` read."""
        draws = self._draws(start, stop) if self.sampled else np.zeros(stop - start)
        return np.stack([self.folds.labels(start, stop), draws])

    def trains(self, marks: np.ndarray, fold: int) -> np.ndarray:
        return np.flatnonzero((marks[0] != fold) & (marks[1] <= self.cutoffs[fold]))

    def is_used(self, marks: np.ndarray) -> np.ndarray:
        return self.trains(marks, 0) if self.count == 1 else np.flatnonzero(marks[1] <= self.cutoffs.max())
