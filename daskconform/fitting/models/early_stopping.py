"""An evaluation set, from a fit's own training rows, for a booster that is set to stop early and was given none."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import sklearn
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from daskconform.data.block import Block, Features, Vector, take_rows
from daskconform.data.reading import with_pandas_names
from daskconform.data.row_keys import group_keys, time_numbers
from daskconform.data.seeds import generator
from daskconform.errors import InputError
from daskconform.fitting.boosters import booster_library, booster_seed, class_weighted
from daskconform.fitting.introspection import classifies
from daskconform.fitting.models.encoded_labels import EncodedLabels
from daskconform.fitting.seeding import clone

SHARE = 0.1

# LightGBM's aliases for the number of rounds to wait, then CatBoost's other ways to ask.
_PATIENCE = {"early_stopping_rounds", "early_stopping_round", "early_stopping", "n_iter_no_change"}
_PATIENCE |= {"od_wait", "od_pval"}
_CATBOOST_COLUMNS = ("cat_features", "text_features", "embedding_features")

Keywords: TypeAlias = Mapping[str, Any]
BoosterFit: TypeAlias = Callable[[Any, Features, np.ndarray, Keywords], None]
"""Fits a bare booster in place, given X, y and the keywords of its ``fit``."""


def stops_early(estimator: Any, keywords: Keywords) -> bool:
    """Whether an estimator ends in a booster that is set to stop early, and ``fit``'s keywords have no set for that."""
    while not booster_library(estimator):
        if type(estimator) is Pipeline:
            estimator = estimator.steps[-1][1]
        elif type(estimator) in (EncodedLabels, TransformedTargetRegressor):
            estimator = estimator.estimator if type(estimator) is EncodedLabels else estimator.regressor
        else:
            return False
    given = estimator.get_params(deep=False) | {name.rpartition("__")[2]: value for name, value in keywords.items()}
    if given.get("eval_set") is not None or given.get("eval_X") is not None or given.get("eval_fraction"):
        return False
    by_callback = any(type(own).__name__.strip("_").startswith("EarlyStopping") for own in given.get("callbacks") or ())
    return by_callback or given.get("od_type") == "Iter" or any((given.get(name) or 0) > 0 for name in _PATIENCE)


def evaluation_rows(booster: Any, y: np.ndarray, columns: Mapping[str, Vector]) -> np.ndarray:
    """A mask of the training rows that a booster is evaluated on instead: a tenth, drawn by its own seed.

    By the row ``columns``, these are a tenth of the groups, or the latest times. A class is never left without
    training rows.
    """
    units: np.ndarray | None  # each row's time or group
    if "time" in columns:
        units = time_numbers(columns["time"])
        held = units >= np.quantile(units, 1 - SHARE, method="higher")
        held &= units > units.min()
    else:
        rows = Block(np.empty((len(y), 0)), y, 0, columns)
        units = np.unique(group_keys(rows), return_inverse=True)[1] if "groups" in columns else None
        count = len(y) if units is None else int(units.max()) + 1
        held = np.arange(count) < math.ceil(SHARE * count)
        seed = booster_seed(booster)
        generator(seed % 2**32 if isinstance(seed, Integral) else 0, "evaluation set").shuffle(held)
        held = held if units is None else held[units]
    if classifies(booster):
        unseen = ~pd.Series(y).isin(pd.unique(y[~held])).to_numpy()
        held &= ~(unseen if units is None else np.isin(units, units[unseen]))
    if held.all() or not held.any():
        raise InputError(
            f"{type(booster).__name__} is set to stop early, but a fit's {len(y):,} training rows are too few, or have "
            "too few groups or times, to spare an evaluation set. Turn early stopping off."
        )
    return held


def fit_stopping_early(
    estimator: Any, X: Features, y: np.ndarray, keywords: Keywords, columns: Mapping[str, Vector]
) -> None:
    """Fit in place an estimator for which `stops_early` holds. Steps before the booster learn from all the rows."""
    fit_around_booster(estimator, X, y, keywords, partial(_fit_with_evaluation, columns=columns))


def fit_around_booster(estimator: Any, X: Features, y: np.ndarray, keywords: Keywords, fit: BoosterFit) -> None:
    """Fit in place the Pipelines and wrappers around a booster, and leave the booster itself to ``fit``."""
    if type(estimator) is Pipeline:
        first, (name, last) = estimator[:-1], estimator.steps[-1]
        if sklearn.get_config()["enable_metadata_routing"]:
            own, others = _requested(last, "fit", keywords), _requested(first, "fit_transform", keywords)
        else:
            lead = f"{name}__"
            own = {key.removeprefix(lead): value for key, value in keywords.items() if key.startswith(lead)}
            others = {key: value for key, value in keywords.items() if not key.startswith(lead)}
        if len(first):
            X = first.fit_transform(X, y.copy(), **others)
            estimator.steps = [*first.steps, (name, last)]
        fit_around_booster(last, X, y, own, fit)
    elif type(estimator) is EncodedLabels:
        codes = estimator.learn_labels(y)
        fit_around_booster(estimator.estimator_, X, codes, keywords, fit)
    elif type(estimator) is TransformedTargetRegressor:
        regressor = estimator.regressor
        estimator.set_params(regressor=DummyRegressor()).fit(X, y)
        estimator.regressor, estimator.regressor_ = regressor, clone(regressor)
        transformed = np.asarray(estimator.transformer_.transform(y.reshape(len(y), -1))).reshape(y.shape)
        fit_around_booster(estimator.regressor_, X, transformed, keywords, fit)
    else:
        fit(estimator, X, y, keywords)


def _requested(step: object, method: str, keywords: Keywords) -> dict[str, Any]:
    return {key: keywords[key] for key in get_routing_for_object(step).consumes(method, keywords)} if keywords else {}


def _fit_with_evaluation(
    booster: Any, X: Features, y: np.ndarray, keywords: Keywords, columns: Mapping[str, Vector]
) -> None:
    held, keywords, X = evaluation_rows(booster, y, columns), dict(keywords), with_pandas_names(X)
    X_held, y_held, weights = take_rows(X, np.flatnonzero(held)), y[held], keywords.get("sample_weight")
    if weights is not None:
        keywords["sample_weight"], weights = weights[~held], weights[held]
    library = booster_library(booster)
    if library == "xgboost":
        extra = {"eval_set": [(X_held, y_held)], "sample_weight_eval_set": [weights], "verbose": False}
    elif library == "lightgbm":
        # LightGBM 4.7 deprecates eval_set for eval_X and eval_y, but does not encode the labels in eval_y.
        numbered = not classifies(booster) or set(pd.unique(y)) == set(range(len(pd.unique(y))))
        apart = numbered and "eval_X" in inspect.signature(booster.fit).parameters
        extra = {"eval_X": X_held, "eval_y": y_held} if apart else {"eval_set": [(X_held, y_held)]}
        if (weights := class_weighted(booster, y_held, weights)) is not None:
            extra["eval_sample_weight"] = [weights]
    else:
        from catboost import Pool

        given = booster.get_params() | keywords
        kinds = {name: given.get(name) for name in _CATBOOST_COLUMNS}
        extra = {"eval_set": Pool(X_held, y_held, weight=weights, **kinds)}
    booster.fit(take_rows(X, np.flatnonzero(~held)), y[~held], **extra | keywords)
