"""The losses of generalised linear models, as their derivatives with respect to each row's linear predictors.

``scores`` are those predictors, shaped (fits, outputs, rows). Only the multinomial has several outputs.
"""

import math
from abc import ABC, abstractmethod
from itertools import combinations, pairwise, starmap

import numpy as np


class Distribution(ABC):
    """The loss of one training set, whose weighted mean of y (or of each class's indicator) it is made from."""

    null_scores: np.ndarray  # (outputs,): the best fit that has only an intercept
    null_curvature: float  # the size of the second derivative there
    longest_step = 10.0  # a quadratic model of the loss means little beyond this change in a score

    @abstractmethod
    def derivatives(self, scores: np.ndarray, y: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        """Overwrite ``scores`` with the first derivatives. Return the curvatures of the fits at ``anchors``.

        Curvatures are (anchors, terms, rows), and never negative. Each term weighs the rows of one Gram matrix.
        """

    def hessian(self, grams: np.ndarray) -> np.ndarray:
        """The Hessian, (outputs * width, outputs * width), from the terms' Gram matrices, (terms, width, width)."""
        return grams[0]

    @property
    def n_terms(self) -> int:
        return max(math.comb(len(self.null_scores), 2), 1)


class Binomial(Distribution):
    """Logistic regression on two classes, which y holds as 0 and 1."""

    def __init__(self, shares: np.ndarray) -> None:
        self.null_scores, self.null_curvature = np.log(shares[1:] / shares[0]), float(shares.prod())

    def derivatives(self, scores: np.ndarray, y: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        # In place, since these few lines are a third of a pass.
        np.exp(np.negative(scores, out=scores), out=scores)
        scores += 1
        chosen = np.reciprocal(scores, out=scores)[anchors]
        scores -= y
        return chosen * (1 - chosen)


class Multinomial(Distribution):
    """Logistic regression with an output for each class, which y holds as its number.

    A row's Hessian is the sum over pairs of classes k and l of ``p_k p_l (e_k - e_l)(e_k - e_l)'``.
    """

    def __init__(self, shares: np.ndarray) -> None:
        self.null_scores = np.log(shares) - np.log(shares).mean()
        self.null_curvature = float((shares * (1 - shares)).max())
        self._first, self._second = np.array(list(combinations(range(len(shares)), 2))).T
        starts = np.searchsorted(self._first, range(len(shares))).tolist()
        self._terms = list(starmap(slice, pairwise(starts)))  # for each class, its pairs with the later ones

    def derivatives(self, scores: np.ndarray, y: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        scores -= scores.max(axis=1, keepdims=True)
        np.exp(scores, out=scores)
        scores *= 1 / scores.sum(axis=1, keepdims=True)
        chosen = scores[anchors]
        scores[:, y.astype(np.intp), np.arange(len(y))] -= 1
        curvatures = np.empty((len(anchors), self.n_terms, len(y)))
        for k, terms in enumerate(self._terms if len(anchors) else ()):
            np.multiply(chosen[:, k, None], chosen[:, k + 1 :], out=curvatures[:, terms])
        return curvatures

    def hessian(self, grams: np.ndarray) -> np.ndarray:
        classes, width = np.arange(len(self.null_scores)), grams.shape[1]
        blocks = np.zeros((len(classes), len(classes), width, width))
        blocks[self._first, self._second] = blocks[self._second, self._first] = -grams
        blocks[classes, classes] = -blocks.sum(axis=1)
        return blocks.transpose(0, 2, 1, 3).reshape(len(classes) * width, -1)


class Tweedie(Distribution):
    """Half the Tweedie deviance with a log link, for a power from 1 (Poisson) to 2 (gamma)."""

    def __init__(self, power: float, mean: float) -> None:
        self.power, self.null_scores, self.null_curvature = power, np.log([mean]), mean ** (2 - power)

    def derivatives(self, scores: np.ndarray, y: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        if self.power == 1:
            curvatures = np.exp(scores, out=scores)[anchors]
            scores -= y
            return curvatures
        falling = y * np.exp((1 - self.power) * scores)
        rising = np.exp((2 - self.power) * scores)
        np.subtract(rising, falling, out=scores)
        return (2 - self.power) * rising[anchors] + (self.power - 1) * falling[anchors]


class Normal(Distribution):
    """Half the squared error."""

    null_curvature, longest_step = 1.0, math.inf

    def __init__(self, mean: float) -> None:
        self.null_scores = np.array([mean])

    def derivatives(self, scores: np.ndarray, y: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        scores -= y
        return np.ones((len(anchors), *scores.shape[1:]))
