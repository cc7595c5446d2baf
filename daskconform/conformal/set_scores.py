"""Conformity scores for classes: how badly a label suits a classifier's probabilities."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real

import numpy as np

from daskconform.analysis import checks
from daskconform.data.block import Features
from daskconform.data.digest import row_hashes
from daskconform.data.row_keys import scrambled
from daskconform.data.seeds import derived_seed
from daskconform.errors import InputError
from daskconform.stats.label_ranks import likelier_than, likelier_than_each


class SetScore(ABC):
    """``probabilities`` are rows x classes. ``shares`` has each row's draw from [0, 1), or is 0 if none is needed."""

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def shares(self, X: Features, seed: int) -> np.ndarray:
        return np.zeros(X.shape[0])

    @abstractmethod
    def of_labels(self, probabilities: np.ndarray, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The score of each calibration row's own label, which is given as its position among the classes."""

    @abstractmethod
    def of_classes(self, probabilities: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The score of every class at each new row: rows x classes."""


@dataclass(frozen=True)
class LAC(SetScore):
    """The least ambiguous classifier: 1 - p(label | x)."""

    def of_labels(self, probabilities: np.ndarray, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return 1 - probabilities[np.arange(len(labels)), labels]

    def of_classes(self, probabilities: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return 1 - probabilities


@dataclass(frozen=True)
class APS(SetScore):
    """Adaptive prediction sets: the probability of the likelier labels, plus a uniform share of the label's own.

    Of equally likely labels, the first in the order of the classes counts as the likelier.
    """

    def shares(self, X: Features, seed: int) -> np.ndarray:
        """They follow from a row's content, so it gets the same set in any batch.

        Calibration rows draw in the same way. The score is then one fixed function of a row and its label, and covers
        for every seed, even where few distinct rows, and so few draws, come again and again.
        """
        return (scrambled(row_hashes(X), derived_seed(seed, "adaptive scores")) >> 11) / 2**53

    def of_labels(self, probabilities: np.ndarray, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
        (mass, count), own = likelier_than(probabilities, labels), probabilities[np.arange(len(labels)), labels]
        return mass + shares * own + self._penalties(count + 1)

    def of_classes(self, probabilities: np.ndarray, shares: np.ndarray) -> np.ndarray:
        mass, count = likelier_than_each(probabilities)
        return mass + shares[:, None] * probabilities + self._penalties(count + 1)

    def _penalties(self, ranks: np.ndarray) -> np.ndarray | float:
        """What is added for labels of these ranks, where the likeliest has rank 1."""
        return 0.0


@dataclass(frozen=True)
class RAPS(APS):
    """Regularised adaptive prediction sets: the score of ``"aps"``, with a penalty that keeps unlikely labels out.

    ``score="raps"`` stands for the defaults. Choose other constants without looking at the calibration rows.

    Parameters
    ----------
    penalty : float, default 0.01
        What each rank past ``free_ranks`` adds to a label's score.
    free_ranks : int, default 5
        How many of a row's likeliest labels have no penalty.
    """

    penalty: float = 0.01
    free_ranks: int = 5

    def __post_init__(self) -> None:
        if not (isinstance(self.penalty, Real) and 0 <= self.penalty < math.inf):
            raise InputError(f"RAPS's penalty must be a finite number of at least 0, not {self.penalty!r}.")
        object.__setattr__(self, "penalty", float(self.penalty))
        object.__setattr__(self, "free_ranks", checks.whole_number("RAPS's free_ranks", self.free_ranks, 0))

    def _penalties(self, ranks: np.ndarray) -> np.ndarray:
        return self.penalty * np.maximum(ranks - self.free_ranks, 0)


def check_set_score(score: object) -> SetScore:
    """The ``score`` argument of class sets."""
    named = {own.name: own for own in (LAC(), APS(), RAPS())}
    if isinstance(score, str) and score in named:
        return named[score]
    if not isinstance(score, SetScore):
        raise InputError(f"score must be 'lac', 'aps', 'raps' or dc.RAPS(...) for class sets, not {score!r}.")
    return score
