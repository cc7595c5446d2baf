"""Fitted linear and logistic regressions, which predict by one product without copying rows, and their engine."""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress

import numpy as np
from sklearn import linear_model
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from daskconform.data.block import Block
from daskconform.data.schema import Schema
from daskconform.fitting.candidates import Listed
from daskconform.fitting.engines.base import Engine
from daskconform.fitting.engines.transformed import wants_predictions_only
from daskconform.fitting.predictions import FitOutput, Index, Predictor
from daskconform.fitting.responses import Probabilities, Response
from daskconform.fitting.results import by_panel
from daskconform.fitting.spec import FitSpec
from daskconform.runtime.run import Run, Step
from daskconform.stats.compiled import kernel

_NAMES = "LinearRegression Ridge RidgeCV Lasso LassoCV ElasticNet ElasticNetCV HuberRegressor QuantileRegressor"
_LINEAR = tuple(getattr(linear_model, name) for name in _NAMES.split())


class FrozenLinearEngine(Engine):
    """It covers the frozen models that `is_one_product` accepts, and has nothing to fit."""

    name = "linear"
    takes_weights = takes_fit_params = True  # a frozen model ignores both

    def covers(self) -> np.ndarray:
        spec, covered = self.spec, np.zeros(len(self.spec.candidates), dtype=bool)
        if wants_predictions_only(spec) or (spec.shortcuts and type(spec.response) is Probabilities):
            covered[list(self._models)] = True
        return covered

    def steps(self, candidates: np.ndarray) -> list[Step[object]]:
        return [Step("fitting", partial(self._add, candidates))]

    @cached_property
    def _models(self) -> dict[int, BaseEstimator]:
        spec = self.spec
        return {
            candidate: model
            for family, span in spec.candidates.spans()
            if isinstance(family, Listed)
            for candidate, model in enumerate(family.templates(), span.start)
            if type(model) is FrozenEstimator and is_one_product(model, spec.schema, spec.response)
        }

    def _add(self, candidates: np.ndarray, run: Run) -> None:
        fitted = self.results(run)
        for panel, own in by_panel(fitted.take(self.name, candidates)):
            models = linear_models(own, [[self._models[candidate] for candidate in own.tolist()]], self.spec.response)
            fitted.add(panel, run.share(FitOutput([models])))


def is_one_product(model: BaseEstimator, schema: Schema, response: Response) -> bool:
    """Whether `linear_models` gives this response of a model. It must be fitted on just these columns, in order."""
    model = model.estimator if type(model) is FrozenEstimator else model
    if type(response) is Probabilities:
        is_known, outputs = _is_softmax(model, response.classes), np.shape(getattr(model, "intercept_", []))
    else:
        is_known, outputs = type(response) is Response and type(model) in _LINEAR, ()
    if not (is_known and schema.numeric.all()):
        return False
    coef, names = np.asarray(getattr(model, "coef_", None)), schema.feature_names
    same_names = list(getattr(model, "feature_names_in_", [])) == ([] if names is None else list(names))
    return same_names and coef.shape == (*outputs, schema.width) and coef.dtype == np.float64


def _is_softmax(model: BaseEstimator, classes: np.ndarray) -> bool:
    if type(model) is not linear_model.LogisticRegression or not np.array_equal(
        getattr(model, "classes_", []), classes
    ):
        return False
    # Before scikit-learn 1.8, either of these could choose another link.
    by_default = getattr(model, "multi_class", "auto") in ("auto", "deprecated")
    return by_default and (len(classes) == 2 or model.solver != "liblinear")


@dataclass
class LinearModels(Predictor):
    """For each fit, the model of each of some candidates. If there is just one such list, it serves every fit."""

    candidates: np.ndarray
    models: list[list[BaseEstimator]]

    fold = table = None
    checked = False
    costly = True  # no copy is made that a cache should hold, so long batches are quicker

    def __post_init__(self) -> None:
        self._coef = np.array([[model.coef_ for model in fit] for fit in self.models])
        self._intercept = np.array([[model.intercept_ for model in fit] for fit in self.models], dtype=np.float64)

    def only(self, wanted: np.ndarray) -> Predictor:
        return type(self)(self.candidates[wanted], [list(compress(fit, wanted)) for fit in self.models])

    def fill(self, spec: FitSpec, block: Block, rows: Index, folds: range, where: Index, out: np.ndarray) -> None:
        fits = slice(None) if len(self.models) == 1 else slice(folds.start, folds.stop)
        # To predict the rows between those wanted is quicker than to copy the wanted ones.
        span = rows if isinstance(rows, slice) else slice(rows.min(), rows.max() + 1)
        coef, X = self._coef[fits], block.matrix()[span]
        with np.errstate(all="ignore"):  # the reader names the row and column
            values = (coef.reshape(-1, X.shape[1]) @ X.T).reshape(*coef.shape[:2], -1)
            values += self._intercept[fits].reshape(*coef.shape[:2], 1)
        is_whole = isinstance(rows, slice) or (len(rows) == len(X) and spec.split.n_folds == 1)
        out[:, where] = values if is_whole else values.take(rows - span.start, axis=2)

    def estimator(self, spec: FitSpec, candidate: int, fold: int) -> BaseEstimator:
        return self.models[min(fold, len(self.models) - 1)][self.candidates.tolist().index(candidate)]


class LogisticModel(LinearModels):
    """One logistic regression, whose response is `Probabilities`."""

    costly = False

    def fill(self, spec: FitSpec, block: Block, rows: Index, folds: range, where: Index, out: np.ndarray) -> None:
        coef, intercept, values = self._coef[0, 0], self._intercept[0, 0], out[0, 0]
        if len(coef) == 1:  # the first of two classes has a logit of 0
            coef, intercept = np.vstack([0 * coef, coef]), np.append(0.0, intercept)
        X = block.matrix()
        with np.errstate(all="ignore"):
            logits = (X[rows] if isinstance(rows, slice) else X.take(rows, axis=0)) @ coef.T
            values[:, -1] = _subtract_largest(logits, intercept)
            _divide_by_sum(np.exp(logits, out=logits), values)


def linear_models(candidates: np.ndarray, models: list[list[BaseEstimator]], response: Response) -> LinearModels:
    """The predictor of models that `is_one_product` accepts."""
    return (LogisticModel if type(response) is Probabilities else LinearModels)(candidates, models)


@kernel()
def _subtract_largest(logits: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    """Add the intercept to rows x classes, and subtract each row's largest value. Returns where that is."""
    labels = np.zeros(len(logits), np.int64)
    for row in range(len(logits)):
        largest, label = -np.inf, 0
        for column in range(len(intercept)):
            value = logits[row, column] + intercept[column]
            largest, label = (value, column) if value > largest else (largest, label)
        for column in range(len(intercept)):
            logits[row, column] = logits[row, column] + intercept[column] - largest
        labels[row] = label
    return labels


@kernel(fastmath={"reassoc"})
def _divide_by_sum(odds: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(odds)):
        total = 0.0
        for column in range(odds.shape[1]):
            total += odds[row, column]
        for column in range(odds.shape[1]):
            out[row, column] = odds[row, column] * (1 / total)
