"""One of a user's estimators, fitted on some of a table's columns and ready to predict from all of them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from daskconform.data.block import Features, own_copy
from daskconform.fitting.boosters import prediction_threads
from daskconform.fitting.introspection import classifies, final_step
from daskconform.fitting.models.arguments import NO_ARGUMENTS, FitArguments
from daskconform.fitting.models.encoded_labels import EncodedLabels, taking_labels
from daskconform.fitting.models.frozen import frozen_columns
from daskconform.fitting.models.leaving_out import Chained, HeldBetween, View, fit_left_out, leave_out
from daskconform.fitting.models.trees import Unchecked
from daskconform.fitting.responses import Response
from daskconform.runtime.context import task_cores


def _as_given(X: Features) -> Features:
    return X


@dataclass
class Model:
    """A fitted estimator, with the way that it is given its columns."""

    estimator: Any
    view: View = own_copy
    prefixes: tuple[int, ...] = ()  # the numbers of its Pipeline's leading runs of steps that other models share
    unchecked: bool = False  # a plain tree, which predicts without its input checks

    def inputs(self, X: Features, transformed: dict[int, Features]) -> tuple[Any, Features]:
        """What is left of the estimator after its shared first steps, and the rows of X as that is given them.

        ``transformed`` carries the output of shared first steps for these rows from one model to the next. Its
        negative keys are left to subclasses.
        """
        estimator: Any = Unchecked(self.estimator) if self.unchecked else self.estimator
        if self.prefixes:
            for stale in [number for number in transformed if number >= 0 and number not in self.prefixes]:
                del transformed[stale]
            for (_, step), prefix in zip(estimator.steps, self.prefixes, strict=False):
                if prefix not in transformed:
                    transformed[prefix] = X if step in (None, "passthrough") else step.transform(own_copy(X))
                X = transformed[prefix]
            estimator = _after(estimator, len(self.prefixes))
        return estimator, self.view(X)

    def read(
        self, response: Response, X: Features, y: np.ndarray | None, transformed: dict[int, Features]
    ) -> np.ndarray:
        """What ``response`` reads from the model for each row of X. For ``transformed``, see `inputs`."""
        estimator, features = self.inputs(X, transformed)
        if threads := prediction_threads(estimator, task_cores()):
            estimator = _WithKeywords(estimator, threads)
        return response.read(estimator, features, y)


@dataclass
class _WithKeywords:
    """A fitted model whose predictions are always asked for with some keywords."""

    model: Any
    keywords: dict[str, int]

    @property
    def classes_(self) -> np.ndarray:
        return self.model.classes_

    def predict(self, X: Features) -> np.ndarray:
        return self.model.predict(X, **self.keywords)

    def predict_proba(self, X: Features) -> np.ndarray:
        return self.model.predict_proba(X, **self.keywords)


def _after(pipeline: Pipeline, depth: int) -> Any:
    return pipeline.steps[-1][1] if depth == len(pipeline) - 1 else pipeline[depth:]


def fit_model(
    estimator: Any,
    X: Features,
    y: np.ndarray,
    seen: np.ndarray | None = None,
    unchecked: bool = False,
    arguments: FitArguments = NO_ARGUMENTS,
) -> Model:
    """Fit a fresh estimator, in place, on a copy of the columns that the mask ``seen`` marks (by default, all).

    A FrozenEstimator is only matched to the columns. ``unchecked`` skips the input checks of a plain tree.
    """
    if (columns := frozen_columns(estimator, X)) is None:
        return _fit_on_columns(estimator, X, y, seen, unchecked, arguments)
    model = _fit_on_columns(estimator, columns(X), y, None if seen is None else seen[columns.kept], False, arguments)
    return replace(model, view=columns if model.view is own_copy else Chained(columns, model.view))


def _fit_on_columns(
    estimator: Any, X: Features, y: np.ndarray, seen: np.ndarray | None, unchecked: bool, arguments: FitArguments
) -> Model:
    if isinstance(estimator, FrozenEstimator):
        return Model(estimator)
    if has_one_class(estimator, y):
        return Model(DummyClassifier().fit(X, y))
    view: View = _as_given if unchecked else own_copy
    held = None
    if seen is not None and not seen.all():
        estimator, view, held = leave_out(estimator, X, y, seen)
        unchecked = unchecked and bool(seen.any()) and not len(held)
    if unchecked:
        Unchecked(estimator).fit(view(X), y.copy())
        return Model(estimator, view, unchecked=True)
    estimator = taking_labels(estimator, y)
    if held is not None:
        return Model(*fit_left_out(estimator, view, held, X, y, arguments))
    arguments.fit(estimator, view(X), y)
    return Model(estimator, view)


def has_one_class(estimator: Any, y: np.ndarray) -> bool:
    """Whether a classifier is to be fitted on rows of one class. Most refuse, yet a random split can give such rows."""
    if not (y.ndim == 1 and len(y) and y[0] == y[-1] and (y == y[0]).all()):
        return False
    return classifies(estimator) and not isinstance(final_step(estimator), FrozenEstimator)


def predicting_step(fitted: Any) -> Any:
    """The last step of a fitted model, without the wrappers that fitting it here may have added."""
    if isinstance(fitted, Pipeline):
        return predicting_step(fitted.steps[-1][1])
    if isinstance(fitted, HeldBetween):
        return predicting_step(fitted.last)
    return predicting_step(fitted.estimator_) if isinstance(fitted, EncodedLabels) else fitted
