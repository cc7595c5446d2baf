"""From `--model`, `--param` and `--grid` to estimators that can take the data."""

import ast
import difflib
import inspect
import os
import pkgutil
import re
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import get_tags

from daskconform.cli.arguments import ModelRequest
from daskconform.cli.catalogue import QUANTILE_PARAMETERS, SHORT_NAMES, scaled_defaults
from daskconform.cli.files.options import quoted
from daskconform.cli.loaded import LoadedData
from daskconform.data.types import Estimator
from daskconform.errors import DaskconformWarning, InputError
from daskconform.fitting.boosters import booster_library
from daskconform.fitting.introspection import offers
from daskconform.fitting.seeding import clone

MODEL_STEP = "model"
MAX_CATEGORIES = 100
MAX_GRID_VALUES = 100_000
_WORDS = {"none": None, "true": True, "false": False, "inf": float("inf")}


@dataclass(frozen=True)
class ChosenModel:
    """An estimator as the user asked for it. One that is `ready` was built by the user, and gets the data as read.

    `scaled_penalty` says that a default penalty was taken from the target's spread.
    """

    estimator: Estimator
    grid: dict[str, Sequence[object]]
    standardise: bool
    ready: bool
    scaled_penalty: bool

    @property
    def classifies(self) -> bool:
        return hasattr(self.estimator, "__sklearn_tags__") and is_classifier(self.estimator)

    def for_data(self, data: LoadedData) -> Estimator:
        """The estimator to analyse: `with_steps`, and fitted to the logarithm of the target if that was asked."""
        if not data.log_target:
            return self.with_steps(data)
        return TransformedTargetRegressor(self.with_steps(data), func=np.log, inverse_func=np.exp)

    def for_quantile(self, data: LoadedData, quantile: float) -> Estimator:
        """A model of one quantile of the target: this one if it is a booster, and else histogram boosting."""
        known = type(self.estimator).__name__ in QUANTILE_PARAMETERS
        booster: Any = clone(self.estimator) if known else HistGradientBoostingRegressor()
        loss, pinball, level = QUANTILE_PARAMETERS[type(booster).__name__]
        booster.set_params(**{loss: pinball, level: quantile})
        return replace(self, estimator=booster, standardise=False, ready=self.ready and known).for_data(data)

    def with_steps(self, data: LoadedData) -> Estimator:
        """The estimator behind just the steps that the data need: encoding, imputing and scaling."""
        if self.ready:
            return self.estimator
        steps: list[tuple[str, object]] = []
        takes_missing = hasattr(self.estimator, "__sklearn_tags__") and get_tags(self.estimator).input_tags.allow_nan
        # XGBoost and LightGBM refuse some characters in names, which this step's array does not have.
        odd_names = any(re.search(r'[][<{}":,]', column.name) for column in data.features)
        if data.text or (odd_names and booster_library(self.estimator)):
            categories = OneHotEncoder(
                handle_unknown="infrequent_if_exist", max_categories=MAX_CATEGORIES, sparse_output=False
            )
            steps.append(("encode", ColumnTransformer([("text", categories, data.text)], remainder="passthrough")))
        if data.has_missing and not takes_missing:
            steps.append(("fill", SimpleImputer(add_indicator=True, keep_empty_features=True)))
        if self.standardise:
            steps.append(("scale", StandardScaler()))
        return Pipeline([*steps, (MODEL_STEP, self.estimator)]) if steps else self.estimator


