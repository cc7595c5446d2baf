"""What scikit-learn's fitted models and CatBoost's parameters give only under private names."""

import copy
from typing import Any, TypeAlias

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.preprocessing import OneHotEncoder

HistogramBoosting: TypeAlias = HistGradientBoostingRegressor | HistGradientBoostingClassifier

HISTOGRAM_ROUNDS = "_predictors"
"""The attribute of fitted histogram boosting that lists each round's trees."""


def histogram_split_columns(model: HistogramBoosting) -> np.ndarray:
    """The position of the input column behind each split of each tree."""
    nodes = np.concatenate([tree.nodes for trees in getattr(model, HISTOGRAM_ROUNDS) for tree in trees])
    numbers = nodes["feature_idx"][nodes["is_leaf"] == 0]
    # The trees number the categorical columns first.
    return numbers if model.is_categorical_ is None else np.argsort(~model.is_categorical_, kind="stable")[numbers]


def histogram_leaves(model: HistogramBoosting) -> int:
    """The number of leaves in all its trees."""
    return sum(int(tree.get_n_leaf_nodes()) for trees in getattr(model, HISTOGRAM_ROUNDS) for tree in trees)


def start_histogram_boosting(model: HistogramBoosting, full: HistogramBoosting, kept: np.ndarray) -> int:
    """Give an unfitted model the first rounds of ``full`` that it would grow itself, and return their number.

    ``full`` has the same parameters, and was fitted on the same rows with all columns; the model will see only those
    under the mask ``kept``. Its ``warm_start`` then goes on from there, and grows at least the last round.
    """
    if full.is_categorical_ is not None:
        kept = kept[np.argsort(~full.is_categorical_, kind="stable")]

    def is_shared(tree: Any) -> bool:
        gains, splits = tree.nodes["gain"], tree.nodes["is_leaf"] == 0
        # Among equal gains, the order of splitting depends on the other nodes' gains too.
        return kept[tree.nodes["feature_idx"][splits]].all() and len(np.unique(gains[gains > 0])) == (gains > 0).sum()

    rounds, numbers = [], np.cumsum(kept) - 1
    # The first column's histogram gives each root its sums, down to their rounding.
    for trees in getattr(full, HISTOGRAM_ROUNDS)[:-1] if kept[0] else ():
        if not all(map(is_shared, trees)):
            break
        rounds.append([copy.copy(tree) for tree in trees])
        for tree in rounds[-1]:
            tree.nodes = tree.nodes.copy()
            tree.nodes["feature_idx"] = numbers[tree.nodes["feature_idx"]]
    if rounds:
        setattr(model, HISTOGRAM_ROUNDS, rounds)
        for name in ("_random_seed", "_feature_subsample_rng", "_baseline_prediction", "_scorer"):
            setattr(model, name, copy.deepcopy(getattr(full, name)))
        for name in ("train_score_", "validation_score_"):
            setattr(model, name, getattr(full, name)[: len(rounds) + 1])
    return len(rounds)


def indicator_counts(encoder: OneHotEncoder) -> list[int]:
    """How many output columns each input column of a fitted encoder becomes."""
    return list(encoder._n_features_outs)


def input_positions(transformer: ColumnTransformer, name: str) -> list[int]:
    """The positions of the columns that a fitted ColumnTransformer hands to its part of this name."""
    return list(transformer._transformer_to_input_indices[name])


def restore_catboost_parameter(model: Any, name: str, value: object) -> None:
    """Put back a parameter's earlier value, or None for unset. ``set_params`` refuses once CatBoost is fitted."""
    model._init_params.pop(name, None)
    if value is not None:
        model._init_params[name] = value
