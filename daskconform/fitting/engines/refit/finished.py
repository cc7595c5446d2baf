"""Finished fits of users' estimators, failed or not, and the task output that several make."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from sklearn.frozen import FrozenEstimator

from daskconform.data.block import Features
from daskconform.errors import DaskconformError
from daskconform.fitting.engines.refit.model import describe
from daskconform.fitting.engines.refit.predictors import FittedModels, RowsToPredict
from daskconform.fitting.introspection import components
from daskconform.fitting.models.model import Model
from daskconform.fitting.predictions import FitOutput, Predictor, StoredPredictions
from daskconform.fitting.spec import FitInfo, FitSpec, cause_of
from daskconform.runtime.context import KILLS_WORKERS


@dataclass
class FinishedFit:
    """A fit with its positions and predictions for each target or, if there were no targets, its model."""

    info: FitInfo
    predictions: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    model: Model | None = None


def failed(spec: FitSpec, what: str, candidate: int, fold: int, error: Exception, X: Features = None) -> FinishedFit:
    """A fit, prediction or complexity that raised. Raises, unless failures are excluded."""
    named = isinstance(error, DaskconformError) and (what == "The prediction" or _has_frozen_step(spec, candidate))
    failure = error if named else spec.failure(what, candidate, fold, cause_of(error), X)
    if not spec.exclude:
        raise failure from (error.__cause__ if named else error)
    return FinishedFit(FitInfo(fold, candidate, error=str(failure)))


def _has_frozen_step(spec: FitSpec, candidate: int) -> bool:
    """Such a candidate's columns are checked when it is "fitted", by an error that is the user's to see."""
    family, member = spec.candidates.locate(candidate)
    return any(isinstance(part, FrozenEstimator) for _, part in components(family.template(member), frozen=True))


def died(spec: FitSpec, candidate: int, fold: int) -> FinishedFit:
    """A fit that kept killing its worker. Raises, unless failures are excluded."""
    failure = spec.failure("The fit", candidate, fold, KILLS_WORKERS)
    if not spec.exclude:
        raise failure
    return FinishedFit(FitInfo(fold, candidate, error=str(failure)))


def finish(
    spec: FitSpec,
    model: Model,
    info: FitInfo,
    targets: Mapping[str, RowsToPredict],
    sample: tuple[Features, np.ndarray],
) -> FinishedFit:
    """Predict the targets and measure the model. With no target, the X and y of ``sample`` show its precision."""
    what, fold, candidate = "The prediction", info.fold, info.candidate
    try:
        made = {name: (own.positions, own.predict(spec, model, candidate, fold)) for name, own in targets.items()}
        seen = [values for _, values in made.values()] or _try_predicting(spec, model, *sample)
        what = "The complexity"
        info = describe(spec, model, info._replace(single=any(values.dtype == np.float32 for values in seen)))
    except Exception as error:
        return failed(spec, what, candidate, fold, error)
    return FinishedFit(info, made, None if targets else model)


def _try_predicting(spec: FitSpec, model: Model, X: Features, y: np.ndarray) -> list[np.ndarray]:
    """Any real failure is met, and named, when the targets are predicted."""
    try:
        return [model.read(spec.response, X, y, {})]
    except Exception:
        return []


def as_output(fits: Sequence[FinishedFit]) -> FitOutput:
    """``fits`` are in order of fold."""
    predictors: list[Predictor] = []
    for fold, group in itertools.groupby([fit for fit in fits if not fit.info.error], key=lambda fit: fit.info.fold):
        own = list(group)
        candidates = np.array([fit.info.candidate for fit in own])
        for target, (positions, _) in own[0].predictions.items():
            values = np.stack([fit.predictions[target][1] for fit in own])
            predictors.append(StoredPredictions(target, fold, candidates, positions, values))
        if models := [fit.model for fit in own if fit.model is not None]:
            predictors.append(FittedModels(fold, candidates, models))
    return FitOutput(predictors, [fit.info for fit in fits])
