"""The engine for a ``TransformedTargetRegressor`` whose regressor a faster engine than refitting can fit.

That engine fits the regressor to the transformed y, at any size, and its predictions are transformed back.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from dask.task_spec import Task
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor

from daskconform.data.block import Block
from daskconform.fitting.candidates import Candidates
from daskconform.fitting.engines.base import Engine
from daskconform.fitting.engines.boosting.from_disk import DiskBoostingEngine
from daskconform.fitting.engines.glm.engine import GlmEngine
from daskconform.fitting.engines.incremental.engine import IncrementalEngine
from daskconform.fitting.engines.linear.engine import LinearEngine
from daskconform.fitting.engines.linear.pipelines import LinearPipelineEngine
from daskconform.fitting.predictions import FitOutput, Index, PredictionReader, Predictor
from daskconform.fitting.responses import Response
from daskconform.fitting.results import FitJob, FitResults, by_panel
from daskconform.fitting.saved import resume
from daskconform.fitting.spec import NEW, FitSpec
from daskconform.fitting.target_scale import (
    summarise_y,
    target_transformer,
    transforming_candidates,
    with_transformed_y,
)
from daskconform.runtime.costs import Cost
from daskconform.runtime.run import Run, Step


class TransformedTargetEngine(Engine):
    """It covers candidates that share a NumPy function of y, and jobs that want nothing but their predictions.

    Only a ufunc is known to transform each y without regard to the others.
    """

    name = "transformed target"
    takes_weights = takes_fit_params = True  # as far as the inner engine does

    def __init__(self, job: FitJob, results: Callable[[Run], FitResults]) -> None:
        super().__init__(job, results)
        self._covered = np.zeros(len(self.spec.candidates), dtype=bool)
        if not (found := _with_one_function(job)):
            return
        self._numbers, first = np.array(list(found)), next(iter(found.values()))
        self._inverse, (transformer, _) = first.inverse_func, target_transformer(first)
        assert transformer is not None
        regressors = Candidates.of(
            *(own.regressor for own in found.values()), role="the transformed target's regressor"
        )
        table = with_transformed_y(job.table, transformer)
        targets = {name: table if own is job.table else own for name, own in job.targets.items()}
        self._inner_job = replace(job, spec=replace(self.spec, candidates=regressors), table=table, targets=targets)
        for kind in (LinearEngine, LinearPipelineEngine, GlmEngine, IncrementalEngine, DiskBoostingEngine):
            self._inner = kind(self._inner_job, self._inner_results)
            if (covered := self._inner.accepted()).any():
                self._covered[self._numbers[covered]], self.name = True, self._inner.name
                break

    def covers(self) -> np.ndarray:
        return self._covered

    def steps(self, candidates: np.ndarray) -> list[Step[object]]:
        inner = np.searchsorted(self._numbers, candidates)
        return [
            Step("checking the transformed y", partial(self._begin, inner), Cost.of_passes(self.job.table)),
            *(replace(step, work=partial(self._if_wanted, step)) for step in self._inner.steps(inner)),
            Step("", partial(self._finish, inner)),
        ]

    def _inner_results(self, run: Run) -> FitResults:
        return self.results(run).prepared["transformed target"]

    def _begin(self, inner: np.ndarray, run: Run) -> None:
        """Where the function is not finite at some y, the candidates are left to the regressor's own fit."""
        fitted = FitResults(run, self._inner_job)
        resume(fitted, self.results(run))
        fitted.waiting[inner] = np.isfinite(summarise_y(run, fitted.table).size)
        self.results(run).prepared["transformed target"] = fitted

    def _if_wanted(self, step: Step[object], run: Run) -> None:
        if self._inner_results(run).waiting.any():
            step.work(run)

    def _finish(self, inner: np.ndarray, run: Run) -> None:
        outer, fitted = self.results(run), self._inner_results(run)
        if not fitted.engine:
            return
        blocks: dict[str, Sequence[int | None]] = {NEW: [None]} if self.job.keep_models else {}
        blocks |= {target: range(table.blocks) for target, table in self.job.targets.items()}
        for panel, own in by_panel(outer.take(self.name, self._numbers[inner[~fitted.waiting[inner]]])):
            for target, indices in blocks.items():
                source = fitted.by_target[target].reader(np.searchsorted(self._numbers, own))
                for index in indices:
                    output = Task(None, _transformed_back, own, source.for_block(None, index or 0), self._inverse)
                    outer.by_target[target].add(panel, output, index)
        outer.single_precision |= {int(self._numbers[own]) for own in fitted.single_precision}


def wants_predictions_only(spec: FitSpec) -> bool:
    """Whether shortcuts are allowed, all folds fit the same thing, and nothing is recorded but a regressor's output."""
    records = spec.measure or spec.inspect or spec.exclude or spec.complexity is not None
    per_fold = spec.y_per_fold or spec.seed_each_fold
    return spec.shortcuts and type(spec.response) is Response and not (records or per_fold)


def _with_one_function(job: FitJob) -> dict[int, TransformedTargetRegressor]:
    """By candidate, the regressors on all columns whose ufunc and its inverse are those of the first."""
    spec, found = job.spec, dict[int, TransformedTargetRegressor]()
    if not (wants_predictions_only(spec) and (job.targets or job.keep_models)):
        return found
    for candidate, own in transforming_candidates(spec.candidates, spec.seed):
        on_all_columns = spec.candidates.kept(np.array([candidate]), spec.schema.width) is None
        if on_all_columns and type(own) is TransformedTargetRegressor and _has_ufuncs(own):
            found[candidate] = own
    functions = {candidate: (own.func, own.inverse_func) for candidate, own in found.items()}
    first = next(iter(functions.values()), None)
    return {candidate: own for candidate, own in found.items() if functions[candidate] == first}


def _has_ufuncs(own: TransformedTargetRegressor) -> bool:
    ufuncs = isinstance(own.func, np.ufunc) and isinstance(own.inverse_func, np.ufunc)
    return ufuncs and own.transformer is None and own.regressor is not None


@dataclass
class _TransformedBack(Predictor):
    """The predictions of ``regressors``, on the scale of y."""

    candidates: np.ndarray
    regressors: PredictionReader
    inverse: np.ufunc

    fold = table = None
    checked = False

    def only(self, wanted: np.ndarray) -> Predictor:
        regressors = self.regressors.only(self.regressors.candidates[wanted])
        return _TransformedBack(self.candidates[wanted], regressors, self.inverse)

    def fill(self, spec: FitSpec, block: Block, rows: Index, folds: range, where: Index, out: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            out[:, where] = self.inverse(self.regressors.predict(block, rows, folds))

    def estimator(self, spec: FitSpec, candidate: int, fold: int) -> TransformedTargetRegressor:
        outer = dict(transforming_candidates(spec.candidates, spec.seed))[candidate]
        assert isinstance(outer, TransformedTargetRegressor)
        unfitted, fitted = outer.regressor, self.regressors.estimator(fold)
        # A fit of a stand-in, to a y that the function takes, sets all that does not depend on the data.
        outer.set_params(regressor=DummyRegressor()).fit([[0.0]], self.inverse([0.5]))
        outer.regressor, outer.regressor_ = unfitted, fitted
        if hasattr(fitted, "feature_names_in_"):
            outer.feature_names_in_ = fitted.feature_names_in_
        return outer


def _transformed_back(candidates: np.ndarray, regressors: PredictionReader, inverse: np.ufunc) -> FitOutput:
    return FitOutput([_TransformedBack(candidates, regressors, inverse)])
