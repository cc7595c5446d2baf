"""Which fold holds out each row: a function of the seed and the row's position alone."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from daskconform.data.seeds import generator

RUN = 4096
"""Rows are shuffled within runs of this length, so that no array as long as the table is needed."""

TRAINING = -1
"""The label of a row that no fold holds out."""


class Folds(ABC):
    """Fold v's fit trains on the rows whose label is not v, and is scored on the others."""

    rows: int

    @property
    @abstractmethod
    def sizes(self) -> np.ndarray:
        """How many rows each fold holds out."""

    @abstractmethod
    def labels(self, start: int, stop: int) -> np.ndarray: ...

    @property
    def count(self) -> int:
        return len(self.sizes)

    @property
    def held_out(self) -> int:
        return int(self.sizes.sum())


@dataclass
class _Shuffled(Folds):
    rows: int
    seed: int

    @abstractmethod
    def _in_order(self, start: int, stop: int) -> np.ndarray:
        """The labels of a run before it is shuffled."""

    def labels(self, start: int, stop: int) -> np.ndarray:
        if stop <= start:
            return np.empty(0, dtype=np.int64)
        runs = []
        for first in range(start - start % RUN, stop, RUN):
            runs.append(self._in_order(first, min(first + RUN, self.rows)))
            generator(self.seed, "folds", first // RUN).shuffle(runs[-1])
        return np.concatenate(runs)[start % RUN :][: stop - start]


@dataclass
class RandomFolds(_Shuffled):
    """Folds whose sizes differ by at most one."""

    folds: int

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.rows // self.folds + (np.arange(self.folds) < self.rows % self.folds)

    def _in_order(self, start: int, stop: int) -> np.ndarray:
        return np.arange(start, stop) % self.folds


@dataclass
class RandomSplit(_Shuffled):
    training: int

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([self.rows - self.training])

    def _in_order(self, start: int, stop: int) -> np.ndarray:
        labels = np.zeros(stop - start, dtype=np.int64)
        labels[: stop * self.training // self.rows - start * self.training // self.rows] = TRAINING
        return labels


class GivenFolds(Folds):
    def __init__(self, labels: np.ndarray) -> None:
        self.rows = len(labels)
        self._labels = labels.astype(np.min_scalar_type(-int(labels.max()) - 2))

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self._labels[self._labels != TRAINING])

    def labels(self, start: int, stop: int) -> np.ndarray:
        return self._labels[start:stop].astype(np.int64)


@dataclass
class BothWays(Folds):
    """A split used in both directions: fold 1 holds out the rows that fold 0 trains on."""

    split: Folds

    def __post_init__(self) -> None:
        self.rows = self.split.rows

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([self.split.held_out, self.rows - self.split.held_out])

    def labels(self, start: int, stop: int) -> np.ndarray:
        return (self.split.labels(start, stop) == TRAINING).astype(np.int64)


@dataclass
class LeaveOneOut(Folds):
    rows: int

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.ones(self.rows, dtype=np.int64)

    def labels(self, start: int, stop: int) -> np.ndarray:
        return np.arange(start, stop)


@dataclass
class Unsplit(Folds):
    """One fit on every row or, with ``hold_out``, every row scored by a model fitted elsewhere."""

    rows: int
    hold_out: bool = False

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([self.rows * self.hold_out])

    def labels(self, start: int, stop: int) -> np.ndarray:
        return np.full(stop - start, 0 if self.hold_out else TRAINING)
