"""Which fold holds out each row: a function of the seed and the row's position alone."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from daskconform.data.seeds import generator
from daskconform.stats.compiled import kernel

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
        """The labels of whole runs before they are shuffled."""

    @cached_property
    def _key(self) -> np.uint64:
        return generator(self.seed, "folds").integers(2**64, dtype=np.uint64)

    def labels(self, start: int, stop: int) -> np.ndarray:
        first = start - start % RUN
        labels = self._in_order(first, min(stop + -stop % RUN, self.rows))
        _shuffle_runs(labels, first, self._key)
        return labels[start - first : stop - first]


@kernel()
def _shuffle_runs(labels: np.ndarray, first: int, key: np.uint64) -> None:
    """Fisher and Yates's shuffle, each draw being a hash of the key and a row's position (SplitMix64)."""
    for row in range(len(labels)):
        place = row % RUN
        mixed = key + np.uint64(first + row) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        other = row - place + np.int64(((mixed >> np.uint64(16)) * np.uint64(place + 1)) >> np.uint64(48))
        labels[row], labels[other] = labels[other], labels[row]


@dataclass
class RandomFolds(_Shuffled):
    """Folds whose sizes differ by at most one."""

    folds: int

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.rows // self.folds + (np.arange(self.folds) < self.rows % self.folds)

    def _in_order(self, start: int, stop: int) -> np.ndarray:
        cycle = (start + np.arange(min(self.folds, stop - start))) % self.folds
        return np.tile(cycle, (stop - start) // self.folds + 1)[: stop - start]


@dataclass
class RandomSplit(_Shuffled):
    training: int

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([self.rows - self.training])

    def _in_order(self, start: int, stop: int) -> np.ndarray:
        labels = np.zeros(stop - start, dtype=np.int64)
        for first in range(start, stop, RUN):
            count = min(first + RUN, stop) * self.training // self.rows - first * self.training // self.rows
            labels[first - start : first - start + count] = TRAINING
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
