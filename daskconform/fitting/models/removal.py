"""Taking columns out of an unfitted estimator: out of its ColumnTransformers and its per-column parameters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import calibration, ensemble, model_selection, multiclass
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.pipeline import FeatureUnion, Pipeline

from daskconform.data.block import Features, own_copy, take_columns
from daskconform.data.reading import with_pandas_names
from daskconform.fitting.introspection import components, flat_steps
from daskconform.fitting.models.column_parameters import (
    addresses_columns,
    counts_columns,
    is_opaque,
    rewrite_parameters,
    selected_positions,
)
from daskconform.fitting.models.constant import constant_model
from daskconform.fitting.models.lineage import lineage_of
from daskconform.fitting.seeding import clone
from daskconform.fitting.transformers import TRACEABLE, is_elementwise, is_placeholder
from daskconform.learners.streamed import Streamed

# These hand X as it is to the one estimator in the parameter named here; and these to each of a list.
_WRAPPERS = {
    calibration.CalibratedClassifierCV: "estimator",
    model_selection.FixedThresholdClassifier: "estimator",
    model_selection.GridSearchCV: "estimator",
    model_selection.RandomizedSearchCV: "estimator",
    model_selection.TunedThresholdClassifierCV: "estimator",
    multiclass.OneVsOneClassifier: "estimator",
    multiclass.OneVsRestClassifier: "estimator",
    Streamed: "estimator",
    TransformedTargetRegressor: "regressor",
}
_SIDE_BY_SIDE = {
    ensemble.StackingClassifier: "estimators",
    ensemble.StackingRegressor: "estimators",
    ensemble.VotingClassifier: "estimators",
    ensemble.VotingRegressor: "estimators",
    FeatureUnion: "transformer_list",
}


def how_left_out(estimator: Any) -> str:
    """What becomes of the columns that are left out of an estimator, in the words of a result's ``attrs``."""
    if can_drop(estimator):
        return "dropped"
    steps = flat_steps(estimator)
    if type(steps[0]) in _WRAPPERS and len(steps) == 1 and not _blocks_removal(steps[0]):
        return how_left_out(getattr(steps[0], _WRAPPERS[type(steps[0])]))
    if type(steps[0]) is ColumnTransformer and not addresses_columns(steps[1:]):
        return f"dropped, but held constant for {', '.join(map(repr, _held_parts(steps[0])))}"
    return "held constant"


def can_drop(step: Any) -> bool:
    """Whether ``take_out`` can free an estimator of any columns whatever, so that none need be held constant."""
    if not addresses_columns(step):
        return True
    if _blocks_removal(step):
        return False
    if type(step) is ColumnTransformer:
        return not _held_parts(step)
    if type(step) is Pipeline:
        return _can_drop_from_steps(flat_steps(step))
    if type(step) in _WRAPPERS:
        return can_drop(getattr(step, _WRAPPERS[type(step)]))
    if type(step) in _SIDE_BY_SIDE:
        return all(can_drop(member) for _, member in getattr(step, _SIDE_BY_SIDE[type(step)]))
    return not addresses_columns([part for _, part in components(step, frozen=True)][1:])


def _blocks_removal(step: Any) -> bool:
    if type(step) is Streamed:  # no one batch shows the columns that a step will hand to a later one
        pipelines = [part for _, part in components(step) if isinstance(part, Pipeline)]
        return any(addresses_columns(flat_steps(pipeline)[1:]) for pipeline in pipelines)
    if is_opaque(step):
        return True
    return type(step) in _SIDE_BY_SIDE and vars(step).get("passthrough") and addresses_columns(step.final_estimator)


def _parts(transformer: ColumnTransformer) -> list[tuple[str, Any, Any]]:
    return [*transformer.transformers, ("remainder", transformer.remainder, None)]


def _is_one_column(selection: object) -> bool:
    return np.isscalar(selection) or (isinstance(selection, list) and len(selection) == 1)


def _held_parts(transformer: ColumnTransformer) -> list[str]:
    """The names of its parts that may have to be given a constant in place of a column."""
    return [name for name, part, selection in _parts(transformer) if not (_is_one_column(selection) or can_drop(part))]


def _can_drop_from_steps(steps: Sequence[Any]) -> bool:
    first, *rest = steps
    return can_drop(first) and (not addresses_columns(rest) or (is_traceable(first) and _can_drop_from_steps(rest)))


