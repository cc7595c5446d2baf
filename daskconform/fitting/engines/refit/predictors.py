"""Predicting with users' fitted estimators."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from daskconform.data.block import Block, Features, take_rows
from daskconform.errors import DaskconformError
from daskconform.fitting.models.leaving_out import given_columns
from daskconform.fitting.models.model import Model
from daskconform.fitting.predictions import Index, Predictor, positions_of
from daskconform.fitting.spec import FitSpec, cause_of
from daskconform.runtime.memory import pickled_bytes


class RowsToPredict:
    """Some rows of a block, taken once for all the models of a fold."""

    def __init__(self, block: Block, rows: Index) -> None:
        if not isinstance(rows, slice) and len(rows) and (np.diff(rows) == 1).all():
            rows = slice(int(rows[0]), int(rows[-1]) + 1)  # a view will do: each model gets a copy of its own
        self.X, self.positions = take_rows(block.X, rows), positions_of(block, rows)
        self.y = None if block.y is None else block.y[rows]
        self._transformed: dict[int, Features] = {}

    def predict(self, spec: FitSpec, model: Model, candidate: int, fold: int) -> np.ndarray:
        if len(self.positions) == 0:
            return np.empty((0, *spec.output_shape))
        try:
            values = model.read(spec.response, self.X, self.y, self._transformed)
        except Exception as error:
            raise spec.failure("The prediction", candidate, fold, cause_of(error), self.X) from error
        if not np.isfinite(values).all():
            row = int(np.argwhere(~np.isfinite(values))[0, 0])
            cause = f"it is non-finite at row {self.positions[row]:,}"
            raise spec.failure("The prediction", candidate, fold, cause, take_rows(self.X, slice(row, row + 1)))
        return values


def model_bytes(models: Sequence[Model]) -> int:
    """The size of these models, with what they share counted once; 0 if they cannot be pickled."""
    try:
        return pickled_bytes(models)
    except Exception:
        return 0


@dataclass
class FittedModels(Predictor):
    """One fold's model of each of some candidates."""

    fold: int
    candidates: np.ndarray
    models: Sequence[Model]

    table = None
    costly = True

    @cached_property
    def _nbytes(self) -> int:
        return model_bytes(self.models)

    def __sizeof__(self) -> int:
        return self._nbytes

    def only(self, wanted: np.ndarray) -> "FittedModels":
        return FittedModels(self.fold, self.candidates[wanted], list(compress(self.models, wanted)))

    def predict(self, spec: FitSpec, rows: RowsToPredict, errors: dict[int, str] | None = None) -> np.ndarray:
        """Candidates x rows [x outputs]. With ``errors``, a failure is entered there and gives zeros."""
        values = np.zeros((len(self.models), len(rows.positions), *spec.output_shape))
        for i, (candidate, model) in enumerate(zip(self.candidates.tolist(), self.models, strict=True)):
            try:
                values[i] = rows.predict(spec, model, candidate, self.fold)
            except DaskconformError as error:
                if errors is None:
                    raise
                errors[candidate] = str(error)
        return values

    def fill(self, spec: FitSpec, block: Block, rows: Index, folds: range, where: Index, out: np.ndarray) -> None:
        out[self.fold - folds.start, where] = self.predict(spec, RowsToPredict(block, rows))

    def estimator(self, spec: FitSpec, candidate: int, fold: int) -> Any:
        model, names = self.models[self.candidates.tolist().index(candidate)], spec.schema.feature_names
        if not model.unchecked or names is None:
            return model.estimator
        named = copy.copy(model.estimator)  # it was fitted on a bare array
        named.feature_names_in_ = names[given_columns(model.view, len(names))]
        return named
