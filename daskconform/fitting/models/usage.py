"""Which input columns a fitted model uses, where that can be told."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import dummy, linear_model, tree
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from daskconform import learners
from daskconform._compat.fitted_models import HistogramBoosting, histogram_split_columns
from daskconform.fitting.introspection import components, is_foreign
from daskconform.fitting.models.encoded_labels import wrapped_model
from daskconform.fitting.models.leaving_out import HeldBetween
from daskconform.fitting.models.lineage import lineage_of
from daskconform.learners.streamed import Streamed

# At a fixed penalty, a column that one of these does not use has no say in its fit.
_SELECTING = (
    linear_model.ElasticNet,
    linear_model.ElasticNetCV,
    linear_model.LassoCV,
    linear_model.LassoLars,
    linear_model.LassoLarsCV,
    learners.OneSELasso,
    learners.SparseAdditive,
    learners.ForwardStepwise,
)
# The same holds for these two, but few of their fits leave a column unused.
_WITH_EXACT_ZEROS = (*_SELECTING, linear_model.LogisticRegression, linear_model.QuantileRegressor)


@dataclass
class Usage:
    """What a fitted model shows of its use of its input columns."""

    used: np.ndarray | None  # a mask of them; None if it cannot be told
    exact_zeros: bool = False  # a refit without an unused column is the same model, if it picks the same penalty
    penalty: tuple[float, ...] = ()  # what it tuned


def may_ignore_columns(estimator: object) -> bool:
    """Whether the fit with all columns may settle, without a refit, that some do not matter."""
    return any(isinstance(part, _SELECTING) and not is_foreign(part) for _, part in components(estimator))


def usage(model: Any, width: int) -> Usage:
    """How a model that was fitted on ``width`` columns uses them."""
    found = _usage(model, width)
    # A subclass may do anything with a column that it ends up not using, such as screen others by it.
    return Usage(found.used) if is_foreign(model) else found


def _usage(model: Any, width: int) -> Usage:
    if (inner := wrapped_model(model)) is not None:
        found, chosen = usage(inner, width), getattr(model, "best_index_", None)
        return found if chosen is None else replace(found, penalty=(float(chosen), *found.penalty))
    if isinstance(model, Streamed):  # its zeros depend on the path of the training
        return Usage(usage(model.estimator_, width).used)
    if isinstance(model, FrozenEstimator):
        return usage(model.estimator, width)
    if isinstance(model, HeldBetween):
        return _usage_after(model.first, model.last, width)
    if isinstance(model, Pipeline):
        return _usage_after([step for _, step in model.steps[:-1]], model[-1], width)
    if not isinstance(model, _WITH_EXACT_ZEROS):
        return Usage(_used_directly(model, width))
    tuned = [value for name in ("alpha_", "l1_ratio_", "C_") for value in np.ravel(getattr(model, name, []))]
    return Usage(_used_directly(model, width), True, tuple(float(value) for value in tuned if value))


def _usage_after(transformers: list[Any], model: Any, width: int) -> Usage:
    lineage = lineage_of(transformers, width)
    last = usage(model, getattr(model, "n_features_in_", width) if lineage is None else lineage.n_outputs)
    if lineage is None or last.used is None:
        return Usage(None, False, last.penalty)
    return Usage(lineage.inputs_of(last.used, width), last.exact_zeros and not lineage.competing, last.penalty)


def _used_directly(model: Any, width: int) -> np.ndarray | None:
    if isinstance(model, dummy.DummyRegressor | dummy.DummyClassifier):
        return np.zeros(width, dtype=bool)
    if isinstance(model, tree.BaseDecisionTree):
        return np.bincount(model.tree_.feature[model.tree_.feature >= 0], minlength=width) > 0
    if isinstance(model, HistogramBoosting):
        return np.isin(np.arange(width), histogram_split_columns(model))
    for name in ("support_", "coef_", "feature_importances_"):
        with np.errstate(all="ignore"):
            weights: Any = getattr(model, name, None)
        weights = np.asarray(weights.toarray() if sparse.issparse(weights) else weights)
        # A support vector machine's support_ lists rows.
        if weights.shape[-1:] == (width,) and weights.dtype.kind in ("b" if name == "support_" else "fi"):
            return np.nan_to_num(weights).reshape(-1, width).any(axis=0)
    return None
