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
from daskconform.data.splits.base import OtherTrainingSets
from daskconform.data.table import Table
from daskconform.data.types import Estimator
from daskconform.errors import InputError
from daskconform.fitting.candidates import Candidates
from daskconform.fitting.dispatch import FitPlan
from daskconform.fitting.engines.linear.problem import linear_problems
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


def plan_targets(
    spec: FitSpec, table: Table, resources: Resources, new: Table | None
) -> tuple[FitPlan, Step[np.ndarray]]:
    """As `plan_fits`, for one candidate on one split; and a step that gives the size of each target's residuals.

    That is their mean absolute value, out of fold within the training rows. A frozen model is only scored on those.
    """
    (estimator,) = spec.candidates.templates()
    spec = replace(spec, response=_Targets(spec.schema.targets))
    job = FitJob(spec, table, {HELD_OUT: table} | ({NEW: new} if new is not None and new.rows else {}), resources)
    if type(estimator) is MultiOutputRegressor:
        spec, apart = replace(spec, candidates=Candidates.of(estimator.estimator)), True
    else:
        apart = not takes_several_targets(estimator) or _is_linear_only_apart(job, estimator)
    check_fits(spec, table)
    if (rows := int(spec.split.train_sizes[0])) < 2:
        raise InputError(
            f"Several targets need at least 2 training rows to size their residuals, but split gives {rows}."
        )
    folds = spec.split.nested(0, _FOLDS, spec.seed)
    inner = replace(spec, split=folds, fold_names=[f"inner fold {fold + 1} of {_FOLDS}" for fold in range(_FOLDS)])
    if isinstance(estimator, FrozenEstimator):
        spec, inner = (replace(own, split=_NoTraining(own.split)) for own in (spec, inner))
    kind = _FitsOfEachTarget if apart else FitPlan
    inner_job = replace(job, spec=inner, targets={HELD_OUT: table})

    def cost(resources: Resources) -> Cost:
        return sum(checked_costs(kind(inner_job).steps, resources), Cost.of_passes(table))

    def work(run: Run) -> np.ndarray:
        fitted = kind.fit_now(run, inner_job)
        summing = Reduction(_absolute_sums, [fitted.held_out.reader()], add_up, width=len(spec.outputs))
        residuals, sizes = reduce_table(run, table, summing) / folds.n_test
        return _positive(residuals, tolerance(fitted.precision) * sizes)

    return kind(replace(job, spec=spec)), Step("sizing the residuals", work, cost)


def takes_several_targets(estimator: Estimator) -> bool:
    """Whether its ``fit`` takes a y with columns, as far as scikit-learn's tags tell."""
    *front, last = flat_steps(estimator)
    if isinstance(final_step(estimator), FrozenEstimator):
        return True
    try:
        steps = [get_tags(part).target_tags for _, part in components(front) if hasattr(part, "fit")]
        native = get_tags(last).target_tags.multi_output or isinstance(last, MLPRegressor)  # whose tag is wrong
    except AttributeError:  # it has none of scikit-learn's tags
        return False
    return native and not isinstance(last, Streamed) and all(own.multi_output or not own.required for own in steps)


def _is_linear_only_apart(job: FitJob, estimator: Estimator) -> bool:
    """Whether it is a Pipeline that the linear engine covers for one target at a time, which gives the same fits."""
    if len(job.spec.schema.targets) > _FEW_TARGETS or len(flat_steps(estimator)) == 1:
        return False
    is_shared = linear_problems(estimator)[0] is not None and not job.spec.weighted
    return not is_shared and _FitsOfEachTarget(job).engine == "linear"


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
        return Task(None, _joined_reader, self.joined, super().for_block(stage, index))


def _joined_reader(spec: FitSpec, apart: PredictionReader) -> PredictionReader:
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
