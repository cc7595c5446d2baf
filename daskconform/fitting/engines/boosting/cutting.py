"""Smaller ensembles cut from the largest, whose predictions each start from those of the next smaller."""

import copy
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from daskconform._compat.boosters import with_booster
from daskconform.data.block import Features
from daskconform.data.reading import with_pandas_names
from daskconform.fitting.engines.boosting.library import library_of
from daskconform.fitting.engines.refit.sharing import Unit
from daskconform.fitting.models.encoded_labels import EncodedLabels
from daskconform.fitting.models.model import Model, predicting_step
from daskconform.fitting.responses import DecisionScore, Response
from daskconform.fitting.seeding import clone

_STAGES = -1  # the key of the last ensemble's predictions among what models leave each other for the same rows


def unit_models(unit: Unit, fit: Callable[[int], Model]) -> list[Model]:
    """The model of each of the unit's candidates. ``fit`` is called for the largest, and for any that cannot be cut."""
    largest = fit(unit.candidates[0])
    smaller = [_cut(largest.estimator, size) for size in unit.sizes]
    if any(estimator is None for estimator in smaller):
        return [largest, *map(fit, unit.candidates[1:])]
    booster = predicting_step(largest.estimator)
    if smaller and (library := library_of(booster)) and library.predicts_in_stages(booster):
        sizes = tuple(sorted({booster.n_estimators, *unit.sizes}))
        largest = StagedModel(**vars(largest), ensemble=uuid.uuid4().hex, sizes=sizes)
    return [largest, *(replace(largest, estimator=estimator) for estimator in smaller)]


def _cut(fitted: Any, size: int) -> Any | None:
    """What a fit of ``size`` rounds would have been, or None if that cannot be told."""
    if library := library_of(fitted):
        booster = library.first_rounds(fitted, size)
        return None if booster is None else with_booster(fitted, booster, size)
    if type(fitted) not in (Pipeline, EncodedLabels):  # the constant that stands in where the rows have one class
        return None
    outer = copy.copy(fitted)
    if type(fitted) is Pipeline:
        name, last = fitted.steps[-1]
        outer.steps = [*fitted.steps[:-1], (name, inner := _cut(last, size))]
    else:
        outer.estimator = clone(fitted.estimator).set_params(n_estimators=size)
        outer.estimator_ = inner = _cut(fitted.estimator_, size)
    return None if inner is None else outer


@dataclass
class StagedModel(Model):
    """One of the models that were cut from an ``ensemble`` to the rising ``sizes``.

    The first of them to predict some rows does so for the smaller ones too.
    """

    ensemble: str = ""
    sizes: tuple[int, ...] = ()

    def read(
        self, response: Response, X: Features, y: np.ndarray | None, transformed: dict[int, Features]
    ) -> np.ndarray:
        if isinstance(response, DecisionScore):
            return super().read(response, X, y, transformed)
        booster = predicting_step(self.estimator)
        own = self.ensemble, booster.n_estimators
        if own not in transformed.get(_STAGES, ()):
            estimator, features = self.inputs(X, transformed)
            if type(estimator) is Pipeline and len(estimator) > 1:
                features = estimator[:-1].transform(features)
            library, sizes = library_of(booster), [size for size in self.sizes if size <= booster.n_estimators]
            assert library is not None
            stages = library.staged_predictions(booster, with_pandas_names(features), sizes)
            transformed[_STAGES] = {(self.ensemble, size): values for size, values in zip(sizes, stages, strict=True)}
        return response.read(_Predicted(transformed[_STAGES][own], getattr(self.estimator, "classes_", None)), X, y)


@dataclass
class _Predicted:
    """Stands in for an estimator whose booster gave ``values``: predictions, or the probabilities of ``classes_``."""

    values: np.ndarray
    classes_: np.ndarray | None

    def predict_proba(self, X: Features) -> np.ndarray:
        return np.column_stack([1 - self.values, self.values]) if self.values.ndim == 1 else self.values

    def predict(self, X: Features) -> np.ndarray:
        return self.values if self.classes_ is None else self.classes_[self.predict_proba(X).argmax(axis=1)]
