"""How each kind of step learns from batches. A step sees whole passes over them until it is done."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import kernel_approximation, preprocessing, random_projection
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags

from daskconform.errors import InputError

# Their fit reads only the number of columns, unless a parameter has the value given here.
_NEED_ONLY_WIDTH: dict[type, dict[str, str]] = {
    preprocessing.PolynomialFeatures: {},
    kernel_approximation.PolynomialCountSketch: {},
    kernel_approximation.SkewedChi2Sampler: {},
    kernel_approximation.RBFSampler: {"gamma": "scale"},
    random_projection.GaussianRandomProjection: {"n_components": "auto"},
    random_projection.SparseRandomProjection: {"n_components": "auto"},
}


class Trainer:
    """Fits ``estimator`` in place, in ``passes`` over the batches. This base is for a step that needs no pass."""

    def __init__(self, estimator: Any, passes: int = 0) -> None:
        self.estimator, self.passes, self._ready = estimator, passes, False

    def learn(self, X: Any, y: np.ndarray) -> None:
        """Take one batch, while ``passes`` remain."""
        raise NotImplementedError

    def end_pass(self) -> None:
        self.passes -= 1

    def fitted(self, X: Any, y: np.ndarray) -> Any:
        """The estimator, once no pass remains. Any batch shows it the form of its input."""
        if not self._ready:
            self._finish(X, y)
            self._ready = True
        return self.estimator

    def _finish(self, X: Any, y: np.ndarray) -> None:
        self.estimator.fit(X.copy(), y)


class PartialFitTrainer(Trainer):
    """An estimator with ``partial_fit``, which is given the keywords in ``options``."""

    def __init__(self, estimator: Any, passes: int = 1) -> None:
        super().__init__(estimator, passes)
        self.options: dict[str, Any] = {}
        self._ready = True

    def learn(self, X: Any, y: np.ndarray) -> None:
        self.estimator.partial_fit(X, y, **self.options)


class _EncoderTrainer(Trainer):
    """An encoder, fitted on the few rows in which some column first takes a value."""

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator, 1)
        self._rows: Any = None

    def learn(self, X: Any, y: np.ndarray) -> None:
        if sparse.issparse(X):
            raise InputError(f"Streamed cannot train {type(self.estimator).__name__} on sparse input.")
        if self._rows is not None:
            X = pd.concat([self._rows, X]) if isinstance(X, pd.DataFrame) else np.concatenate([self._rows, X])
        repeats = [column.duplicated().to_numpy() for _, column in self._values_to_show(pd.DataFrame(X)).items()]
        self._rows = _safe_indexing(X, np.flatnonzero(~np.all(repeats, axis=0)))

    def _values_to_show(self, frame: pd.DataFrame) -> pd.DataFrame:
        """What the step learns from in each cell. The rows that are kept show each column's every such value."""
        return frame

    def _finish(self, X: Any, y: np.ndarray) -> None:
        self.estimator.fit(self._rows)
        self._rows = None


