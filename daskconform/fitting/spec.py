"""Which fits an analysis needs, and what is recorded about each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from daskconform.data.block import Block, Features, columns_with_missing
from daskconform.data.schema import Schema, list_names
from daskconform.data.seeds import derived_seed
from daskconform.data.splits import Split
from daskconform.errors import DaskconformError, FitError, InputError
from daskconform.fitting.candidates import Candidates
from daskconform.fitting.responses import Response

PANEL = 2048
"""Candidates are handled in panels of this many, so that no task holds the results of them all."""

# The rows that a fit can be asked to predict: its test set, its training set, or all rows of another table.
HELD_OUT, TRAINING, NEW = "held_out", "training", "new"

_WORDS_FOR_TEXT = ("could not convert", "dtypepromotion", "float() argument", "unhashable", "sequence", "list")
_WORDS_FOR_MISSING = ("nan", "infinit", "missing", "non-finite", "natype")


@dataclass
class FitSpec:
    """A family of fits: each candidate on each training set of ``split``. A training set's number is its "fold".

    It is sent to every worker, so it describes the data and holds none.
    """

    candidates: Candidates
    split: Split
    schema: Schema
    seed: int
    shortcuts: bool = True  # False: every fit is a call of the estimator's own ``fit``
    response: Response = field(default_factory=Response)
    weighted: bool = False  # each fit gets the row column "sample_weight"
    fit_params: Mapping[str, object] = field(default_factory=dict)  # keywords for each call of ``fit``
    measure: bool = False  # record each fit's complexity and size
    complexity: Callable[[Any], float] | None = None
    inspect: bool = False  # record the variables that candidate 0 uses, and each fit's tuned penalty
    exclude: bool = False  # record a fit's error instead of raising it
    seed_each_fold: bool = False  # a ``random_state=None`` gets another seed in each fold
    y_per_fold: bool = False  # y has k columns, and fold v learns column v % k
    fold_names: Sequence[str] | None = None  # for errors, in place of "fold 1 of 5"

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names along the last axis of the predictions. With one value a row there are none, and no such axis."""
        return self.response.outputs

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (len(self.outputs),) if self.outputs else ()

    @property
    def several_targets(self) -> bool:
        """Whether each fit learns several columns of y at once."""
        return bool(self.schema.targets) and not self.y_per_fold

    def for_fold(self, fold: int) -> "FitSpec":
        """The spec with the seed that this fold's estimators get."""
        return replace(self, seed=derived_seed(self.seed, "fold", fold)) if self.seed_each_fold else self

    def y_for(self, block: Block, fold: int) -> np.ndarray:
        """What this fold's fits learn, for each row of the block."""
        return block.y[:, fold % block.y.shape[1]] if self.y_per_fold else block.y

    def weights(self, block: Block) -> np.ndarray | None:
        """The weight that fits give each row of the block, or None if they are not weighted."""
        return block.columns["sample_weight"] if self.weighted else None

    def rows_to_predict(self, target: str, block: Block, fold: int) -> np.ndarray | slice:
        """The positions within the block of one fold's `HELD_OUT`, `TRAINING` or `NEW` rows."""
        if target == NEW:
            return slice(0, len(block))
        return self.split.test_rows(block, fold) if target == HELD_OUT else self.split.train_rows(block, fold)

    def sees(self, candidate: int) -> np.ndarray:
        """A mask of the columns that a candidate is fitted on."""
        kept = self.candidates.kept(np.array([candidate]), self.schema.width)
        return np.ones(self.schema.width, dtype=bool) if kept is None else kept[0]

    def fold_name(self, fold: int) -> str:
        if self.fold_names is not None:
            return self.fold_names[fold]
        folds = self.split.n_folds
        return "all rows" if fold == folds else "the training rows" if folds == 1 else f"fold {fold + 1} of {folds}"

    def describe(self, candidate: int, fold: int) -> str:
        return f"{self.candidates.describe(candidate)}, on {self.fold_name(fold)}"

    def failure(self, what: str, candidate: int, fold: int, cause: str, X: Features = None) -> DaskconformError:
        """The error for a fit, prediction or loss. Given the rows, it names any columns that are the cause."""
        message = f"{what} failed for {self.describe(candidate, fold)}: "
        quotes_a_cell = "could not convert string" in cause  # whose text may hold any word, as "finance" holds "nan"
        if X is not None and not quotes_a_cell and any(word in cause.lower() for word in _WORDS_FOR_MISSING):
            seen = self.sees(candidate)
            if missing := self.schema.name_missing(column for column in columns_with_missing(X) if seen[column]):
                return InputError(message + missing)
        if X is not None and "categor" in cause.lower() and (unseen := self.schema.name_unseen(X)):
            return InputError(f"{message}{unseen} {cause}")
        if X is not None and any(word in cause.lower() for word in _WORDS_FOR_TEXT):
            others = np.flatnonzero(self.sees(candidate) & ~self.schema.numeric)
            if len(others) and self.schema.is_frame:
                names = list_names(self.schema.names[column] for column in others)
                cause += f". Column {names} does not hold numbers: encode it in a Pipeline, or drop it."
        return FitError(message + cause)


def cause_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


class FitInfo(NamedTuple):
    """What is known of one fit apart from its predictions, in terms that JSON can hold."""

    fold: int
    candidate: int
    error: str | None = None
    single: bool = False  # it predicts in single precision
    complexity: float | None = None
    size: float | None = None  # its nonzero coefficients, or its leaves
    used: list[int] | None = None  # the columns that it uses, if that can be told
    exact_zeros: bool = False  # leaving out a column that it does not use cannot change it, at the same penalty
    penalty: tuple[float, ...] = ()  # what it tuned
    y_mean: float | None = None  # over its training rows; recorded where the spec has ``y_per_fold``
    nbytes: int = 0  # of its model, with any that are cut from it, where that was measured
