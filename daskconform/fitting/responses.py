"""What is read from a fitted model for each row. Always floats, so that it can be saved and reduced."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from daskconform.data.block import own_copy

LossFunction: TypeAlias = Callable[[np.ndarray, np.ndarray], ArrayLike]
"""Takes y and a model's output for some rows, and gives a loss for each row."""


def call_loss(function: LossFunction, y: np.ndarray, output: np.ndarray) -> np.ndarray:
    losses = np.asarray(function(y.copy(), output), dtype=np.float64)
    if losses.shape != y.shape:
        raise ValueError(f"the function must give one loss a row, not shape {losses.shape} for {len(y)} rows")
    return losses


class Response:
    """A regressor's prediction."""

    outputs: tuple[str, ...] = ()  # the names along a last axis, where a row has several values

    def read(self, model: Any, X: Any, y: Any) -> np.ndarray:
        values = _one_per_row(model.predict(X), X)
        return values if values.dtype.kind == "f" else values.astype(np.float64)


def _one_per_row(prediction: Any, X: Any) -> np.ndarray:
    values = np.asarray(prediction)
    if values.shape not in ((X.shape[0],), (X.shape[0], 1)):
        raise ValueError(f"predict gave shape {values.shape} for {X.shape[0]} rows, not one value a row")
    return values.reshape(-1)


@dataclass
class Labels(Response):
    """The position in ``classes`` of a classifier's predicted label."""

    classes: np.ndarray

    def codes(self, labels: Any) -> np.ndarray:
        labels = np.asarray(labels)
        if labels.dtype == self.classes.dtype != object:  # where the classes are sorted, this is far quicker
            codes = self.classes[:-1].searchsorted(labels)
            if (self.classes[codes] == labels).all():
                return codes
        codes = pd.Index(self.classes, dtype=object).get_indexer(pd.Index(labels, dtype=object))
        if (codes < 0).any():
            raise ValueError(f"the label {labels[codes.argmin()]!r} is not one of y's")
        return codes

    def read(self, model: Any, X: Any, y: Any) -> np.ndarray:
        return self.codes(_one_per_row(model.predict(X), X)).astype(np.float64)

    def probabilities(self, model: Any, X: Any) -> np.ndarray:
        """Rows x classes. A class that the fit never saw has probability 0."""
        seen = np.asarray(model.predict_proba(X))
        probabilities = np.zeros((X.shape[0], len(self.classes)), dtype=seen.dtype if seen.dtype.kind == "f" else float)
        probabilities[:, self.codes(model.classes_)] = seen[:, : len(model.classes_)]
        return probabilities


class TrueProbability(Labels):
    """The probability given to each row's own label."""

    def read(self, model: Any, X: Any, y: Any) -> np.ndarray:
        return self.probabilities(model, X)[np.arange(len(y)), self.codes(y)]


@dataclass
class ProbabilityLoss(Labels):
    """Each row's loss, from a function of its class probabilities, so that those need not be kept.

    Without a function it is the Brier score: the squared distance from the row's own label, halved for two classes.
    """

    function: LossFunction | None = None

    def read(self, model: Any, X: Any, y: Any) -> np.ndarray:
        probabilities = self.probabilities(model, X)
        if self.function is None:
            probabilities[np.arange(len(y)), self.codes(y)] -= 1
            return np.square(probabilities).sum(axis=1) / (2 if len(self.classes) == 2 else 1)
        try:
            losses = call_loss(self.function, np.asarray(y), probabilities)
        except Exception as error:
            raise ValueError(f"the loss of its probabilities raised {type(error).__name__}: {error}") from error
        if np.isfinite(probabilities).all() and not np.isfinite(losses).all():
            raise ValueError("the loss of its probabilities is not finite")
        return losses


class DecisionScore(Labels):
    """A score that rises with the second of two classes. As in scikit-learn, a decision function is preferred."""

    @property
    def positive(self) -> object:
        return self.classes.tolist()[1]

    def read(self, model: Any, X: Any, y: Any) -> np.ndarray:
        if len(model.classes_) < 2:
            return np.zeros(X.shape[0])
        if not hasattr(model, "decision_function"):
            return self.probabilities(model, X)[:, 1]
        scores = _one_per_row(model.decision_function(X), X).astype(np.float64)
        return scores if self.codes(model.classes_)[1] == 1 else -scores


class Probabilities(Labels):
    """Each class's probability, then the position of the predicted label: at new rows, and only if ``labelled``."""

    def __init__(self, classes: np.ndarray, labelled: bool = True) -> None:
        super().__init__(classes)
        self.labelled = labelled
        self.outputs = (*(f"class {position}" for position in range(len(classes))), "label")

    def read(self, model: Any, X: Any, y: Any) -> np.ndarray:
        predicted = super().read(model, own_copy(X), y) if y is None and self.labelled else 0
        seen, columns = np.asarray(model.predict_proba(X)), self.codes(model.classes_)
        values, in_order = np.zeros((len(seen), len(self.outputs))), (columns == np.arange(len(columns))).all()
        values[:, slice(len(columns)) if in_order else columns] = seen[:, : len(columns)]  # a slice is far quicker
        values[:, -1] = predicted
        return values