def resolve(request: ModelRequest, data: LoadedData | None = None, *, classes: bool) -> ChosenModel:
    """Build the estimator, for a target of `classes` or of numbers. Default penalties follow the `data`."""
    params = {name: _value(text) for name, text in assignments(request.param, "--param").items()}
    grid = {name: _values(text) for name, text in assignments(request.grid, "--grid").items()}
    if both := params.keys() & grid.keys():
        raise InputError(f"{both.pop()} is given to both --param and --grid.")
    short_name = request.name.lower().replace("_", "-").replace("elasticnet", "elastic-net")
    short = SHORT_NAMES.get(short_name)
    path: str | None = request.name
    scaled: dict[str, float] = {}
    if short:
        path = short.classifier if classes else short.regressor or short.classifier
        if path is None:
            able = ", ".join(name for name, other in SHORT_NAMES.items() if other.classifier)
            raise InputError(f"The target holds classes, and {request.name} predicts numbers. Choose from {able}.")
        params = {name: value for name, value in short.defaults if name not in grid} | params
        if data and not classes:
            scaled = scaled_defaults(short_name, params | grid, data.spread, data.rows, len(data.features))
            params |= scaled
    found = _imported(path or request.name)
    is_class = inspect.isclass(found)
    try:
        if is_class or not hasattr(found, "fit"):
            estimator = found(**{name: values[0] for name, values in grid.items() if is_class}, **params)
        else:
            estimator = clone(found).set_params(**params) if params else found
    except (TypeError, ValueError) as error:
        raise InputError(f"--model {request.name}: {error}") from None
    if not (hasattr(estimator, "fit") and offers(estimator, "predict")):
        raise InputError(f"--model {request.name} is not an estimator: it needs fit and predict.")
    if is_class and booster_library(estimator):
        _warn_of_misspelling([*params, *grid], [*found().get_params()], request.name)
    scaled_penalty = bool(scaled) and short_name != "boosting"
    model = ChosenModel(estimator, grid, bool(short and short.standardise), not is_class, scaled_penalty)
    if classes and not model.classifies:
        raise InputError(f"The target holds classes, and {request.name} is not a classifier.")
    return model


def _warn_of_misspelling(given: list[str], known: list[str], model: str) -> None:
    """Boosters take any name, since they list only some of their parameters, and ignore those that they lack."""
    for name in set(given) - set(known):
        for close in difflib.get_close_matches(name, known, 1, cutoff=0.82):
            message = f"{model} ignores a parameter that it does not know. By {quoted(name)}, did you mean {close}?"
            warnings.warn(message, DaskconformWarning, stacklevel=2)


def _imported(path: str) -> Any:
    if not re.search("[.:]", path):
        close = difflib.get_close_matches(path.lower(), SHORT_NAMES, 1)
        raise InputError(
            f"--model {quoted(path)} is unknown{f' (did you mean {close[0]}?)' if close else ''}. "
            f"Give one of {', '.join(SHORT_NAMES)}, or an import path such as sklearn.svm.LinearSVR."
        )
    # Last on the path, so that a stray file in the folder shadows no installed package.
    if not path.startswith(("sklearn.", "daskconform.")) and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"--model {path} cannot be imported: {error}") from None


def assignments(texts: list[str], flag: str) -> dict[str, str]:
    """Split the NAME=VALUE texts of a repeated option."""
    found: dict[str, str] = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise InputError(f"{flag} expects NAME=VALUE, not {quoted(text)}.")
        if name in found:
            raise InputError(f"{flag} gives {name} twice.")
        found[name] = value
    return found


def _value(text: str) -> object:
    """Read a Python literal; a bare word is a string."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _values(text: str) -> Sequence[object]:
    """Read `1,2,5`, `1..8` or `log:FIRST:LAST:COUNT`."""
    if ends := re.fullmatch(r"(-?\d+)\.\.(-?\d+)", text):
        _check_count(int(ends[2]) - int(ends[1]) + 1, text)
        return list(range(int(ends[1]), int(ends[2]) + 1))
    if text.startswith("log:"):
        match [_value(part) for part in text.split(":")[1:]]:
            case [int() | float() as first, int() | float() as last, int() as count] if first > 0 < last:
                _check_count(count, text)
                return [float(f"{value:.10g}") for value in np.geomspace(first, last, count)]
        raise InputError(f"--grid expects log:FIRST:LAST:COUNT with positive numbers, not {quoted(text)}.")
    # A comma inside brackets, as in (50,50), parts no values.
    return [_value(item.strip()) for item in re.findall(r"(?:[(\[{][^)\]}]*[)\]}]|[^,])+", text)]


def _check_count(count: int, text: str) -> None:
    if not 1 <= count <= MAX_GRID_VALUES:
        raise InputError(
            f"--grid takes from 1 to {MAX_GRID_VALUES:,} values, and {quoted(text)} gives {max(count, 0):,}."
        )
