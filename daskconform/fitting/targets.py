"""Fitting one estimator to several targets, and finding the usual size of each target's residuals.

An estimator that takes a y with columns is fitted once. Any other is fitted to each target: to the engines these are
further folds, each with its own column of y. Either way, its predictions have a last axis of targets.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from dask.task_spec import Task
from sklearn.frozen import FrozenEstimator
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.utils import get_tags

from daskconform.data.block import Block
from daskconform.data.schema import Schema
from daskconform.data.splits.base import OtherTrainingSets
from daskconform.data.table import Table
from daskconform.data.types import Estimator
from daskconform.errors import InputError
from daskconform.fitting.candidates import Candidates
from daskconform.fitting.dispatch import FitPlan
from daskconform.fitting.engines.linear_targets import TargetsJob, moments_step
from daskconform.fitting.introspection import components, final_step, flat_steps
from daskconform.fitting.predictions import Index, PredictionReader, Predictor
from daskconform.fitting.refusals import check_fits
from daskconform.fitting.responses import Response
from daskconform.fitting.results import FitJob, Predictions
from daskconform.fitting.spec import HELD_OUT, NEW, FitSpec
from daskconform.fitting.spread import FitList
from daskconform.learners.streamed import Streamed
from daskconform.runtime.costs import Cost
from daskconform.runtime.executor import Ref
from daskconform.runtime.reduction import Reduction, add_up, reduce_table
from daskconform.runtime.resources import Resources
from daskconform.runtime.run import Run, Step, checked_costs
from daskconform.runtime.stage import Stage
from daskconform.stats.rounding import tolerance

_FOLDS = 3
_FEW_TARGETS = 16  # up to here, moments for each target are quicker than one refit


def plan_targets(spec: FitSpec, table: Table, resources: Resources, new: Table | None) -> tuple[list[Step], FitPlan]:
    """As `plan_fits`, for one candidate on one split, after steps that end in the size of each target's residuals.

    That is their mean absolute value, out of fold within the training rows. A frozen model is only scored on those.
    Without ``new`` the models are kept.
    """
    (estimator,) = spec.candidates.templates()
    wrapped = type(estimator) is MultiOutputRegressor
    candidates = Candidates.of(estimator.estimator) if wrapped else spec.candidates
    spec = replace(spec, candidates=candidates, response=regression_response(spec.schema))
    check_fits(spec, table)
    if spec.split.train_sizes[0] < 2:
        raise InputError("Several targets need at least 2 training rows, to size their residuals out of fold.")
    names = [f"inner fold {fold + 1} of {_FOLDS}" for fold in range(_FOLDS)]
    inner = replace(spec, split=spec.split.nested(0, _FOLDS, spec.seed), fold_names=names)
    if isinstance(estimator, FrozenEstimator):
        spec, inner = (replace(own, split=_NoTraining(own.split)) for own in (spec, inner))
    predicted = {HELD_OUT: table} | ({NEW: new} if new is not None and new.rows else {})
    job = TargetsJob(spec, table, predicted, resources, keep_models=new is None, moments=moments_step(inner, table))
    fits = _plan(job, apart=wrapped or not takes_several_targets(estimator))
    inner_job, kind = replace(job, spec=inner, targets={HELD_OUT: table}, keep_models=False), type(fits)

    def cost(resources: Resources) -> Cost:
        return sum(checked_costs(inner_steps, resources), Cost.of_passes(table))

    def work(run: Run) -> np.ndarray:
        fitted = kind.fit_now(run, inner_job)
        summing = Reduction(_absolute_sums, [fitted.held_out.reader()], add_up, width=len(spec.outputs))
        residuals, sizes = reduce_table(run, table, summing) / inner.split.n_test
        return _positive(residuals, tolerance(fitted.precision) * sizes)

    inner_steps, shares_moments = kind(inner_job).steps, kind is FitPlan and fits.engine == "linear"
    return [*[job.moments] * shares_moments, Step("sizing the residuals", work, cost)], fits


def _plan(job: TargetsJob, apart: bool) -> FitPlan:
    """Of one fit to all targets, unless they must be fitted ``apart``, or only then does the linear engine cover them.

    It does so for a Pipeline's encoders and imputers, and a linear model's fits are the same either way.
    """
    if apart:
        return _FitsOfEachTarget(job)
    together = FitPlan(job)
    if together.engine == "linear" or len(job.spec.outputs) > _FEW_TARGETS:
        return together
    each = _FitsOfEachTarget(job)
    return each if each.engine == "linear" else together


def takes_several_targets(estimator: Estimator) -> bool:
    """Whether its ``fit`` takes a y with columns, as far as scikit-learn's tags tell."""
    *front, last = flat_steps(estimator)
    if isinstance(final_step(estimator), FrozenEstimator):
        return True
    try:
        needs_one = any(_needs_one_target(part) for _, part in components(front) if hasattr(part, "fit"))
        native = get_tags(last).target_tags.multi_output or isinstance(last, MLPRegressor)  # whose tag is wrong
    except AttributeError:  # it has none of scikit-learn's tags
        return False
    return native and not isinstance(last, Streamed) and not needs_one


