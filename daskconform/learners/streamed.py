"""Training by ``partial_fit``, in batches that do not depend on where the rows are kept."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self, TypeAlias, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.utils import (
    ClassifierTags,
    RegressorTags,
    Tags,
    _safe_indexing,
    assert_all_finite,
    check_consistent_length,
    check_random_state,
    column_or_1d,
    get_tags,
)
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from daskconform.errors import InputError
from daskconform.learners.base import check_number
from daskconform.learners.streamed_steps import trainers_for
from daskconform.stats.grouping import grouped

Rows: TypeAlias = ArrayLike | pd.DataFrame | sparse.sparray | sparse.spmatrix
"""Rows in memory, in any form that the estimator takes."""


@dataclass(frozen=True)
class Batching:
    """The division of training rows into batches of about ``size``. A row draws its batch by its position alone."""

    seed: int
    size: int

    def count(self, rows: int) -> int:
        return max(1, round(rows / self.size))

    def numbers(self, rows: int, start: int, stop: int) -> np.ndarray:
        """The batch of rows ``start`` to ``stop``, of ``rows`` in all."""
        draws = np.random.PCG64(self.seed).advance(int(start)).random_raw(int(stop - start))
        return (draws % np.uint64(self.count(rows))).astype(np.min_scalar_type(self.count(rows)))


class StreamedFit:
    """A fit of a ``Streamed`` in progress. Give it every batch in turn and end the pass, while passes remain."""

    def __init__(self, streamed: "Streamed", params: Mapping[str, object] | None = None) -> None:
        check_number("epochs", streamed.epochs, 1, whole=True)
        check_number("batch_size", streamed.batch_size, 1, whole=True)
        seed = int(check_random_state(streamed.random_state).randint(2**31 - 1))
        self.streamed, self.batching = streamed, Batching(seed, int(streamed.batch_size))
        estimator = clone(streamed.estimator, safe=False)
        self._trainer, self._last = trainers_for(estimator, int(streamed.epochs))
        self._last.options.update(params or {})
        for name, value in estimator.get_params().items() if hasattr(estimator, "get_params") else ():
            if value is None and name.rpartition("__")[2] == "random_state":
                estimator.set_params(**{name: seed})

    @property
    def passes(self) -> int:
        return self._trainer.passes

    def set_classes(self, labels: np.ndarray) -> None:
        """Tell a classifier the labels of the training rows, which no one batch need hold."""
        assert_all_finite(labels, input_name="y")
        if labels.dtype.kind == "f" and (labels % 1).any():
            raise InputError("Unknown label type: y is continuous, but the estimator is a classifier.")
        self._last.options["classes"] = np.unique(labels)

    def learn(self, number: int, X: Rows, y: np.ndarray, weights: np.ndarray | None = None) -> None:
        """Take a batch, with its rows in the order of their positions. They are not changed."""
        epoch = self.streamed.epochs - self._last.passes
        order = np.random.default_rng([number, epoch, 1, self.batching.seed]).permutation(len(y))
        if weights is not None:
            # Estimators refuse a batch that has no weight at all, and would learn nothing from it.
            if not weights.any() and self.passes == self._last.passes:
                return
            self._last.options["sample_weight"] = weights[order]
        self._trainer.learn(_safe_indexing(X, order), y[order])
        self._last.options.pop("sample_weight", None)

    def end_pass(self) -> None:
        self._trainer.end_pass()
        if not self.passes:
            self.streamed.estimator_ = self._trainer.estimator


def _checked_weights(given: ArrayLike, rows: int) -> np.ndarray:
    weights = np.asarray(given, dtype=np.float64)
    if weights.shape != (rows,):
        raise InputError(
            f"sample_weight must have one weight for each of the {rows:,} rows, not shape {weights.shape}."
        )
    if not weights.any():
        raise InputError("sample_weight is zero for all rows. At least one weight must be non-zero.")
    return weights


def _inner_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


def _of_inner(name: str) -> property:
    return property(lambda self: getattr(self.estimator_, name), doc=f"The fitted estimator's ``{name}``.")


class Streamed(MetaEstimatorMixin, BaseEstimator):
    """Train an estimator by ``partial_fit``, so that an analysis can fit it on more rows than memory holds.

    The rows are shuffled uniformly into batches, so their order in the files does no harm. The batches depend
    only on the seed and the rows' positions: `fit` in memory and an analysis on a cluster give the same model.

    Parameters
    ----------
    estimator : regressor, classifier or Pipeline
        It, or its last step, has ``partial_fit``. Each earlier step is trained in one pass of its own, or none
        if it is stateless. One that needs all rows at once is refused.
    epochs : int, default 1
        Passes of the last step over the batches. Each shuffles the rows within a batch anew.
    batch_size : int, default 8192
        About how many rows ``partial_fit`` is given at a time.
    random_state : int, optional
        Fixes the batches, and each ``random_state=None`` inside ``estimator``. An analysis sets it from its own.

    Attributes
    ----------
    estimator_
        The fitted copy of ``estimator``, whose ``classes_``, ``coef_`` and ``intercept_`` are also found here.

    Examples
    --------
    >>> import numpy as np
    >>> import daskconform as dc
    >>> from sklearn.linear_model import SGDRegressor
    >>> x = np.linspace(-1, 1, 50_000)
    >>> dc.Streamed(SGDRegressor(), random_state=0).fit(x[:, None], 3 * x).coef_.round(1)
    array([3.])
    """

    estimator_: Any
    classes_ = _of_inner("classes_")
    coef_ = _of_inner("coef_")
    intercept_ = _of_inner("intercept_")
    n_features_in_ = _of_inner("n_features_in_")
    feature_names_in_ = _of_inner("feature_names_in_")

    def __init__(
        self,
        estimator: BaseEstimator,
        epochs: int = 1,
        *,
        batch_size: int = 8192,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.epochs = epochs
        self.batch_size = batch_size
        self.random_state = random_state

    def fit(self, X: Rows, y: ArrayLike, sample_weight: ArrayLike | None = None, **params: object) -> Self:
        """Train a copy of the estimator on rows that are in memory.

        ``sample_weight`` and ``params`` go to ``partial_fit``: in a Pipeline, to that of its last step.
        """
        fit = StreamedFit(self, params)
        if hasattr(X, "__dask_graph__"):
            raise InputError("Streamed.fit takes rows in memory. Give a Dask collection to an analysis instead.")
        if sparse.issparse(X):
            X = cast(sparse.sparray, X).tocsr()
        elif not isinstance(X, pd.DataFrame | pd.Series | list):
            X = np.asarray(X)
        y = np.asarray(column_or_1d(y, warn=True))
        check_consistent_length(X, y)
        if len(y) == 0:
            raise InputError("Streamed needs at least one row to train on.")
        weights = None if sample_weight is None else _checked_weights(sample_weight, len(y))
        if is_classifier(self):
            fit.set_classes(y)
        batches = list(grouped(fit.batching.numbers(len(y), 0, len(y))))
        while fit.passes:
            for number, rows in batches:
                fit.learn(number, _safe_indexing(X, rows), y[rows], None if weights is None else weights[rows])
            fit.end_pass()
        return self

    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self.estimator_

    def predict(self, X: Rows) -> np.ndarray:
        """The fitted estimator's ``predict``."""
        return self._fitted().predict(X)

    @available_if(_inner_has("predict_proba"))
    def predict_proba(self, X: Rows) -> np.ndarray:
        """The fitted estimator's ``predict_proba``."""
        return self._fitted().predict_proba(X)

    @available_if(_inner_has("predict_log_proba"))
    def predict_log_proba(self, X: Rows) -> np.ndarray:
        """The fitted estimator's ``predict_log_proba``."""
        return self._fitted().predict_log_proba(X)

    @available_if(_inner_has("decision_function"))
    def decision_function(self, X: Rows) -> np.ndarray:
        """The fitted estimator's ``decision_function``."""
        return self._fitted().decision_function(X)

    @available_if(_inner_has("score"))
    def score(self, X: Rows, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The fitted estimator's ``score``."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self._fitted().score(X, y, **weights)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        inner = deepcopy(get_tags(self.estimator)) if hasattr(self.estimator, "__sklearn_tags__") else tags
        tags.input_tags = inner.input_tags
        kind = inner.estimator_type
        if kind == "classifier" or (kind is None and hasattr(self.estimator, "predict_proba")):
            tags.estimator_type, tags.classifier_tags = "classifier", inner.classifier_tags or ClassifierTags()
            tags.classifier_tags.multi_label = False
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", inner.regressor_tags or RegressorTags()
        return tags