def is_traceable(step: Any) -> bool:
    """Whether removing a transformer's input removes just the outputs made from it, and leaves the others in order."""
    if type(step) is ColumnTransformer:
        return all(is_traceable(part) or _is_vectorizer(part, on) for _, part, on in _parts(step))
    if type(step) is Pipeline:
        return all(is_traceable(inner) for _, inner in step.steps)
    return is_placeholder(step) or is_elementwise(step) or (type(step) in TRACEABLE and not _adds_ones(step))


def _is_vectorizer(part: Any, selection: object) -> bool:
    """Whether all of a part's outputs come from its one column."""
    return _is_one_column(selection) and not any(_adds_ones(inner) for _, inner in components(part))


def _adds_ones(step: object) -> bool:
    """The ones of PolynomialFeatures come from no input, yet go when all inputs do."""
    return hasattr(step, "interaction_only") and getattr(step, "include_bias", False)


def traced(fitted: Sequence[Any], left_out: np.ndarray) -> np.ndarray:
    """A mask of the outputs that fitted, traceable steps make from a mask of their inputs."""
    lineage = lineage_of(fitted, len(left_out))
    assert lineage is not None
    return lineage.outputs_of(left_out)


def take_out(step: Any, X: Features, y: np.ndarray, left_out: np.ndarray) -> np.ndarray:
    """Change an unfitted estimator, in place, to do without the columns of X that the mask ``left_out`` marks.

    Returns a mask of the columns that it must now not be given. It still expects any others of ``left_out``. If it has
    nothing left to read, all columns are marked.
    """
    if not left_out.any() or left_out.all() or not (addresses_columns(step) or counts_columns(step)):
        return left_out
    none = np.zeros_like(left_out)
    if _blocks_removal(step):
        return none
    if type(step) is ColumnTransformer:
        return _from_column_transformer(step, X, y, left_out)
    if type(step) is Pipeline:
        return _from_steps(flat_steps(step), X, y, left_out)
    if type(step) in _WRAPPERS:
        return take_out(getattr(step, _WRAPPERS[type(step)]), X, y, left_out)
    if not can_drop(step):
        return none
    if type(step) in _SIDE_BY_SIDE:
        return _from_members(step, X, y, left_out)
    rewrite_parameters(step, X, ~left_out)
    return left_out


def _from_column_transformer(step: ColumnTransformer, X: Features, y: np.ndarray, left_out: np.ndarray) -> np.ndarray:
    selections = [selected_positions(selection, X) for _, _, selection in step.transformers]
    selections.append(np.setdiff1d(np.arange(len(left_out)), np.concatenate([[], *map(np.ravel, selections)])))
    remaining, read = [], np.zeros_like(left_out)
    for (_, part, _), selection in zip(_parts(step), selections, strict=True):
        columns = np.ravel(selection)
        if left_out[columns].any():
            selection = columns[~take_out(part, take_columns(X, columns), y, left_out[columns])]
        remaining.append(selection)
        if not (isinstance(part, str) and part == "drop"):
            read[selection] = True
    if not read[~left_out].any():
        return np.ones_like(left_out)
    gone = left_out & ~read
    renumbered = np.cumsum(~gone) - 1
    step.transformers = [
        (name, part, renumbered[selection].tolist())
        for (name, part, _), selection in zip(step.transformers, remaining[:-1], strict=True)
    ]
    return gone


def _from_steps(steps: Sequence[Any], X: Features, y: np.ndarray, left_out: np.ndarray) -> np.ndarray:
    first, *rest = steps
    if (addresses_columns(rest) or counts_columns(rest)) and is_traceable(first) and _can_drop_from_steps(steps):
        # Only a fit to all columns shows which of its outputs the later steps mean.
        fitted = clone(first)
        outputs = with_pandas_names(fitted.fit_transform(own_copy(X), y.copy()))
        lost = traced([fitted], left_out)
        if lost.all() or (lost.any() and _from_steps(rest, outputs, y, lost).all()):
            return np.ones_like(left_out)
    elif addresses_columns(rest):
        return np.zeros_like(left_out)
    return take_out(first, X, y, left_out)


def _from_members(step: Any, X: Features, y: np.ndarray, left_out: np.ndarray) -> np.ndarray:
    members = [member for member in getattr(step, _SIDE_BY_SIDE[type(step)]) if member[1] != "drop"]
    idle = {name: member for name, member in members if take_out(member, X, y, left_out).all()}
    if len(idle) == len(members):
        return np.ones_like(left_out)
    is_union = type(step) is FeatureUnion
    step.set_params(**{name: "drop" if is_union else constant_model(member) for name, member in idle.items()})
    return left_out