def _needs_one_target(step: Any) -> bool:
    tags = get_tags(step).target_tags
    return (tags.required or hasattr(step, "score_func")) and not tags.multi_output  # SelectKBest's tags do not say


def _absolute_sums(block: Block, reader: PredictionReader) -> np.ndarray:
    """Of the held-out residuals and of their y: 2 x targets."""
    sums = np.zeros((2, block.y.shape[1]))
    for batch in reader.held_out(block):
        ones, residuals = np.ones(len(batch.rows)), np.subtract(batch.y, batch.values[0], out=batch.values[0])
        sums[0] += ones @ np.abs(residuals, out=residuals)
        sums[1] += ones @ np.abs(batch.y, out=residuals)
    return sums


def _positive(sizes: np.ndarray, rounding: np.ndarray) -> np.ndarray:
    """A target whose residuals are rounding, as at the fixed start of a curve, gets the least size of the others."""
    real = sizes > rounding
    return np.where(real, sizes, sizes[real].min() if real.any() else 1.0)


def regression_response(schema: Schema) -> Response:
    """A regressor's prediction, of one target or of several."""
    return _Targets(schema.targets) if schema.targets else Response()


class _Targets(Response):
    """A regressor's prediction of each target."""

    def __init__(self, names: Sequence[Hashable]) -> None:
        self.outputs = tuple(map(str, names))

    def read(self, model: Any, X: Any, y: Any) -> np.ndarray:
        values = np.asarray(model.predict(X))
        if values.shape != (X.shape[0], len(self.outputs)):
            raise ValueError(f"predict gave shape {values.shape} for {X.shape[0]} rows and {len(self.outputs)} targets")
        return values if values.dtype.kind == "f" else values.astype(np.float64)


class _NoTraining(OtherTrainingSets):
    """For a frozen model, so that no rows are gathered for it."""

    @cached_property
    def train_sizes(self) -> np.ndarray:
        return np.zeros_like(self.base.train_sizes)

    @cached_property
    def n_used(self) -> int:
        return 0

    def trains(self, block: Block, fit: int) -> np.ndarray:
        return np.zeros(len(block), dtype=bool)


class _FitsOfEachTarget(FitPlan):
    """With k targets, its job's fold v k + t is target t on fold v. Its ``spec`` and predictions have the folds v."""

    def __init__(self, job: FitJob) -> None:
        spec, names = job.spec, job.spec.schema.targets
        fits = [(fold, name) for fold in range(spec.split.n_fits) for name in names]
        split = FitList(spec.split, [(spec.split, fold) for fold, _ in fits])
        fold_names = [f"{spec.fold_name(fold)}, for the target {name!r}" for fold, name in fits]
        apart = replace(spec, split=split, response=Response(), y_per_fold=True, fold_names=fold_names)
        super().__init__(replace(job, spec=apart))
        self.spec = spec
        self.steps.append(Step("joining the targets", self._join))

    def _join(self, run: Run) -> None:
        predictions, joined = self.results(run).by_target, run.share(self.spec)
        for name in (HELD_OUT, NEW):
            predictions[name] = _JoinedPredictions(**vars(predictions[name]), joined=joined)


@dataclass
class _JoinedPredictions(Predictions):
    """``joined`` is the spec whose outputs are the targets."""

    joined: Ref = None

    def for_block(self, stage: Stage | None, index: int) -> Ref:
        return Task(None, joined_reader, self.joined, super().for_block(stage, index))


def joined_reader(spec: FitSpec, apart: PredictionReader) -> PredictionReader:
    """A reader of all k targets, from one whose fold v k + t is target t on fold v."""
    return PredictionReader(spec, apart.candidates, [_ModelOfEachTarget(apart)])


class _ModelOfEachTarget(Predictor):
    fold = table = None

    def __init__(self, apart: PredictionReader) -> None:
        self._apart, self.candidates, self.costly = apart, apart.candidates, apart.costly

    def only(self, wanted: np.ndarray) -> Predictor:
        return self

    def fill(self, spec: FitSpec, block: Block, rows: Index, folds: range, where: Index, out: np.ndarray) -> None:
        count = len(spec.outputs)
        values = self._apart.predict(block, rows, range(folds.start * count, folds.stop * count))
        out[:, 0] = values.reshape(len(folds), count, -1).swapaxes(1, 2)

    def estimator(self, spec: FitSpec, candidate: int, fold: int) -> MultiOutputRegressor:
        count, joined = len(spec.outputs), MultiOutputRegressor(spec.candidates.templates()[0])
        joined.estimators_ = [self._apart.estimator(fold * count + target) for target in range(count)]
        joined.n_features_in_ = spec.schema.width
        if spec.schema.feature_names is not None:
            joined.feature_names_in_ = spec.schema.feature_names
        return joined