class _ImputerTrainer(_EncoderTrainer):
    """An imputer, fitted on rows that show which columns have missing and present values, then given the means."""

    _sums: Any = 0.0
    _counts: Any = 0

    def learn(self, X: Any, y: np.ndarray) -> None:
        super().learn(X, y)
        if self.estimator.strategy == "mean":
            values = pd.DataFrame(X).to_numpy(dtype=np.float64, na_value=np.nan)
            self._sums = self._sums + np.nansum(values, axis=0)
            self._counts = self._counts + (~np.isnan(values)).sum(axis=0)

    def _values_to_show(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.isna()

    def _finish(self, X: Any, y: np.ndarray) -> None:
        super()._finish(X, y)
        if self.estimator.strategy == "mean":
            seen = self._counts > 0
            self.estimator.statistics_[seen] = self._sums[seen] / self._counts[seen]


class _PipelineTrainer(Trainer):
    """A Pipeline: each step learns from the output of the finished steps before it."""

    def __init__(self, pipeline: Pipeline, steps: list[Trainer]) -> None:
        super().__init__(pipeline, sum(step.passes for step in steps))
        self._steps = steps

    def learn(self, X: Any, y: np.ndarray) -> None:
        for step in self._steps:
            if step.passes:
                step.learn(X, y)
                return
            X = step.fitted(X, y).transform(X)

    def end_pass(self) -> None:
        super().end_pass()
        next(step for step in self._steps if step.passes).end_pass()

    def _finish(self, X: Any, y: np.ndarray) -> None:
        for step in self._steps:
            X = step.fitted(X, y).transform(X.copy())


class _ColumnsTrainer(Trainer):
    """A ColumnTransformer: its parts learn side by side."""

    def __init__(self, transformer: ColumnTransformer, parts: dict[str, Trainer]) -> None:
        super().__init__(transformer, max((part.passes for part in parts.values()), default=0))
        self._parts = parts
        self._columns: dict[str, Any] | None = None

    def _inputs(self, X: Any) -> dict[str, Any]:
        """The input of each part that has any columns."""
        if self._columns is None:
            idle = [(name, "drop", columns) for name, _, columns in self.estimator.transformers]
            found = ColumnTransformer(idle).fit(X).transformers_
            self._columns = {name: columns for name, _, columns in found if name in self._parts}
        inputs = {name: _safe_indexing(X, columns, axis=1) for name, columns in self._columns.items()}
        return {name: own.copy() for name, own in inputs.items() if own.shape[1:] != (0,)}

    def learn(self, X: Any, y: np.ndarray) -> None:
        for name, own in self._inputs(X).items():
            if self._parts[name].passes:
                self._parts[name].learn(own, y)

    def end_pass(self) -> None:
        super().end_pass()
        for part in self._parts.values():
            if part.passes:
                part.end_pass()

    def _finish(self, X: Any, y: np.ndarray) -> None:
        whole, listed, remainder = self.estimator, self.estimator.transformers, self.estimator.remainder
        parts = {name: self._parts[name].fitted(own, y) for name, own in self._inputs(X).items()}
        # Frozen for one fit, in which the ColumnTransformer lays out its output.
        frozen = {name: FrozenEstimator(part) for name, part in parts.items()}
        whole.transformers = [(name, frozen.get(name, part), columns) for name, part, columns in listed]
        whole.remainder = frozen.get("remainder", remainder)
        whole.fit(X.copy(), y)
        whole.transformers, whole.remainder = listed, remainder
        whole.transformers_ = [(name, parts.get(name, part), on) for name, part, on in whole.transformers_]


def _is_skipped(step: Any) -> bool:
    return step is None or isinstance(step, str)


def _is_stateless(step: Any) -> bool:
    if type(step) in _NEED_ONLY_WIDTH:
        return all(getattr(step, name) != value for name, value in _NEED_ONLY_WIDTH[type(step)].items())
    return isinstance(step, FrozenEstimator) or (hasattr(step, "__sklearn_tags__") and not get_tags(step).requires_fit)


def _transformer(name: str, step: Any) -> Trainer:
    if isinstance(step, Pipeline):
        return _PipelineTrainer(step, _transformers(step.steps))
    if isinstance(step, ColumnTransformer):
        parts = [*(part[:2] for part in step.transformers), ("remainder", step.remainder)]
        return _ColumnsTrainer(step, {own: _transformer(own, part) for own, part in parts if not _is_skipped(part)})
    if _is_stateless(step):
        return Trainer(step)
    if hasattr(step, "partial_fit"):
        return PartialFitTrainer(step)
    encodes = type(step) in (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder)
    if encodes and step.min_frequency is None and step.max_categories is None:
        return _EncoderTrainer(step) if isinstance(step.categories, str) else Trainer(step)
    if type(step) is SimpleImputer and step.strategy in ("mean", "constant") and pd.isna(step.missing_values):
        return _ImputerTrainer(step)
    raise InputError(
        f"Streamed cannot train the step {name!r}: {step!r} has no partial_fit, and needs all rows at once. "
        "Use a step that has one, or fit this one on other rows and wrap it in FrozenEstimator."
    )


def _transformers(steps: list[tuple[str, Any]]) -> list[Trainer]:
    return [_transformer(name, step) for name, step in steps if not _is_skipped(step)]


def trainers_for(estimator: Any, epochs: int, name: str | None = None) -> tuple[Trainer, PartialFitTrainer]:
    """What trains the whole of an unfitted estimator, and the part of that which trains its last step."""
    if isinstance(estimator, Pipeline):
        first, (name, last) = _transformers(estimator.steps[:-1]), estimator.steps[-1]
        rest, final = trainers_for(last, epochs, name)
        return _PipelineTrainer(estimator, [*first, rest]), final
    if isinstance(estimator, FrozenEstimator) or not hasattr(estimator, "partial_fit"):
        what = "this estimator" if name is None else f"the step {name!r}"
        raise InputError(
            f"Streamed cannot train {what}: {estimator!r} has no partial_fit. Use one that has, such as "
            "SGDRegressor, SGDClassifier, MLPRegressor or GaussianNB, or leave out Streamed and set max_train_rows."
        )
    final = PartialFitTrainer(estimator, epochs)
    return final, final
