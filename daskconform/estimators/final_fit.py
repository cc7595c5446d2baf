"""An ordinary fitted estimator from all the rows, however many they are."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from daskconform.analyses.common.call import Call
from daskconform.data.folds import Unsplit
from daskconform.data.schema import Schema
from daskconform.engines.fits import Fits
from daskconform.engines.fitter import Fitter
from daskconform.engines.introspection import classifies, final_step
from daskconform.engines.linear.moments import Moments
from daskconform.engines.linear.part import LinearPart, Lines
from daskconform.engines.reader import MODELS
from daskconform.engines.refit.trees import TREES
from daskconform.engines.seeding import seeded_clone
from daskconform.engines.variants import Variants


def fit_on_all_rows(call: Call, template: Any, params: Mapping[str, Any], X: Any, y: Any) -> tuple[Any, Schema]:
    """Return the fitted estimator and its columns. A linear model of a Dask input comes from its moments."""
    estimator = seeded_clone(template, call.seed, params)
    table = call.table(X, y, classes=classifies(estimator))
    recipe = call.recipe(Variants.of(estimator, role="candidate"), Unsplit(table.rows))
    recipe.shortcuts &= table.lazy and not isinstance(estimator, TREES)  # their shortcut drops the columns' names
    with call.running() as run:
        fitted = Fitter(Fits(recipe, table, held_out=False, keep_models=True)).fit(run)
        (outcome,) = fitted.new.detached(run).outcomes[0, None]
        (part,) = outcome.parts[MODELS]
        if not isinstance(part, LinearPart):
            return part.models[0].estimator, table.schema
        (moments,) = run.fetch([fitted.memo["linear"]])[0]
    _set_fit(estimator, part.lines, moments, table.schema)
    return estimator, table.schema


def _set_fit(estimator: Any, lines: Lines, moments: Moments, schema: Schema) -> None:
    """Give a linear model, bare or behind a StandardScaler, the attributes that its own ``fit`` would."""
    steps = [step for _, step in estimator.steps] if isinstance(estimator, Pipeline) else [estimator]
    shift, scale = np.zeros(schema.width), np.ones(schema.width)
    if len(steps) == 2:
        scaler, variance = steps[0], moments.x_variance
        shift = moments.x_mean if scaler.with_mean else shift
        scale = np.where(variance > 0, np.sqrt(variance), 1.0) if scaler.with_std else scale
        scaler.mean_ = moments.x_mean if scaler.with_mean or scaler.with_std else None
        scaler.var_, scaler.scale_ = (variance, scale) if scaler.with_std else (None, None)
        scaler.n_samples_seen_ = moments.n
    model, coef = final_step(estimator), lines.coef[0, 0]
    model.coef_ = coef * scale
    model.intercept_ = float(lines.level[0, 0] + (shift - lines.centre) @ coef)
    for step in steps:
        step.n_features_in_ = schema.width
    if schema.feature_names is not None:
        steps[0].feature_names_in_ = schema.feature_names
