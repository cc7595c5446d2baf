"""The refit engine: gather the training rows in one place, then call each estimator's own ``fit``, in batches."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from dask.utils import format_bytes

from daskconform.data.block import Block
from daskconform.data.table import Table
from daskconform.fitting.engines.base import Engine
from daskconform.fitting.engines.refit.batch import Job, in_batches
from daskconform.fitting.engines.refit.model import UnitFitter, fit_unit
from daskconform.fitting.engines.refit.predicting import predicting_cost, predictions_bytes
from daskconform.fitting.engines.refit.running import BatchRunner
from daskconform.fitting.engines.refit.sharing import Unit, plan_units
from daskconform.fitting.engines.refit.warm_start import WarmStartFitter, can_start_warm
from daskconform.fitting.engines.refit.waves import (
    even_batch,
    fit_and_predict,
    fit_in_waves,
    leaves_threads_idle,
    measure_forest,
    wave_jobs,
)
from daskconform.fitting.models.arguments import routes_metadata
from daskconform.fitting.refusals import has_kernel
from daskconform.fitting.results import FitJob, FitResults, by_panel
from daskconform.fitting.spec import NEW, PANEL, FitSpec
from daskconform.runtime.costs import Cost, Requirement, reading_bytes
from daskconform.runtime.executor import Ref
from daskconform.runtime.reduction import join_blocks, whole_table
from daskconform.runtime.resources import Resources
from daskconform.runtime.run import Run, Step
from daskconform.runtime.stage import named

LARGEST_BATCH = 128
_INDEX_BYTES = 32  # a row: its fold, its position, and the indices that pick it
WAYS_OUT = (
    "Use a linear model (least squares, ridge, lasso, logistic, Poisson and their kin, alone or after imputers, "
    "scalers and encoders), which is fitted exactly from a few passes; XGBoost or LightGBM with no steps before it, "
    "which trains from disk; "
    "dc.Streamed(estimator) for an estimator with partial_fit; max_train_rows={rows:_} to fit on a sample; or larger "
    "workers."
)


class RefitEngine(Engine):
    """It covers every candidate."""

    name = "refit"
    takes_weights = takes_fit_params = follows_routing = True

    def __init__(self, job: FitJob, results: Callable[[Run], FitResults]) -> None:
        super().__init__(job, results)
        self._units: dict[bytes, list[Unit]] = {}  # by the candidates of a panel

    def covers(self) -> np.ndarray:
        return np.ones(len(self.spec.candidates), dtype=bool)

    def steps(self, candidates: np.ndarray) -> list[Step[object]]:
        label = "fitting" if self._predicts_in_batch(self.job.resources) else "fitting and predicting"
        return [
            Step("gathering rows", partial(self._prepare, candidates), self._gathering_cost),
            Step(label, partial(self._fit, candidates), partial(self._fitting_cost, candidates)),
        ]

    def requirement(self, resources: Resources) -> Requirement:
        """The memory that one worker needs for the training rows and one fit."""
        row_bytes, rows = self.job.table.row_bytes, int(self.spec.split.train_sizes.max())
        pool, task = self._memory(resources)
        what = f"Each {self.job.subject} trains on {rows:,} rows ({format_bytes(int(rows * row_bytes))})"
        advised = float(f"{resources.memory / 4 / (row_bytes + 16):.1g}")
        ways_out = " ".join([WAYS_OUT.format(rows=max(1, int(advised))), *self.notes])
        return Requirement(max(pool + task, 2.5 * pool), what, ways_out)

    def plan_units(self, candidates: np.ndarray) -> list[Unit]:
        """The fits that give these candidates of one panel, on any one fold."""
        spec = self.spec
        # Neighbours in a grid take similar times, so they are dealt out among the batches.
        dealt = candidates[np.argsort(np.arange(len(candidates)) * 0.6180339887 % 1)]
        whole_fits = not spec.shortcuts or spec.fit_params or (spec.weighted and routes_metadata())
        if whole_fits or len(candidates) == 1 or has_kernel(spec.candidates, spec.split.rows, spec.schema.width):
            return [Unit((candidate,)) for candidate in dealt.tolist()]
        return plan_units(spec.candidates, dealt, spec.schema.width, cut_ensembles=spec.complexity is None)

    def unit_fitter(self, fitted: FitResults) -> Ref:
        """The `UnitFitter` that the batches call."""
        return kept_fitter(fitted, WarmStartFitter) if can_start_warm(self.spec) else fit_unit

    def _gathering_cost(self, resources: Resources) -> Cost:
        if not (self.job.table.lazy or resources.cluster):
            return Cost()
        joining = int(2.5 * self._memory(resources)[0]) + reading_bytes(self.job.table)
        return Cost.of_passes(self.job.table) + Cost(task_bytes=joining)

    def _fitting_cost(self, candidates: np.ndarray, resources: Resources) -> Cost:
        jobs, together = self._jobs(candidates, set()), self._predicts_in_batch(resources)
        size = min(LARGEST_BATCH, even_batch(len(jobs), resources)) if together or self.job.keep_models else 1
        cost = Cost(
            tasks=len(in_batches(jobs, size)),
            task_bytes=int(sum(self._memory(resources, together)) + together * self._stored_bytes(resources)),
            fits=len(jobs),
            requires=self.requirement(resources),
            notes=self.notes,
        )
        if together and not leaves_threads_idle(len(jobs), resources):
            return cost
        return cost + predicting_cost(self.job, math.ceil(len(jobs) / wave_jobs(resources)))

    def _holds_whole(self, table: Table, resources: Resources) -> bool:
        """Whether a table can go to every fitting task."""
        if not self.spec.split.n_used and table.blocks > 1:  # frozen models go to the rows, a block at a time
            return False
        trains = self.spec.split.n_used / table.rows if table is self.job.table else 0
        small = table.nbytes <= resources.memory // (6 if trains >= 0.25 else 16)
        return small or trains == 1 or not (table.lazy or resources.cluster)

    @property
    def _whole_targets(self) -> dict[str, Table]:
        """The tables that batches would predict. Held-out and training rows come with the table that they train on."""
        return {name: table if name == NEW else self.job.table for name, table in self.job.targets.items()}

    def _predicts_in_batch(self, resources: Resources) -> bool:
        """Whether each batch predicts as it fits, and keeps no model."""
        count, targets = len(self.spec.candidates), self.job.targets
        per_candidate = sum(predictions_bytes(self.job, name) for name in targets)
        return (
            bool(targets)
            and not self.job.keep_models
            and all(self._holds_whole(table, resources) for table in self._whole_targets.values())
            and per_candidate * min(count, PANEL) <= min(resources.memory // 4, 2**28)
            and per_candidate * count <= resources.total_memory // 2
            and sum(self._memory(resources, True)) + self._stored_bytes(resources) <= resources.memory
        )

    def _stored_bytes(self, resources: Resources) -> float:
        """One worker's share of the predictions that batches make, and of their rows' positions."""
        count, split = len(self.spec.candidates), self.spec.split
        per_candidate = sum(predictions_bytes(self.job, name) for name in self.job.targets)
        batches_of_a_fold = math.ceil(count / even_batch(count * split.n_fits, resources))
        return per_candidate * (count + batches_of_a_fold / math.prod(self.spec.output_shape)) / resources.workers

    def _memory(self, resources: Resources, predicting: bool = False) -> tuple[float, float]:
        """What a worker holds once, and what each running batch adds: its fold's rows and the estimator's copy.

        A batch that is ``predicting`` also takes the rows to predict. The model itself is not counted.
        """
        table, split, copied = self.job.table, self.spec.split, self.job.table.lazy or resources.cluster
        whole = self._holds_whole(table, resources)
        pool = (table.rows if whole else split.n_used) * (table.row_bytes * copied + 16)
        train = split.train_sizes.max() * table.row_bytes
        if not predicting:
            return pool, train * (2 if whole or split.n_fits > 1 else 1)
        new = self.job.targets[NEW].nbytes if NEW in self.job.targets else 0
        test = split.test_sizes.max() * table.row_bytes
        return pool + new * copied, train + test + max(train, test, new) + _INDEX_BYTES * table.rows

    def _jobs(self, candidates: np.ndarray, done: set[tuple[int, int]]) -> list[Job]:
        """In order of panel, then of fold."""
        jobs: list[Job] = []
        for _, own in by_panel(candidates):
            if own.tobytes() not in self._units:
                self._units[own.tobytes()] = self.plan_units(own)
            units = self._units[own.tobytes()]
            for fold in range(self.spec.split.n_fits):
                jobs += [(fold, unit) for unit in units if not done or (fold, unit.candidates[0]) not in done]
        return jobs

    def _prepare(self, candidates: np.ndarray, run: Run) -> None:
        fitted, folds = self.results(run), range(self.spec.split.n_fits)
        waiting = candidates[fitted.waiting[candidates]].tolist()
        if any((fold, candidate) not in fitted.resumed for fold in folds for candidate in waiting):
            self._gathered(fitted)

    def _fit(self, candidates: np.ndarray, run: Run) -> None:
        fitted = self.results(run)
        taken = fitted.take(self.name, candidates)
        if jobs := self._jobs(taken, fitted.resumed):
            pool, targets = self._gathered(fitted)
            memory = self._memory(run.resources, targets is not None)
            runner = BatchRunner(fitted, self.unit_fitter(fitted), pool, targets, *memory)
            measure_forest(runner, taken)
            (fit_in_waves if targets is None else fit_and_predict)(runner, jobs, LARGEST_BATCH)

    def _gathered(self, fitted: FitResults) -> tuple[Ref, Ref | None]:
        """The pool of rows that any fold trains on and, for batches that predict, their targets."""
        return fitted.once("gathered rows", partial(self._gather, fitted))

    def _gather(self, fitted: FitResults) -> tuple[Ref, Ref | None]:
        run, table = fitted.run, self.job.table
        if self._holds_whole(table, run.resources):
            pool = whole = whole_table(run, table)
        else:
            stage, blocks = run.stage(), range(table.blocks if self.spec.split.n_used else 1)
            used = [
                stage.add(_used_rows, fitted.shared_spec, stage.block(table, i), nbytes=reading_bytes(table))
                for i in blocks
            ]
            pool, whole = stage.keep([stage.add(join_blocks, *used, weight=0)])[0], None
        if not self._predicts_in_batch(run.resources):
            return pool, None
        return pool, named({n: whole if t is table else whole_table(run, t) for n, t in self._whole_targets.items()})


def kept_fitter(fitted: FitResults, kind: Callable[..., UnitFitter], *arguments: object) -> Ref:
    """``kind(*arguments)``, of which each worker holds one until the run ends."""

    def on_workers() -> Ref:
        stage = fitted.run.stage()
        return stage.keep([stage.add(kind, *arguments, weight=0)])[0]

    return fitted.once(kind.__name__, on_workers)


def _used_rows(spec: FitSpec, block: Block) -> Block:
    return block.take(spec.split.used_rows(block))
