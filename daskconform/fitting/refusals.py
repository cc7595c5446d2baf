"""Weights, ``fit_params`` and precomputed kernels that the fits could not honour, refused before any is made."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from daskconform.data.table import Table
from daskconform.errors import InputError
from daskconform.fitting.candidates import Candidates, Subsets, Without
from daskconform.fitting.models.arguments import weight_keyword
from daskconform.fitting.spec import FitSpec

# Keywords of scikit-learn's and the boosters' ``fit`` that hold columns of X, or a value for each.
_ABOUT_COLUMNS = {
    *("X_val", "coef_init", "eval_set", "eval_X", "feature_name", "feature_weights"),
    *("categorical_feature", "cat_features", "text_features", "embedding_features"),
}


def is_pairwise(estimator: Any) -> bool:
    """Whether it is fitted on a precomputed kernel or distances, which have a column for each training row."""
    try:
        return not isinstance(estimator, FrozenEstimator) and get_tags(estimator).input_tags.pairwise
    except AttributeError:  # it has none of scikit-learn's tags
        return False


def has_kernel(candidates: Candidates, rows: int, width: int) -> bool:
    """Whether some candidate reads a table of this shape as values for each pair of its rows."""
    return rows == width and any(map(is_pairwise, candidates.representatives()))


def check_fits(spec: FitSpec, table: Table) -> None:
    """Raise InputError if the spec's fits cannot be made as asked."""
    drops_columns = any(isinstance(family, Subsets | Without) for family in spec.candidates.families)
    if drops_columns and has_kernel(spec.candidates, table.rows, spec.schema.width):
        raise InputError(
            "X is a precomputed kernel or matrix of distances, whose columns are rows and not variables, so none can "
            "be left out. Give the variables themselves, and an estimator that computes its own kernel."
        )
    if spec.weighted and not spec.exclude:
        for estimator in spec.candidates.representatives():
            weight_keyword(estimator)
    for name in spec.fit_params:
        if drops_columns and name.rpartition("__")[2] in _ABOUT_COLUMNS:
            raise InputError(
                f"fit_params[{name!r}] is about the columns of X, but these fits leave columns out. Give categorical "
                "columns the category dtype, and set early stopping on the estimator itself."
            )
