"""The fits of a conformal estimator as ordinary scikit-learn estimators, whichever engine made them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.multioutput import MultiOutputRegressor

from daskconform.data.block import own_copy
from daskconform.data.schema import Schema
from daskconform.data.splits import Unsplit
from daskconform.fitting.candidates import Candidates
from daskconform.fitting.engines.frozen_linear import is_one_product, linear_models
from daskconform.fitting.engines.refit.predictors import FittedModels
from daskconform.fitting.models.frozen import frozen_columns
from daskconform.fitting.models.model import Model
from daskconform.fitting.predictions import PredictionReader
from daskconform.fitting.responses import Response
from daskconform.fitting.spec import FitSpec
from daskconform.fitting.spread import ReaderWithSpread
from daskconform.fitting.targets import joined_reader


@dataclass
class OrdinaryFits:
    """For each training set, in order: its ``models``, and any model of the ``spreads`` with its floor.

    A training set's models are the estimator's fit, and then those of a score's quantile estimators.
    """

    models: list[list[Any]]
    spreads: list[Any]
    floors: list[float]

    @classmethod
    def of(cls, reader: PredictionReader) -> Self:
        spreads = reader.spread_models() if isinstance(reader, ReaderWithSpread) else []
        each = [reader.only(candidate) for candidate in reader.candidates[:, None]]
        models = [[own.estimator(fit) for own in each] for fit in range(reader.spec.split.n_fits)]
        return cls(models, [model for model, _ in spreads], [floor for _, floor in spreads])

    def reader(self, schema: Schema, response: Response) -> PredictionReader:
        """What predicts with them, for rows that have these columns."""
        if schema.targets and type(first := self.models[0][0]) is MultiOutputRegressor:
            return _reader_of_each_target(first, schema, response)
        models = _reader(self.models, schema, response, "the estimator")
        if not self.spreads:
            return models
        spreads = _reader([[own] for own in self.spreads], schema, Response(), "the spread estimator")
        return ReaderWithSpread.of_one_model(models, spreads, np.array(self.floors))


def _reader_of_each_target(joined: MultiOutputRegressor, schema: Schema, response: Response) -> PredictionReader:
    """Its own ``predict`` would give all its models one X, which any of them may write to."""
    names = [f"its rows, for the target {name!r}" for name in schema.targets]
    apart = _reader([[own] for own in joined.estimators_], schema, Response(), "the estimator", names)
    return joined_reader(
        FitSpec(Candidates.of(joined.estimator), _FinishedFits(0), schema, 0, response=response), apart
    )


def _reader(
    models: list[list[Any]], schema: Schema, response: Response, role: str, names: list[str] | None = None
) -> PredictionReader:
    count, candidates = len(models), np.arange(len(models[0]))
    if names is None:
        names = [f"fold {fit} of {count - 1}" for fit in range(1, count)] + ["all rows" if count > 1 else "its rows"]
    split, described = _FinishedFits(0, count=count), Candidates.of(*models[-1], role=role)
    spec = FitSpec(described, split, schema, 0, response=response, fold_names=names)
    if all(is_one_product(model, schema, response) for fit in models for model in fit):
        return PredictionReader(spec, candidates, [linear_models(candidates, models, response)])
    columns = pd.DataFrame(columns=list(schema.names)) if schema.is_frame else np.empty((0, schema.width))
    ready = [
        [Model(model, (frozen_columns(model, columns) if schema.is_table else None) or own_copy) for model in fit]
        for fit in models
    ]
    return PredictionReader(spec, candidates, [FittedModels(fit, candidates, own) for fit, own in enumerate(ready)])


@dataclass
class _FinishedFits(Unsplit):
    """``count`` fits whose training rows are gone."""

    count: int = 1

    @property
    def n_fits(self) -> int:
        return self.count
